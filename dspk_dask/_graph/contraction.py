"""The `fold_products` verb: stacks of matrices, block by block, folded along the inner axis.

A block that meets several of the other operand's would stay in memory until the last of them. So
a large operand is made again for each, and neighbouring chunks are joined to make that rare.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.recipes import Recipes, Tasks, add_task, merge_in_tree
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._types import Array, Block, is_cupy

KEPT_BYTES = 4 * BLOCK_BYTES
"""An operand of up to this size is made once and kept."""

_LARGEST_BLOCK_BYTES = 128 * 2**20
_MOST_JOINED = 8
_MOST_MERGED = 8

_Sizes: TypeAlias = tuple[Any, ...]


def fold_products(
    summarize: Callable[[Block, Block], Any],
    finish: Callable[[Any], Block],
    a: Array,
    b: Array,
    *,
    name: str,
    meta: Block,
) -> da.Array:
    """The lazy array that is shaped like `a @ b`, for operands with equally many axes.

    Each of its blocks is `finish` of the states `summarize(a_block, b_block)`, merged in order.
    """
    *batch, rows, columns, inner = _chunks_for(a, b, meta.itemsize)
    a, b = _in_chunks(a, (*batch, rows, inner)), _in_chunks(b, (*batch, inner, columns))
    chunks = (*batch, rows, columns)
    counts = tuple(map(len, chunks))
    token = tokenize(summarize, finish, a.name, b.name)
    pair, merge, last = (f"dspk-{name}-{stage}-{token}" for stage in ("block", "merge", "finish"))

    remakes_a, remakes_b = (
        x.npartitions not in (1, math.prod(counts) * len(inner)) and not _is_kept(x) for x in (a, b)
    )
    tasks = Tasks()
    # Without a sum, the tasks that share a block of `a` wait for nothing else, and so run together.
    a_block = _maker(a, tasks, f"a{token}", remakes_a and not (remakes_b and len(inner) == 1))
    b_block = _maker(b, tasks, f"b{token}", remakes_b)
    fitting = _LARGEST_BLOCK_BYTES / (8 * math.prod(map(_largest, chunks)))
    width = min(max(int(fitting), 2), _MOST_MERGED)
    for number, (*item, i, j) in enumerate(np.ndindex(counts)):
        keys = []
        for k in range(len(inner)):
            blocks = a_block((*item, i, k), j), b_block((*item, k, j), i)
            keys.append(add_task(tasks, (pair, number, k), summarize, *blocks))
        add_task(
            tasks, (last, *item, i, j), finish, merge_in_tree(tasks, keys, merge, number, width)
        )
    graph = HighLevelGraph.from_collections(last, tasks, dependencies=[a, b])
    return da.Array(graph, last, chunks, meta=meta)


def _maker(
    x: da.Array, tasks: Tasks, token: str, remakes: bool
) -> Callable[[tuple[int, ...], int], Any]:
    """A function that gives the block at an index, broadcast, for the given partner."""
    recipes, copies = Recipes(x) if remakes else None, dict[tuple[int, ...], int]()

    def block(index: tuple[int, ...], partner: int) -> Any:
        own = tuple(at % count for at, count in zip(index, x.numblocks, strict=True))
        if recipes is None:
            return TaskRef((x.name, *own))
        use = (*(at - kept for at, kept in zip(index, own, strict=True)), partner)
        place = int(np.ravel_multi_index(own, x.numblocks))
        return recipes.block(place, tasks, token, copies.setdefault(use, len(copies)))

    return block


def _chunks_for(a: Array, b: Array, itemsize: int) -> list[_Sizes]:
    """Along each batch axis, the rows, the columns and the inner axis."""
    of_a, of_b = (x.chunks if is_lazy(x) else tuple((n,) for n in x.shape) for x in (a, b))
    batch = [
        ours if sum(theirs) == 1 else theirs if sum(ours) == 1 else _common(ours, theirs)
        for ours, theirs in zip(of_a[:-2], of_b[:-2], strict=True)
    ]
    batch = [(1,) if sum(sizes) == 1 else sizes for sizes in batch]
    rows, columns, inner = of_a[-2], of_b[-1], _common(of_a[-1], of_b[-2])
    entries = _LARGEST_BLOCK_BYTES // itemsize // math.prod(map(_largest, batch))
    longest = min(math.isqrt(entries), entries // _largest(inner))
    # Joining one operand's chunks spares the other, if it is large, from being made again.
    if not _is_kept(b) and (_is_kept(a) or len(inner) > 1):
        rows = _joined(rows, longest, len(rows) if _is_kept(a) else _MOST_JOINED)
    if not _is_kept(a) and (_is_kept(b) or len(inner) > 1):
        columns = _joined(columns, longest, len(columns) if _is_kept(b) else _MOST_JOINED)
    result = [*batch, rows, columns]
    while itemsize * math.prod(sizes := list(map(_largest, result))) > _LARGEST_BLOCK_BYTES:
        axis = int(np.argmax(sizes[:-2] if max(sizes[:-2], default=1) > 1 else sizes))
        half = -(-sizes[axis] // 2)
        result[axis] = tuple(min(half, n - at) for n in result[axis] for at in range(0, n, half))
    return [*result, inner]


def _is_kept(x: Array) -> bool:
    return x.nbytes <= KEPT_BYTES  # False if unknown


def _largest(sizes: _Sizes) -> int:
    return 1 if math.isnan(sum(sizes)) else max(*sizes, 1)


def _common(ours: _Sizes, theirs: _Sizes) -> _Sizes:
    """Chunks into which both can be cut without joining any."""
    unknown = [math.isnan(sum(sizes)) for sizes in (ours, theirs)]
    if any(unknown):
        if len(ours) == len(theirs) and (all(unknown) or len(ours) == 1):
            return ours if unknown[0] else theirs
        raise ValueError(
            "a and b cannot be matched across chunks of unknown size: call compute_chunk_sizes() "
            "on the Dask arrays first"
        )
    edges = sorted({0, *itertools.accumulate(ours), *itertools.accumulate(theirs)})
    return tuple(stop - start for start, stop in itertools.pairwise(edges)) or (0,)


def _joined(sizes: _Sizes, longest: int, most: int) -> _Sizes:
    step = min(max(longest // _largest(sizes), 1), most)
    if math.isnan(sum(sizes)):
        return sizes
    return tuple(sum(sizes[start : start + step]) for start in range(0, len(sizes), step))


def _in_chunks(x: Array, chunks: tuple[_Sizes, ...]) -> da.Array:
    """An axis that is broadcast, or paired with one of unknown size, is a single chunk."""
    wanted = tuple(
        sizes if sum(sizes) == n or math.isnan(n) else (n,)
        for sizes, n in zip(chunks, x.shape, strict=True)
    )
    if not is_lazy(x):
        return _stored(x, wanted)
    if x.size == 0:  # `rechunk` returns an empty array as it is.
        return da.zeros_like(x, chunks=wanted)
    known = [axis for axis, n in enumerate(x.shape) if not math.isnan(n)]
    changes = {axis: wanted[axis] for axis in known if wanted[axis] != x.chunks[axis]}
    return x.rechunk(changes, method="tasks") if changes else x  # P2P cannot move device arrays.


def _stored(x: Block, chunks: tuple[_Sizes, ...]) -> da.Array:
    # A small array may be changed before the result is computed; a large one may be a file.
    x = x.copy(order="K") if x.nbytes <= BLOCK_BYTES else x
    # Hashing a device array would download it. Dask hashes a square array like its transpose.
    name = f"dspk-operand-{uuid4().hex if is_cupy(x) else tokenize(x, x.strides, chunks)}"
    keys = ((name, *index) for index in np.ndindex(*map(len, chunks)))
    edges = (itertools.pairwise(itertools.accumulate(sizes, initial=0)) for sizes in chunks)
    places = itertools.product(*(itertools.starmap(slice, pairs) for pairs in edges))
    tasks = {key: DataNode(key, x[place]) for key, place in zip(keys, places, strict=True)}
    return da.Array(tasks, name, chunks, meta=x[(slice(0),) * x.ndim])
