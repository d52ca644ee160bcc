"""Tasks that see any window of time, wherever the chunks are cut."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy, viewed_in_pieces
from dspk_dask._graph.chunks import Chunks, Index, edges_of, indices_of, with_whole_axis
from dspk_dask._graph.computing import now
from dspk_dask._graph.pieces import pieces_of
from dspk_dask._graph.tasks import Tasks, add_task, array_of
from dspk_dask._graph.tracing import source_of
from dspk_dask._types import Array, Block


class Window(NamedTuple):
    """Samples `start:stop`, and what their task is told besides."""

    start: int
    stop: int
    argument: Any = None


def map_windows(
    function: Callable[[Block, Any], Any],
    x: da.Array,
    windows: Sequence[Window],
    *,
    name: str,
    meta: Block,
    chunks: Chunks,
) -> da.Array:
    """`function(samples, argument)` for each window of a `(channel, time)` array.

    The results are the blocks of an array with these `chunks`, in C order.
    """
    x = with_whole_axis(x, 0)
    graph = WindowGraph(x, f"dspk-{name}-{tokenize(function, x, windows, chunks)}")
    for place, window in zip(indices_of(chunks), windows, strict=True):
        graph.add(place, function, (0,), window)
    return graph.array(chunks, meta)


def collect_windows(
    function: Callable[[Block, Index, Any], Any], x: Array, windows: Sequence[Window], *, name: str
) -> dict[Index, list[Any]]:
    """`function(samples, item, argument)` now, for each window of each signal of a batch.

    `x` may be in memory, and the results may have any type and size.
    """
    lazy = with_whole_axis(x, -2) if is_lazy(x) else viewed_in_pieces(x, _in_batches(x))
    found: dict[Index, list[Any]] = {item: [] for item in np.ndindex(x.shape[:-2])}
    if not windows or not found:
        return found
    graph = WindowGraph(lazy, f"dspk-{name}-{tokenize(function, lazy, windows)}")
    edges, numbers = [edges_of(sizes) for sizes in lazy.chunks[:-2]], itertools.count()
    for batch in indices_of(lazy.chunks[:-2]):
        corner = tuple(along[k] for along, k in zip(edges, batch, strict=True))
        for window in windows:
            graph.add((next(numbers),), partial(_of_items, function, corner), (*batch, 0), window)
    boxes = graph.array(((1,) * next(numbers),), np.empty(0, object))
    for box in now(boxes, x, label=name.capitalize()):
        for item, result in box:
            found[item].append(result)
    return found


def _in_batches(x: Block) -> Chunks:
    return (*pieces_of(x, whole=x.ndim - 2)[:-2], x.shape[-2:-1], x.shape[-1:])


def _of_items(
    function: Callable[[Block, Index, Any], Any], corner: Index, samples: Block, argument: Any
) -> np.ndarray:
    results = []
    for own in np.ndindex(samples.shape[:-2]):
        item = tuple(at + k for at, k in zip(corner, own, strict=True))
        results.append((item, function(samples[own], item, argument)))
    return np.fromiter([results], object, 1)


class WindowGraph:
    """A window is read straight from a `Source`, or else joined from the blocks that it touches."""

    def __init__(self, x: da.Array, name: str) -> None:
        self._x, self._name, self._source = x, name, source_of(x)
        self._bounds = edges_of(x.chunks[-1])
        self._tasks = Tasks()

    def add(
        self,
        place: Index,
        function: Callable[[Block, Any], Any],
        leading: Index,
        window: Window,
    ) -> None:
        """Make block `place` from a window of the blocks at `leading` on the other axes."""
        if self._source is None:
            samples = Task(None, _joined, *self._pieces(leading, window.start, window.stop))
        else:
            samples = self._source.task(window.start, window.stop)
        argument = DataNode(None, window.argument)
        add_task(self._tasks, (self._name, *place), function, samples, argument)

    def array(self, chunks: Chunks, meta: Block) -> da.Array:
        inputs = [self._x] if self._source is None else []
        return array_of(self._tasks, self._name, chunks, meta, inputs)

    def _pieces(self, leading: Index, start: int, stop: int) -> list[Any]:
        bounds = self._bounds
        pieces: list[Any] = []
        first = min(bisect.bisect_right(bounds, start), len(bounds) - 1) - 1
        for i in range(first, max(bisect.bisect_left(bounds, stop), first + 1)):
            size = bounds[i + 1] - bounds[i]
            low, high = max(start - bounds[i], 0), min(stop - bounds[i], size)
            block = TaskRef((self._x.name, *leading, i))
            if 2 * (high - low) >= size or len(bounds) == 2:
                pieces.append(Task(None, _view, block, low, high))
                continue
            # A task of its own lets the block go, and sends only the edge to another worker.
            key = (f"dspk-edge-{self._name.rpartition('-')[2]}", *leading, i, low, high)
            pieces.append(add_task(self._tasks, key, _copy, block, low, high))
        return pieces


def _view(block: Block, start: int, stop: int) -> Block:
    return block[..., start:stop]


def _copy(block: Block, start: int, stop: int) -> Block:
    return np.concatenate([block[..., start:stop].swapaxes(-1, -2)], axis=-2).swapaxes(-1, -2)


def _joined(*pieces: Block) -> Block:
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([piece.swapaxes(-1, -2) for piece in pieces], axis=-2).swapaxes(-1, -2)
