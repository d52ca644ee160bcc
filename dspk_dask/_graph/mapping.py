"""The `map_blocks` verb: a function of each block, and of small operands that all blocks share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.chunks import with_whole_axis
from dspk_dask._types import Array, Block


def map_blocks(
    function: Callable[..., Block],
    x: Array,
    *operands: Any,
    name: str,
    meta: Block,
    whole_axes: Sequence[int] = (),
    lengths: Mapping[int, int] | None = None,
) -> Array:
    """`function(block, *operands)` for each block, which gives a block like `meta`.

    Every block has the `whole_axes` entire, and `lengths` gives those of them whose length changes.
    The operands are stored once in the graph, not once for each task. An in-memory array is one
    block.
    """
    if not is_lazy(x):
        return function(x, *operands)
    for axis in whole_axes:
        x = with_whole_axis(x, axis)
    axes = tuple(range(x.ndim))
    shared = [part for operand in operands for part in (_shared(operand), None)]
    return da.blockwise(
        function,
        axes,
        x,
        axes,
        *shared,
        align_arrays=False,
        adjust_chunks={axis % x.ndim: length for axis, length in (lengths or {}).items()},
        token=f"dspk-{name}",
        meta=meta,
    )


def _shared(operand: Any) -> Any:
    return dask.delayed(operand, name=f"dspk-operand-{tokenize(operand)}", traverse=False)
