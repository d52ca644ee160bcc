"""Tasks that see any window of time, wherever the chunks are cut."""

import bisect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import as_lazy
from dspk_dask._graph.chunks import Chunks, Index, edges_of, indices_of, with_whole_axis
from dspk_dask._graph.computing import now
from dspk_dask._graph.source import source_of
from dspk_dask._graph.tasks import Tasks, add_task, array_of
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
    function: Callable[[Block, Any], Any], x: Array, windows: Sequence[Window], *, name: str
) -> list[Any]:
    """The same now, for results of any type and size. `x` may be in memory."""
    if not windows:
        return []
    boxes = map_windows(
        partial(_boxed, function),
        as_lazy(x),
        windows,
        name=name,
        meta=np.empty(0, object),
        chunks=((1,) * len(windows),),
    )
    return list(now(boxes, x, label=name.capitalize()))


def _boxed(function: Callable[[Block, Any], Any], samples: Block, argument: Any) -> np.ndarray:
    return np.fromiter([function(samples, argument)], object, 1)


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
            samples = Task(None, self._source.read, window.start, window.stop)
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
