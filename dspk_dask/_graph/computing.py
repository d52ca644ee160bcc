"""Computing at once, on the user's scheduler, with progress where somebody is watching."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import dask
from dask.base import get_scheduler

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._types import Array, Block, is_cupy

_FEWEST_TASKS_SHOWN = 8


def compute(*collections: Any, label: str) -> tuple[Any, ...]:
    """`dask.compute`, with a progress bar on a terminal or in a notebook."""
    lazy = [item for item in collections if dask.is_dask_collection(item)]
    if not lazy or not _is_watched():
        return dask.compute(*collections)
    client = getattr(get_scheduler(collections=lazy), "__self__", None)
    if hasattr(client, "gather"):
        return _compute_on_cluster(client, collections)
    with _progress_callbacks(label) as callbacks:
        return dask.compute(*collections, callbacks=[callbacks])


def compute_on_threads(collection: Any) -> Any:
    """In-memory input is processed where it is, whatever cluster is attached."""
    return collection.compute(scheduler="threads")


def like_input(result: Array, x: Array) -> Array:
    """`result` as it is if `x` is lazy, and otherwise computed where `x` is."""
    if is_lazy(x) or not is_lazy(result):
        return result
    # The current device and stream belong to this thread.
    return result.compute(scheduler="sync" if is_cupy(x) else "threads")


def now(result: Array, x: Array, *, label: str) -> Block:
    """A result that was built from `x`, computed."""
    return compute(like_input(result, x), label=label)[0]


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _compute_on_cluster(client: Any, collections: tuple[Any, ...]) -> tuple[Any, ...]:
    from distributed import futures_of, progress

    futures = client.compute(list(collections))
    try:
        with redirect_stdout(sys.stderr):
            progress(futures)
        return tuple(client.gather(futures))
    except KeyboardInterrupt:
        client.cancel(futures_of(futures))
        raise


@contextmanager
def _progress_callbacks(label: str) -> Iterator[tuple[Any, ...]]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task(label)

    def start(_: Any, state: dict[str, Any]) -> None:
        total = len(state["ready"]) + len(state["waiting"])
        bar.update(task, total=total)
        if total >= _FEWEST_TASKS_SHOWN:
            bar.start()

    try:
        yield (None, start, None, lambda *_: bar.advance(task), None)
    finally:
        if bar.live.is_started:
            bar.stop()
