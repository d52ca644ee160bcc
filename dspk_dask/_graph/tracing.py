"""Finding the `Source` that a lazy array reads, also through plain slices.

A verb can then read any window straight from it, so that no block waits in memory for a neighbour.
Whatever is not recognised here takes the general path. The two can differ in the last bit of a
filtered value, which depends on its window.
"""

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.chunk import getitem
from dask.task_spec import Alias, TaskRef

from dspk_dask._graph.chunks import Sizes, edges_of, in_steps, spans_of
from dspk_dask._graph.source import Source, made_from
from dspk_dask._types import Block


def source_of(x: da.Array) -> Source | None:
    """None unless `x` is as `from_source` made it, or a slice of that with no step in time."""
    graph: Any = x.dask
    name, slicings = x.name, []
    while (
        name.startswith("getitem-") and len(getattr(graph, "dependencies", {}).get(name, ())) == 1
    ):
        slicings.append(graph.layers[name])
        (name,) = graph.dependencies[name]
    found = made_from(getattr(graph, "layers", {}).get(name))
    if found is None or not slicings:
        return found and found[0]
    return _sliced(*found, x, slicings) if x.ndim == 2 and x.numblocks[0] == 1 else None


def _sliced(source: Source, sizes: Sizes, x: da.Array, slicings: list[Any]) -> Source | None:
    edges, places = edges_of(sizes), set()
    for block, position in enumerate(edges_of(x.chunks[1])[:-1]):
        key, start, cuts = (x.name, 0, block), 0, list[slice]()
        for layer in slicings:
            if (step := _step_back(layer[key])) is None:
                return None
            key, across, along = step
            start, cuts = start + (along.start or 0), [across, *cuts]
        rows = range(source.shape[0])
        for across in cuts:
            rows = rows[across]
        places.add((rows, edges[key[2]] + start - position))
    if len(places) > 1 or not x.size:
        return None
    ((rows, first),) = places
    part = _Part(source, slice(rows.start, rows.stop, rows.step), first, max(sizes))
    return replace(source, read=part, shape=x.shape)


def _step_back(task: Any) -> tuple[Any, slice, slice] | None:
    """The block that a task slices, and how, if that is forwards and takes every sample."""
    if isinstance(task, Alias):
        return task.target, slice(None), slice(None)
    if getattr(task, "func", None) is not getitem:
        return None
    block, index = task.args
    if not isinstance(block, TaskRef) or not isinstance(index, tuple):
        return None
    if len(index) != 2 or not all(isinstance(part, slice) for part in index):
        return None
    across, along = index
    is_plain = (across.step or 1) > 0 and along.step in (None, 1) and (along.start or 0) >= 0
    return (block.key, across, along) if is_plain else None


@dataclass(frozen=True)
class _Part:
    """Reads a window of some rows of a source, whose sample `first` counts as 0."""

    source: Source
    rows: slice
    first: int
    block_length: int

    def __call__(self, start: int, stop: int) -> Block:
        n_rows = len(range(self.source.shape[0])[self.rows])
        if 2 * n_rows > self.source.shape[0] or stop - start <= 2 * self.block_length:
            return self._read(start, stop)
        # A long window of a few rows must not hold all the others.
        out = None
        for low, high in spans_of(in_steps(stop - start, self.block_length)):
            piece = self._read(start + low, start + high)
            if out is None:
                out = np.empty_like(piece, order="C", shape=(stop - start, n_rows)).T
            out[:, low:high] = piece
        return out

    def cut_to(self, start: int, stop: int) -> "_Part":
        return replace(self, source=self.source.cut_to(self.first + start, self.first + stop))

    def _read(self, start: int, stop: int) -> Block:
        return self.source.read(self.first + start, self.first + stop)[self.rows]
