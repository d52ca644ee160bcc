"""Folding the same rows again and again, at once, as an iterative fit does."""

import math
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import dask
from dask.delayed import Delayed

from dspk_dask._graph.arrays import aligned_with, is_lazy
from dspk_dask._graph.chunks import spans_of
from dspk_dask._graph.computing import compute, loaded
from dspk_dask._graph.merging import S, add_merges, merged
from dspk_dask._graph.pieces import row_pieces
from dspk_dask._graph.progress import StatusLine, is_watched, screen
from dspk_dask._graph.recipes import Recipes
from dspk_dask._graph.rows import in_row_blocks
from dspk_dask._graph.tasks import Tasks, add_shared, add_task
from dspk_dask._graph.threads import on_threads
from dspk_dask._types import Array

_PIECES_AT_ONCE = 32
_SECONDS_FOR_A_BAR = 3.0


def with_known_rows(x: Array) -> Array:
    """`x` with all its chunk sizes, which takes a pass if they are unknown."""
    return x.copy().compute_chunk_sizes() if math.isnan(x.size) else x


class Passes:
    """A matrix of known shape, and an optional value for each of its rows.

    Each pass is a graph of its own, with one task for each block, and nothing is kept between
    passes. A block is made inside the task that summarizes it, so only states change workers.
    """

    def __init__(self, x: Array, per_row: Array | None = None, *, partners: int = 1) -> None:
        self.shape, self.dtype, self.is_lazy = x.shape, x.dtype, is_lazy(x)
        self._status: StatusLine | None = None
        self._last_seconds = math.inf
        if is_lazy(x):
            self._x = in_row_blocks(x)
            sizes = self._x.chunks[0]
            self._per_row = None if per_row is None else aligned_with(per_row, sizes, "weights")
            self._recipes = [Recipes(a) for a in (self._x, self._per_row) if a is not None]
        else:
            self._x, self._pieces = x, row_pieces(x, partners)
            self._per_row = loaded(per_row)

    def fold(self, summarize: Callable[..., S], operand: Any, *, name: str, label: str) -> S:
        """Merge `summarize(operand, first_row, block[, values])` over blocks that are not empty."""
        if self._status:
            self._status.show(label)
        if self.is_lazy:
            return self._fold_lazily(summarize, operand, name, label)
        arrays = [self._x] if self._per_row is None else [self._x, self._per_row]
        if len(self._pieces) == 1:
            return summarize(operand, 0, *arrays)

        def of_piece(rows: slice) -> S:
            return summarize(operand, rows.start, *(array[rows] for array in arrays))

        total: list[S] = []
        for start in range(0, len(self._pieces), _PIECES_AT_ONCE):
            states = on_threads(of_piece, self._pieces[start : start + _PIECES_AT_ONCE])
            total = [merged(*total, *states)]
        return total[0]

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        """On a terminal or in a notebook, name each pass once the job has proved long."""
        self._status = None if (stream := screen()) is None else StatusLine(stream)
        try:
            yield
        finally:
            if self._status:
                self._status.clear()
            self._status = None

    def _fold_lazily(self, summarize: Callable[..., S], operand: Any, name: str, label: str) -> S:
        token, tasks = uuid.uuid4().hex, Tasks()
        shared, states = add_shared(tasks, f"dspk-operand-{token}", operand), []
        for i, (first_row, stop) in enumerate(spans_of(self._x.chunks[0])):
            if stop > first_row:
                blocks = [r.block(i, tasks, token, copy) for copy, r in enumerate(self._recipes)]
                key = (f"dspk-{name}-block-{token}", i)
                states.append(add_task(tasks, key, summarize, shared, first_row, *blocks))
        total = Delayed(add_merges(tasks, (f"dspk-{name}-merge-{token}",), states).key, tasks)
        start = time.monotonic()
        is_named_by_status = self._status and self._last_seconds <= _SECONDS_FOR_A_BAR
        if is_watched() and not is_named_by_status:
            if self._status:
                self._status.clear()
            (state,) = compute(total, label=label)
        else:
            with _span(label):
                (state,) = dask.compute(total, optimize_graph=False)
        self._last_seconds = time.monotonic() - start
        return state


def _span(label: str) -> AbstractContextManager[Any]:
    """What `compute` shows on a dashboard. There is no cluster until `distributed` is imported."""
    distributed = sys.modules.get("distributed")
    return nullcontext() if distributed is None else distributed.span(f"dspk: {label}")
