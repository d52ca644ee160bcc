"""Folding the same rows again and again, at once, as an iterative fit does."""

import itertools
import math
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TextIO, TypeVar

import dask
from dask.delayed import Delayed

from dspk_dask._graph.arrays import aligned_with, is_lazy
from dspk_dask._graph.computing import compute
from dspk_dask._graph.folding import State
from dspk_dask._graph.progress import is_watched, screen
from dspk_dask._graph.recipes import Recipes, Tasks, add_shared, add_task, merge_in_tree, merged
from dspk_dask._graph.rows import in_row_blocks, pieces_of
from dspk_dask._graph.threads import on_threads
from dspk_dask._types import Array

S = TypeVar("S", bound=State)

_PIECES_AT_ONCE = 32
_QUIET_SECONDS = 1.0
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
        self._status: _Status | None = None
        self._last_seconds = math.inf
        if is_lazy(x):
            self._x = in_row_blocks(x)
            sizes = self._x.chunks[0]
            self._per_row = None if per_row is None else aligned_with(per_row, sizes, "weights")
            self._recipes = [Recipes(a) for a in (self._x, self._per_row) if a is not None]
        else:
            self._x, self._pieces = x, pieces_of(x, partners)
            self._per_row = dask.compute(per_row)[0] if is_lazy(per_row) else per_row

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
        self._status = None if (stream := screen()) is None else _Status(stream)
        try:
            yield
        finally:
            if self._status:
                self._status.clear()
            self._status = None

    def _fold_lazily(self, summarize: Callable[..., S], operand: Any, name: str, label: str) -> S:
        token, tasks, sizes = uuid.uuid4().hex, Tasks(), self._x.chunks[0]
        shared, keys = add_shared(tasks, f"dspk-operand-{token}", operand), []
        for i, first_row in enumerate(itertools.accumulate(sizes[:-1], initial=0)):
            if sizes[i]:
                blocks = [r.block(i, tasks, token, copy) for copy, r in enumerate(self._recipes)]
                key = (f"dspk-{name}-block-{token}", i)
                keys.append(add_task(tasks, key, summarize, shared, first_row, *blocks))
        total = Delayed(merge_in_tree(tasks, keys, f"dspk-{name}-merge-{token}").key, tasks)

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


class _Status:
    """One line of the screen, written over."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._start, self._shown_at, self._width = time.monotonic(), -math.inf, 0

    def show(self, label: str) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed >= max(_QUIET_SECONDS, self._shown_at + 0.1):
            line = f"{label} ({elapsed:.0f} s)".ljust(self._width)
            self._shown_at, self._width = elapsed, len(line)
            print(f"\r{line}", end="", file=self._stream, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=self._stream, flush=True)
        self._width = 0
