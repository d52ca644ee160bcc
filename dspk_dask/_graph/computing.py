"""Computing at once, on the user's scheduler, with progress where somebody is watching."""

from contextlib import nullcontext
from typing import Any

import dask
from dask.base import get_scheduler
from dask.callbacks import Callback

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.progress import Report, is_watched, progress_bar
from dspk_dask._types import Array, Block, is_cupy


def compute(*collections: Any, label: str) -> tuple[Any, ...]:
    """`dask.compute`. The label names the progress bar, and the span on a cluster's dashboard."""
    lazy = [item for item in collections if dask.is_dask_collection(item)]
    if not lazy:
        return dask.compute(*collections)
    client: Any = getattr(get_scheduler(collections=lazy), "__self__", None)
    with progress_bar(label) if is_watched() else nullcontext() as report:
        if hasattr(client, "gather"):
            from dspk_dask._graph.on_cluster import compute_on_cluster  # Slow to import.

            return compute_on_cluster(client, collections, label, report)
        with nullcontext() if report is None else _TaskCounter(report):
            return dask.compute(*collections)


class _TaskCounter(Callback):
    def __init__(self, report: Report) -> None:
        self._report, self._total = report, 0

    def _start_state(self, graph: Any, state: dict[str, Any]) -> None:
        self._total = len(state["ready"]) + len(state["waiting"])

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict[str, Any], _: Any) -> None:
        self._report(len(state["finished"]), self._total)


def loaded(x: Any) -> Any:
    """An operand that is needed at once, in memory."""
    return x.compute() if is_lazy(x) else x


def like_input(result: Array, x: Array) -> Array:
    """`result` as it is if `x` is lazy, and otherwise computed where `x` is."""
    if is_lazy(x) or not is_lazy(result):
        return result
    # The current device and stream belong to this thread.
    return result.compute(scheduler="sync" if is_cupy(x) else "threads")


def now(result: Array, x: Array, *, label: str) -> Block:
    """A result that was built from `x`, computed."""
    return compute(like_input(result, x), label=label)[0]
