"""Verbs for slices along the last axis, with operands that follow the blocks (see `grids`)."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.grids import (
    Calls,
    Chunks,
    Grid,
    Index,
    PerSlice,
    after,
    arguments_of,
    grid_of,
    lanes_of,
    pieces_of,
)
from dspk_dask._types import Array, Block

_MERGE_BYTES = 2**26
_MOST_MERGED = 16
_MOST_TURNS = 256  # The cost of ordering a graph grows with the square of a chain's length.


def map_aligned(
    function: Callable[..., Block],
    x: Array,
    *operands: Any,
    name: str,
    meta: Block,
    chunks: Chunks | None = None,
    fills: bool = False,
) -> Array:
    """`function(block, *parts)` for each block, which gives a block of the same shape.

    `chunks` replaces those of `x`.
    """
    grid = grid_of(x, chunks, name, function, operands)
    arguments = arguments_of(grid, (x, *operands))
    indices = itertools.product(*(range(len(sizes)) for sizes in grid.chunks))
    calls = {index: arguments(index) for index in indices}
    if is_lazy(x) and grid.chunks != x.chunks:
        function, calls = partial(after, function), _taking_turns(grid, calls)
    return grid.assemble(function, calls, grid.chunks[-1], meta, fills=fills)


def _taking_turns(grid: Grid, calls: Calls) -> dict[Index, tuple[Any, ...]]:
    """Makes Dask take neighbours in order, where they share the blocks that they were cut from.

    It runs first whatever needs the fewest root tasks, and so would start in many places and keep a
    block at each. Here every call needs one more empty root than the call before it.
    """
    turn, ordered = None, {}
    for number, (index, arguments) in enumerate(calls.items()):
        ticket = grid.call("ticket", index, _nothing)
        turn = grid.call("turn", index, _nothing, ticket, turn if number % _MOST_TURNS else None)
        ordered[index] = (turn, *arguments)
    return ordered


def _nothing(*_: Any) -> None:
    return None


def fold_slices(
    summarize: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    finish: Callable[..., Block],
    x: Array,
    *operands: Any,
    name: str,
    meta: Block,
    length: int = 1,
    finally_with: Sequence[Array | None] = (),
) -> Array:
    """Reduce each slice to `length` values, merging states in order in a fixed tree.

    `summarize(block, *parts)` gives a state of about `length` numbers for each slice, and
    `finish(state, *parts)` receives the parts of `finally_with`.
    """
    chunks = pieces_of(x)
    state_bytes = 8 * length * math.prod(max(sizes) for sizes in chunks[:-1])
    state_bytes = 1 if math.isnan(state_bytes) else state_bytes + 1
    if length > 1:
        chunks = pieces_of(x, at_least_bytes=4 * state_bytes)
    fan_in = min(max(_MERGE_BYTES // state_bytes, 2), _MOST_MERGED)
    grid = grid_of(x, chunks, name, summarize, merge, finish, operands, finally_with)
    arguments = arguments_of(grid, (x, *operands))
    last_arguments = arguments_of(grid, [PerSlice(array) for array in finally_with])

    steps = range(len(chunks[-1]))
    blocks = {(*lane, k): arguments((*lane, k)) for lane in lanes_of(grid) for k in steps}
    summaries = grid.stage("block", summarize, blocks)
    merge_all, numbers, calls = partial(_merge_all, merge), itertools.count(), {}
    for lane in lanes_of(grid):
        states = [summaries[*lane, k] for k in steps]
        while len(states) > 1:
            groups = [states[k : k + fan_in] for k in range(0, len(states), fan_in)]
            states = [grid.call("merge", (next(numbers),), merge_all, *group) for group in groups]
        calls[*lane, 0] = (states[0], *last_arguments((*lane, 0)))
    return grid.assemble(finish, calls, (length,), meta)


def _merge_all(merge: Callable[[Any, Any], Any], *states: Any) -> Any:
    return reduce(merge, states)
