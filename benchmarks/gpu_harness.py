"""Timing on a GPU, where a call returns before its work is done."""

from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.harness import race
from dspk_dask._backends import backend_named


def race_on_gpu(
    contenders: Mapping[str, Callable[[], Any]], agree: Callable[[Mapping[str, Any]], object]
) -> dict[str, float]:
    wait = backend_named("gpu").xp.cuda.runtime.deviceSynchronize

    def finished(contender: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (contender(), wait())[0]

    return race({name: finished(contender) for name, contender in contenders.items()}, agree)
