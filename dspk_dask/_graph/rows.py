"""Matrices in blocks of whole rows, which is how points are processed."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from dspk_dask._graph.arrays import is_lazy, stored
from dspk_dask._graph.chunks import finer, in_steps, rechunked, slices_of, with_whole_axis
from dspk_dask._graph.computing import compute
from dspk_dask._graph.mapping import map_blocks
from dspk_dask._graph.pieces import row_pieces
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._graph.threads import on_threads
from dspk_dask._limits import require_fits_memory
from dspk_dask._types import Array, Block


def row_slices(n: int, step: int) -> list[slice]:
    return slices_of(in_steps(n, step))


def rows_per_block(x: Array) -> int:
    return max(BLOCK_BYTES // max(x.shape[1] * x.dtype.itemsize, 1), 1)


def in_row_blocks(x: Array, most_rows: float = math.inf) -> da.Array:
    """`x` as a Dask array of whole rows. Blocks of a known size over `most_rows` are cut."""
    if not is_lazy(x):
        return stored(x, (in_steps(len(x), int(min(most_rows, rows_per_block(x)))), x.shape[1:]))
    x = with_whole_axis(x, 1)
    if math.isnan(x.shape[0]) or max(x.chunks[0]) <= most_rows:
        return x
    return rechunked(x, {0: finer(x.chunks[0], int(most_rows))})


def computed_rows(x: Array, *, label: str) -> list[Block]:
    """The blocks of whole rows, now, without the copy that would join them."""
    return list(compute(*in_row_blocks(x).to_delayed().flat, label=label)) if is_lazy(x) else [x]


def map_rows(
    function: Callable[..., Block],
    x: Array,
    *operands: Any,
    name: str,
    meta: Block,
    width: int,
    partners: int = 1,
) -> Array:
    """`function(rows, *operands)`, which gives `width` columns like `meta` for each row.

    Lazy blocks are cut where the result's would be too large. In-memory input uses all cores.
    """
    if is_lazy(x):
        x = in_row_blocks(x, max(4 * BLOCK_BYTES // (max(width, 1) * meta.itemsize), 1))
        return map_blocks(function, x, *operands, name=name, meta=meta, lengths={1: width})
    pieces = row_pieces(x, max(partners, width))
    if len(pieces) == 1:
        return function(x, *operands)
    require_fits_memory((len(x), width), meta.dtype)
    out = np.empty((len(x), width), meta.dtype)
    on_threads(lambda rows: np.copyto(out[rows], function(x[rows], *operands)), pieces)
    return out
