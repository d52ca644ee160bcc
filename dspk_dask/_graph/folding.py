"""The `fold` verb: summarize each block, and merge the states in order in a fixed tree."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from dspk_dask._graph.arrays import is_lazy, viewed_in_pieces
from dspk_dask._graph.chunks import Index, indices_of, largest, whole_along
from dspk_dask._graph.computing import like_input, loaded
from dspk_dask._graph.grids import Grid, PerPosition, PerSlice, arguments_of, grid_of, lanes_of
from dspk_dask._graph.merging import merge_in_tree, merged
from dspk_dask._graph.pieces import pieces_of
from dspk_dask._types import Array, Block, is_cupy

_MOST_HELD_BYTES = 2**27


def fold(
    summarize: Callable[..., Any],
    finish: Callable[..., Block],
    x: Array,
    *operands: Any,
    name: str,
    meta: Block,
    shape: tuple[int] | tuple[int, int] = (1,),
    state_size: int | None = None,
    merge: Callable[[Any, Any], Any] = merged,
    finally_with: Sequence[Array | None] = (),
) -> Array:
    """Reduce `x` along its last axis.

    The last one or two axes of `x` become `shape`, and any before them are batches. With two,
    `summarize(block, *parts)` sees the first of them whole. The parts are those of the `operands`
    (see `grids`), and the state has about `state_size` numbers for each item of a batch; by default
    as many as the result. `finish(state, *parts)` receives the parts of `finally_with`, and gives a
    block like `meta`.
    """
    n_batch_axes, whole = x.ndim - len(shape), x.ndim - 2 if len(shape) == 2 else None

    def state_bytes_in(chunks: Any) -> int:
        n_items = math.prod(map(largest, chunks[:n_batch_axes]))
        return 8 * n_items * (state_size or math.prod(shape))

    if is_lazy(x):
        chunks = x.chunks if whole is None else whole_along(x, whole)
    else:
        chunks = pieces_of(x, whole=whole)
        if math.prod(shape) > 1 or state_size:
            chunks = pieces_of(x, 4 * state_bytes_in(chunks), whole=whole)
    state_bytes, data = state_bytes_in(chunks), x
    n_merged = math.prod(map(len, chunks)) if len(chunks[-1]) > 1 else 0
    if not is_lazy(x) and not is_cupy(x) and n_merged * state_bytes > _MOST_HELD_BYTES:
        data = viewed_in_pieces(x, chunks)  # Threads hold all the states, and a graph only a few.
        operands = tuple(map(_in_memory, operands))
    grid = grid_of(data, chunks, name, summarize, merge, finish, shape, operands, finally_with)
    arguments = arguments_of(grid, (data, *operands))
    last_arguments = arguments_of(grid, [PerSlice(array) for array in finally_with])
    states = grid.stage("block", summarize, {i: arguments(i) for i in indices_of(chunks)})
    calls = {}
    for number, lane in enumerate(lanes_of(grid)):
        of_lane = [states[*lane, k] for k in range(len(chunks[-1]))]
        total = merge_in_tree(partial(_merge_group, grid, merge, (number,)), of_lane, state_bytes)
        calls[*lane, 0] = (total, *last_arguments((*lane, 0)))
    return like_input(grid.assemble(finish, calls, [(size,) for size in shape], meta), x)


def _in_memory(operand: Any) -> Any:
    """Its chunks, which may be of unknown size, then need not match the pieces."""
    return (
        PerPosition(loaded(operand.vector)) if isinstance(operand, PerPosition) else loaded(operand)
    )


def _merge_group(
    grid: Grid, merge: Callable[[Any, Any], Any], lane: Index, number: int, states: Sequence[Any]
) -> Any:
    return grid.call("merge", (*lane, number), _merge_all, merge, *states)


def _merge_all(merge: Callable[[Any, Any], Any], *states: Any) -> Any:
    return reduce(merge, states)
