"""Ragged, planar and interleaved sums, scans and softmax on a GPU, beside the GPU's own copy."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dspk_dask as dk
from benchmarks.gpu_harness import race_on_gpu
from benchmarks.harness import Line

CHANNELS = 384


def run(folder: Path, n_samples: int = 2**18) -> Iterator[Line]:
    host = np.random.default_rng(0).random(n_samples * CHANNELS, np.float32)
    n = len(host)
    layouts = {
        "segments of 8": np.arange(0, n + 1, 8),
        "segments of 384": np.arange(0, n + 1, CHANNELS),
        "one segment of half and the rest of 96": np.r_[0, n // 2 : n + 1 : 96],
    }
    # A copy reads and writes every element, and a sum only reads it.
    for layout, offsets in layouts.items():
        for job, function, share in (
            ("sum", dk.segmented_reduce, 0.5),
            ("scan", dk.segmented_scan, 1),
        ):
            call = partial(function, segments=offsets)
            yield _beside_a_copy(f"segmented {job}, {layout}", call, host, share)
    for function, share in ((dk.reduce, 0.5), (dk.scan, 1), (dk.softmax, 1)):
        for layout, order in (("planar", "C"), ("interleaved", "F")):
            job = f"{function.__name__} along time, {CHANNELS} {layout} channels"
            yield _beside_a_copy(job, function, host.reshape(CHANNELS, -1, order=order), share)


def _beside_a_copy(job: str, call: Callable[..., Any], host: np.ndarray, share: float) -> Line:
    x = dk.to_device(host)

    def agree(results: Mapping[str, Any]) -> None:
        np.testing.assert_allclose(results["ours"].get(), call(host), rtol=1e-5)

    times = race_on_gpu({"ours": partial(call, x), "copy": partial(x.copy, order="K")}, agree)
    return Line(job, "copying as many bytes", times["ours"], share * times["copy"], 0.7)
