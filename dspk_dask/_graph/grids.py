"""An array as a grid of blocks, on which a verb states its tasks once for lazy and in-memory input.

The working axis is the last. A *lane* is the row of blocks along it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import block_views, is_lazy, storable
from dspk_dask._graph.chunks import (
    Chunks,
    Index,
    Sizes,
    edges_of,
    indices_of,
    rechunked,
    spans_of,
    unmatched,
)
from dspk_dask._graph.computing import loaded
from dspk_dask._graph.pieces import pieces_of
from dspk_dask._graph.tasks import Tasks, add_task, array_of
from dspk_dask._graph.threads import on_threads
from dspk_dask._graph.tracing import source_of
from dspk_dask._types import Array, Block

Calls: TypeAlias = Mapping[Index, tuple[Any, ...]]
"""The arguments of each task of one stage."""


class PerSlice(NamedTuple):
    """An operand whose last axis every block receives whole."""

    array: Array | None


class PerPosition(NamedTuple):
    """A vector along the last axis, which every lane shares. Its parts keep the grid's axes."""

    vector: Array


def matching(part: Block, block: Block, name: str) -> Block:
    """A block's part of a `PerPosition` operand, as a vector again."""
    if part.shape[-1] != block.shape[-1]:
        raise unmatched(name)
    return part.reshape(-1)


class PerBlock(NamedTuple):
    """An operand with any small value for each block along the last axis."""

    values: Sequence[Any]


class Corner(NamedTuple):
    """An operand that becomes the global index of each block's first element."""


class Grid(Protocol):
    chunks: Chunks

    def parts(self, array: Array, axes: Sequence[int]) -> Callable[[Index], Any]:
        """Finds an array's part for a block. It is cut along `axes`, and shared along the rest."""

    def call(self, role: str, index: Index, function: Callable[..., Any], *arguments: Any) -> Any:
        """One small task. Like all results here, its own is only good as a later argument."""

    def stage(self, role: str, function: Callable[..., Any], calls: Calls) -> dict[Index, Any]:
        """Tasks that can run side by side."""

    def assemble(
        self,
        function: Callable[..., Block],
        calls: Calls,
        last_chunks: Sequence[Sizes],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        """The array of these tasks' blocks, which have `last_chunks` along the last axes.

        A function that `fills` takes `out`, which is None unless its block has a place in memory.
        """


def grid_of(x: Array, chunks: Chunks | None, name: str, *identity: Any) -> Grid:
    """`identity` is everything else that decides the result."""
    chunks = chunks or pieces_of(x)
    if is_lazy(x):
        return _Graph(chunks, name, tokenize(x, chunks, *identity))
    return _Threads(chunks, x)


def after(function: Callable[..., Any], _: Any, *arguments: Any, **options: Any) -> Any:
    """A task whose first argument only steers the order in which Dask runs the graph."""
    return function(*arguments, **options)


def lanes_of(grid: Grid) -> list[Index]:
    return list(indices_of(grid.chunks[:-1]))


def arguments_of(grid: Grid, operands: Sequence[Any]) -> Callable[[Index], tuple[Any, ...]]:
    """Finds each operand's part for a block. Arrays have the grid's axes, and may broadcast."""
    finders = [_finder(grid, operand) for operand in operands]
    return lambda index: tuple(find(index) for find in finders)


def _finder(grid: Grid, operand: Any) -> Callable[[Index], Any]:
    if isinstance(operand, PerBlock):
        return lambda index: operand.values[index[-1]]
    if isinstance(operand, Corner):
        edges = [edges_of(sizes) for sizes in grid.chunks]
        return lambda index: tuple(along[k] for along, k in zip(edges, index, strict=True))
    if isinstance(operand, PerPosition):
        last = len(grid.chunks) - 1
        return grid.parts(operand.vector[(None,) * last] if last else operand.vector, [last])
    array = operand.array if isinstance(operand, PerSlice) else operand
    if array is None:
        return lambda _: None
    axes = range(array.ndim - isinstance(operand, PerSlice))
    return grid.parts(array, [k for k in axes if array.shape[k] != 1 or sum(grid.chunks[k]) == 1])


class _Threads:
    def __init__(self, chunks: Chunks, like: Block) -> None:
        self.chunks, self._like = chunks, like

    def parts(self, array: Array, axes: Sequence[int]) -> Callable[[Index], Any]:
        return block_views(loaded(array), self.chunks, axes)

    def call(self, role: str, index: Index, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def stage(self, role: str, function: Callable[..., Any], calls: Calls) -> dict[Index, Any]:
        results = on_threads(lambda arguments: function(*arguments), list(calls.values()))
        return dict(zip(calls, results, strict=True))

    def assemble(
        self,
        function: Callable[..., Block],
        calls: Calls,
        last_chunks: Sequence[Sizes],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        if len(calls) == 1:
            return function(*next(iter(calls.values())))
        chunks = (*self.chunks[: -len(last_chunks)], *last_chunks)
        out = np.empty_like(self._like, meta.dtype, shape=tuple(map(sum, chunks)))
        place = block_views(out, chunks, range(out.ndim))

        def fill(index: Index) -> None:
            if fills:
                function(*calls[index], out=place(index))
            else:
                place(index)[...] = function(*calls[index])

        on_threads(fill, list(calls))
        return out


class _Graph:
    def __init__(self, chunks: Chunks, name: str, token: str) -> None:
        self.chunks, self._name, self._token = chunks, name, token
        self._tasks = Tasks()
        self._inputs: list[Any] = []

    def parts(self, array: Array, axes: Sequence[int]) -> Callable[[Index], Any]:
        wanted = [self.chunks[k] if k in axes else (array.shape[k],) for k in range(array.ndim)]
        unknown = [k for k in axes if math.isnan(sum(wanted[k]) + array.shape[k])]
        if any(not is_lazy(array) or array.numblocks[k] != len(wanted[k]) for k in unknown):
            raise unmatched("arrays")
        if not is_lazy(array):
            # Dask hashes memory without its strides, so it takes a square for its transpose.
            self._token = tokenize(self._token, array.strides)
            return block_views(storable(array), self.chunks, axes)
        array = rechunked(array, {k: sizes for k, sizes in enumerate(wanted) if k not in unknown})
        if (source := source_of(array)) is not None:
            # Read inside each task that needs it, a block never waits in a worker's memory.
            spans = spans_of(array.chunks[1])
            return lambda index: source.task(*spans[index[1] if 1 in axes else 0])
        self._inputs.append(array)

        def reference(index: Index) -> TaskRef:
            key: Any = (array.name, *(i if k in axes else 0 for k, i in enumerate(index)))
            return TaskRef(key)

        return reference

    def _key(self, role: str) -> str:
        return "-".join(filter(None, ("dspk", self._name, role, self._token)))

    def call(self, role: str, index: Index, function: Callable[..., Any], *arguments: Any) -> Any:
        return add_task(self._tasks, (self._key(role), *index), function, *arguments)

    def stage(self, role: str, function: Callable[..., Any], calls: Calls) -> dict[Index, Any]:
        return {index: self.call(role, index, function, *calls[index]) for index in calls}

    def assemble(
        self,
        function: Callable[..., Block],
        calls: Calls,
        last_chunks: Sequence[Sizes],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        self.stage(role, function, calls)
        chunks = (*self.chunks[: -len(last_chunks)], *last_chunks)
        array = array_of(self._tasks, self._key(role), chunks, meta, self._inputs)
        self._tasks, self._inputs = {}, [*self._inputs, array]
        return array
