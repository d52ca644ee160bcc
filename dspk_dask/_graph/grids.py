"""An array as a grid of blocks, on which a verb states its tasks once for lazy and in-memory input.

The working axis is the last. A *lane* is the row of blocks along it.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.source import BLOCK_BYTES, source_of
from dspk_dask._graph.threads import on_threads
from dspk_dask._types import Array, Block, is_cupy

Index: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = tuple[tuple[Any, ...], ...]
Calls: TypeAlias = Mapping[Index, tuple[Any, ...]]
"""The arguments of each task of one stage."""

_SMALLEST_PIECE_BYTES = 2**21
_PIECES = 16


class PerSlice(NamedTuple):
    """An operand whose last axis every block receives whole."""

    array: Array | None


class PerPosition(NamedTuple):
    """A vector along the last axis, which every lane shares. Its parts keep the grid's axes."""

    vector: Array


class PerBlock(NamedTuple):
    """An operand with any small value for each block along the last axis."""

    values: Sequence[Any]


class Corner(NamedTuple):
    """An operand that becomes the global index of each block's first element."""


def pieces_of(x: Array, at_least_bytes: int = 0) -> Chunks:
    """A lazy array's chunks, or the pieces in which the cores share an array in memory.

    The slowest axes are cut first, so pieces of a dense array are dense. They depend on nothing but
    the array, so results repeat.
    """
    if is_lazy(x):
        return tuple(x.chunks)
    chunks = [(size,) for size in x.shape]
    if is_cupy(x):
        return tuple(chunks)
    wanted = max(min(x.nbytes // _PIECES, BLOCK_BYTES), _SMALLEST_PIECE_BYTES, at_least_bytes)
    n_bytes = x.nbytes
    for axis in sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])):
        if n_bytes < 2 * wanted:
            break
        size = x.shape[axis]
        count = min(n_bytes // wanted, size)
        chunks[axis] = tuple((size + k) // count for k in range(count))
        n_bytes //= count
    return tuple(chunks)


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
        lengths: Sequence[Any],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        """The array of these tasks' blocks, which have `lengths` along the last axis.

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
    return list(itertools.product(*(range(len(sizes)) for sizes in grid.chunks[:-1])))


def arguments_of(grid: Grid, operands: Sequence[Any]) -> Callable[[Index], tuple[Any, ...]]:
    """Finds each operand's part for a block. Arrays have the grid's axes, and may broadcast."""
    finders = [_finder(grid, operand) for operand in operands]
    return lambda index: tuple(find(index) for find in finders)


def _finder(grid: Grid, operand: Any) -> Callable[[Index], Any]:
    if isinstance(operand, PerBlock):
        return lambda index: operand.values[index[-1]]
    if isinstance(operand, Corner):
        edges = _edges(grid.chunks)
        return lambda index: tuple(along[k] for along, k in zip(edges, index, strict=True))
    if isinstance(operand, PerPosition):
        last = len(grid.chunks) - 1
        return grid.parts(operand.vector[(None,) * last] if last else operand.vector, [last])
    array = operand.array if isinstance(operand, PerSlice) else operand
    if array is None:
        return lambda _: None
    axes = range(array.ndim - isinstance(operand, PerSlice))
    return grid.parts(array, [k for k in axes if array.shape[k] != 1 or sum(grid.chunks[k]) == 1])


def _edges(chunks: Chunks) -> list[list[int]]:
    return [[0, *itertools.accumulate(sizes)] for sizes in chunks]


def _views(array: Block, chunks: Chunks, axes: Sequence[int]) -> Callable[[Index], Block]:
    edges = _edges(chunks)

    def view(index: Index) -> Block:
        places = [slice(None)] * array.ndim
        for axis in axes:
            places[axis] = slice(*edges[axis][index[axis] : index[axis] + 2])
        return array[tuple(places)]

    return view


def _storable(array: Block) -> np.ndarray:
    """On the host, as a scheduler may have no GPU, and safe from the caller's later writes."""
    if is_cupy(array):
        return array.get()
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return array.copy(order="K") if array.flags.writeable and owner.flags.owndata else array


class _Threads:
    def __init__(self, chunks: Chunks, like: Block) -> None:
        self.chunks, self._like = chunks, like

    def parts(self, array: Array, axes: Sequence[int]) -> Callable[[Index], Any]:
        return _views(array.compute() if is_lazy(array) else array, self.chunks, axes)

    def call(self, role: str, index: Index, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def stage(self, role: str, function: Callable[..., Any], calls: Calls) -> dict[Index, Any]:
        results = on_threads(lambda arguments: function(*arguments), list(calls.values()))
        return dict(zip(calls, results, strict=True))

    def assemble(
        self,
        function: Callable[..., Block],
        calls: Calls,
        lengths: Sequence[Any],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        if len(calls) == 1:
            return function(*next(iter(calls.values())))
        out = np.empty_like(self._like, meta.dtype, shape=(*self._like.shape[:-1], sum(lengths)))
        place = _views(out, (*self.chunks[:-1], tuple(lengths)), range(out.ndim))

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
        self._tasks: dict[Any, Task] = {}
        self._inputs: list[Any] = []

    def parts(self, array: Array, axes: Sequence[int]) -> Callable[[Index], Any]:
        wanted = [self.chunks[k] if k in axes else (array.shape[k],) for k in range(array.ndim)]
        unknown = [k for k in axes if math.isnan(sum(wanted[k]) + array.shape[k])]
        if any(not is_lazy(array) or array.numblocks[k] != len(wanted[k]) for k in unknown):
            raise ValueError(
                "arrays cannot be matched across chunks of unknown size: call "
                "compute_chunk_sizes() on the Dask arrays first"
            )
        if not is_lazy(array):
            # Dask hashes memory without its strides, so it takes a square for its transpose.
            self._token = tokenize(self._token, array.strides)
            return _views(_storable(array), self.chunks, axes)
        changes = {
            k: sizes
            for k, sizes in enumerate(wanted)
            if k not in unknown and sizes != array.chunks[k]
        }
        if changes:
            array = rechunked(array, changes)
        if (source := source_of(array)) is not None:
            # Read inside each task that needs it, a block never waits in a worker's memory.
            spans = list(itertools.pairwise(_edges(array.chunks)[1]))
            return lambda index: Task(None, source.read, *spans[index[1] if 1 in axes else 0])
        self._inputs.append(array)

        def reference(index: Index) -> TaskRef:
            key: Any = (array.name, *(i if k in axes else 0 for k, i in enumerate(index)))
            return TaskRef(key)

        return reference

    def _key(self, role: str) -> str:
        return "-".join(filter(None, ("dspk", self._name, role, self._token)))

    def call(self, role: str, index: Index, function: Callable[..., Any], *arguments: Any) -> Any:
        key: Any = (self._key(role), *index)
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def stage(self, role: str, function: Callable[..., Any], calls: Calls) -> dict[Index, Any]:
        return {index: self.call(role, index, function, *calls[index]) for index in calls}

    def assemble(
        self,
        function: Callable[..., Block],
        calls: Calls,
        lengths: Sequence[Any],
        meta: Block,
        *,
        fills: bool = False,
        role: str = "",
    ) -> Array:
        self.stage(role, function, calls)
        graph = HighLevelGraph.from_collections(self._key(role), self._tasks, self._inputs)
        array = da.Array(graph, self._key(role), (*self.chunks[:-1], tuple(lengths)), meta=meta)
        self._tasks, self._inputs = {}, [*self._inputs, array]
        return array


def rechunked(x: da.Array, changes: dict[int, Any]) -> da.Array:
    if x.size == 0:  # `rechunk` returns an empty array as it is.
        chunks = tuple(changes.get(axis, sizes) for axis, sizes in enumerate(x.chunks))
        return da.zeros_like(x, chunks=chunks)
    return x.rechunk(changes, method="tasks")  # P2P cannot move device arrays.
