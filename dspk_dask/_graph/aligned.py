"""The `map_aligned` verb: a function of each block, and of its parts of the other operands."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.chunks import Chunks, Index, indices_of
from dspk_dask._graph.grids import Calls, Grid, after, arguments_of, grid_of
from dspk_dask._types import Array, Block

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

    The `operands` are described in `grids`, and `chunks` replaces those of `x`.
    """
    grid = grid_of(x, chunks, name, function, operands)
    arguments = arguments_of(grid, (x, *operands))
    calls = {index: arguments(index) for index in indices_of(grid.chunks)}
    if is_lazy(x) and grid.chunks != x.chunks:
        function, calls = partial(after, function), _taking_turns(grid, calls)
    return grid.assemble(function, calls, grid.chunks[-1:], meta, fills=fills)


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
