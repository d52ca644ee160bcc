"""The `map_pairs` verb: a function of every row block of `x` with every row block of `y`.

A plain block × block graph keeps one operand alive. Here a block is made again for each of its
partners, unless its array is small or stored already.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import GraphNode, TaskRef
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.chunks import largest, rechunked
from dspk_dask._graph.merging import add_merges
from dspk_dask._graph.recipes import Recipes
from dspk_dask._graph.rows import in_row_blocks
from dspk_dask._graph.tasks import Tasks, add_task, array_of
from dspk_dask._types import Array, Block

SMALL_BYTES = 8 * 2**20
"""An operand of up to this size is made once and kept."""

_RESULT_BLOCK_BYTES = 128 * 2**20


def map_pairs(
    function: Callable[..., Block], x: Array, y: Array | None, *, name: str, meta: Block
) -> da.Array:
    """The lazy `(len(x), len(y))` matrix whose blocks are `function(x_rows, y_rows)`.

    Without `y` it is symmetric: a diagonal block is `function(x_rows)`, and those below are
    transposes. Rows are cut where a block of the result would be too large.
    """
    entries = _RESULT_BLOCK_BYTES // meta.itemsize
    side = math.isqrt(entries)
    is_symmetric = y is None
    if is_symmetric:
        x = y = in_row_blocks(x, side)
    else:
        y = in_row_blocks(y, max(side, entries // _most_rows(x)))
        x = in_row_blocks(x, max(side, entries // _most_rows(y)))

    token = tokenize(function, x.name, y.name, is_symmetric)
    name, tasks = f"dspk-{name}-{token}", Tasks()
    left, right = _Operand(x, tasks, tokenize(token, "x")), _Operand(y, tasks, token)
    for pair, (i, j) in enumerate(np.ndindex(x.numblocks[0], y.numblocks[0])):
        if is_symmetric and j < i:
            add_task(tasks, (name, i, j), _transposed, TaskRef((name, j, i)))
            continue
        # The result may be used in any order, so pairs share nothing that is cheap to copy.
        blocks = [left.block(i, pair if left.is_cheap_to_copy else None)]
        if not (is_symmetric and i == j):
            blocks.append(right.block(j, pair if right.is_cheap_to_copy else i))
        add_task(tasks, (name, i, j), function, *blocks)
    return array_of(tasks, name, (x.chunks[0], y.chunks[0]), meta, [x, y])


def fold_pairs(
    summarize: Callable[[Block, Block], Any],
    finish: Callable[[Any], Sequence[Block]],
    x: Array,
    y: Array,
    *,
    name: str,
    metas: Sequence[Block],
    width: int,
) -> list[da.Array]:
    """For each block of `x`, made once, merge its states with the blocks of `y`, in order.

    `finish(state)` gives a block for each of the lazy `(len(x), width)` results, like `metas`.
    """
    result_row_bytes = width * sum(meta.itemsize for meta in metas)
    x = in_row_blocks(x, max(_RESULT_BLOCK_BYTES // (4 * result_row_bytes), 1))
    y = in_row_blocks(y)
    if y.nbytes <= SMALL_BYTES and x.numblocks[0] > 1:
        y = rechunked(y, {0: y.shape[:1]})

    token = tokenize(summarize, finish, x.name, y.name)
    pair, merge, last = (f"dspk-{name}-{stage}-{token}" for stage in ("block", "merge", "finish"))
    tasks = Tasks()
    right = _Operand(y, tasks, token)
    for i in range(x.numblocks[0]):
        states = [
            add_task(tasks, (pair, i, j), summarize, TaskRef((x.name, i, 0)), right.block(j, i))
            for j in range(y.numblocks[0])
        ]
        state = add_merges(tasks, (merge, i), states, _most_rows(x) * result_row_bytes)
        add_task(tasks, (last, i, 0), finish, state)
    together = array_of(tasks, last, (x.chunks[0], (width,)), np.empty((0, 0), object), [x, y])
    return [
        da.blockwise(_part, "ik", together, "ik", part=k, token=f"dspk-{name}", meta=meta)
        for k, meta in enumerate(metas)
    ]


def _most_rows(x: Array) -> int:
    return largest(x.chunks[0] if is_lazy(x) else x.shape[:1])


class _Operand:
    """Gives the blocks of one side to the tasks of the pairs."""

    def __init__(self, array: da.Array, tasks: Tasks, token: str) -> None:
        self._name, self._tasks, self._token = array.name, tasks, token
        is_kept = array.numblocks[0] == 1 or array.nbytes <= SMALL_BYTES
        self._recipes = None if is_kept else Recipes(array)
        self.is_cheap_to_copy = self._recipes is None or self._recipes.are_local()

    def block(self, index: int, copy: int | None) -> GraphNode | TaskRef:
        """Pairs with the same `copy` share the tasks behind their blocks. None is the original."""
        if self._recipes is None or copy is None:
            return TaskRef((self._name, index, 0))
        return self._recipes.block(index, self._tasks, self._token, copy)


def _transposed(block: Block) -> Block:
    return block.T


def _part(blocks: Sequence[Block], part: int) -> Block:
    return blocks[part]
