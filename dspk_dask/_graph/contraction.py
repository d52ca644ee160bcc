"""The `fold_products` verb: stacks of matrices, block by block, folded along the inner axis.

A block that meets several of the other operand's would stay in memory until the last of them. So
a large operand is made again for each, and neighbouring chunks are joined to make that rare.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy, stored
from dspk_dask._graph.chunks import (
    Chunks,
    Sizes,
    are_known,
    coarser,
    edges_of,
    finer,
    largest,
    rechunked,
    unmatched,
)
from dspk_dask._graph.merging import add_merges
from dspk_dask._graph.recipes import Recipes
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._graph.tasks import Tasks, add_task, array_of
from dspk_dask._types import Array, Block

KEPT_BYTES = 4 * BLOCK_BYTES
"""An operand of up to this size is made once and kept."""

_LARGEST_BLOCK_BYTES = 128 * 2**20
_MOST_JOINED = 8


def fold_products(
    summarize: Callable[[Block, Block], Any],
    finish: Callable[[Any], Block],
    a: Array,
    b: Array,
    *,
    name: str,
    meta: Block,
    upload: Callable[[da.Array], da.Array] | None = None,
) -> da.Array:
    """The lazy array that is shaped like `a @ b`, for operands with equally many axes.

    Each of its blocks is `finish` of the states `summarize(a_block, b_block)`, merged in order.
    The graph holds an operand from memory on the host, and passes it through any `upload`.
    """
    *batch, rows, columns, inner = _chunks_for(a, b, meta.itemsize)
    a = _in_chunks(a, (*batch, rows, inner), upload)
    b = _in_chunks(b, (*batch, inner, columns), upload)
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
    state_bytes = 8 * math.prod(map(largest, chunks))
    for number, (*item, i, j) in enumerate(np.ndindex(counts)):
        states = []
        for k in range(len(inner)):
            blocks = a_block((*item, i, k), j), b_block((*item, k, j), i)
            states.append(add_task(tasks, (pair, number, k), summarize, *blocks))
        total = add_merges(tasks, (merge, number), states, state_bytes)
        add_task(tasks, (last, *item, i, j), finish, total)
    return array_of(tasks, last, chunks, meta, [a, b])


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


def _chunks_for(a: Array, b: Array, itemsize: int) -> list[Sizes]:
    """Along each batch axis, the rows, the columns and the inner axis."""
    of_a, of_b = (x.chunks if is_lazy(x) else tuple((n,) for n in x.shape) for x in (a, b))
    batch = [
        ours if sum(theirs) == 1 else theirs if sum(ours) == 1 else _common(ours, theirs)
        for ours, theirs in zip(of_a[:-2], of_b[:-2], strict=True)
    ]
    batch = [(1,) if sum(sizes) == 1 else sizes for sizes in batch]
    rows, columns, inner = of_a[-2], of_b[-1], _common(of_a[-1], of_b[-2])
    entries = _LARGEST_BLOCK_BYTES // itemsize // math.prod(map(largest, batch))
    longest = min(math.isqrt(entries), entries // largest(inner))
    # Joining one operand's chunks spares the other, if it is large, from being made again.
    if not _is_kept(b) and (_is_kept(a) or len(inner) > 1):
        rows = _joined(rows, longest, len(rows) if _is_kept(a) else _MOST_JOINED)
    if not _is_kept(a) and (_is_kept(b) or len(inner) > 1):
        columns = _joined(columns, longest, len(columns) if _is_kept(b) else _MOST_JOINED)
    result = [*batch, rows, columns]
    while itemsize * math.prod(sizes := list(map(largest, result))) > _LARGEST_BLOCK_BYTES:
        axis = int(np.argmax(sizes[:-2] if max(sizes[:-2], default=1) > 1 else sizes))
        result[axis] = finer(result[axis], -(-sizes[axis] // 2))
    return [*result, inner]


def _is_kept(x: Array) -> bool:
    return x.nbytes <= KEPT_BYTES  # False if unknown


def _common(ours: Sizes, theirs: Sizes) -> Sizes:
    """Chunks into which both can be cut without joining any."""
    known = are_known(ours), are_known(theirs)
    if not all(known):
        if len(ours) == len(theirs) and (not any(known) or len(ours) == 1):
            return theirs if known[0] else ours
        raise unmatched("a and b")
    edges = sorted({*edges_of(ours), *edges_of(theirs)})
    return tuple(stop - start for start, stop in itertools.pairwise(edges)) or (0,)


def _joined(sizes: Sizes, longest: int, most: int) -> Sizes:
    return coarser(sizes, min(longest // largest(sizes), most))


def _in_chunks(x: Array, chunks: Chunks, upload: Callable[..., da.Array] | None) -> da.Array:
    """An axis that is broadcast, or paired with one of unknown size, is a single chunk."""
    wanted = {
        axis: sizes if sum(sizes) == n else (n,)
        for axis, (sizes, n) in enumerate(zip(chunks, x.shape, strict=True))
        if not math.isnan(n)
    }
    if is_lazy(x):
        return rechunked(x, wanted)
    held = stored(x, tuple(wanted.values()))
    return upload(held) if upload else held
