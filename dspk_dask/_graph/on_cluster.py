"""Computing at once on a `distributed` cluster."""

from typing import Any

import dask
from distributed import Client, span

from dspk_dask._graph.progress import Report

_POLL_SECONDS = 0.25
_UNFINISHED = ("waiting", "queued", "no-worker", "processing")


def compute_on_cluster(
    client: Client, collections: tuple[Any, ...], label: str, report: Report | None
) -> tuple[Any, ...]:
    with span(f"dspk: {label}") as span_id:
        if report is None:
            return dask.compute(*collections)
        results = client.compute(list(collections))
    futures = [r for r, c in zip(results, collections, strict=True) if dask.is_dask_collection(c)]
    try:
        while not _have_ended(futures):
            report(*client.run_on_scheduler(_count_tasks, span_id))
        return tuple(client.gather(results))
    finally:
        # A notebook keeps the traceback of an interrupt, and with it these futures.
        for future in futures:
            future.release()


def _have_ended(futures: list[Any]) -> bool:
    """Whether one has failed or all have finished, after a short wait."""
    try:
        for future in futures:
            if future.exception(timeout=_POLL_SECONDS):
                break
    except TimeoutError:
        return False
    return True


def _count_tasks(span_id: str, dask_scheduler: Any) -> tuple[int, int]:
    """The finished tasks of a span, and all of them. There are none until the graph arrives."""
    found = dask_scheduler.extensions["spans"].spans.get(span_id)
    states = {} if found is None else found.states
    total = sum(states.values())
    return total - sum(states.get(state, 0) for state in _UNFINISHED), total
