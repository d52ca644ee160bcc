"""Matrices in blocks of whole rows, which is how points are processed."""

import math
import uuid
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from dspk_dask._graph.arrays import is_lazy, with_whole_axis
from dspk_dask._graph.mapping import map_blocks
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._graph.threads import on_threads
from dspk_dask._limits import require_fits_memory
from dspk_dask._types import Array, Block, is_cupy

_PIECES = 16
_SMALLEST_PIECE_WORK = 2**23  # Multiply-adds, about 0.2 ms: less does not pay for a thread.


def row_slices(n: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, n)) for start in range(0, max(n, 1), step)]


def rows_per_block(x: Array) -> int:
    return max(BLOCK_BYTES // max(x.shape[1] * x.dtype.itemsize, 1), 1)


def pieces_of(x: Block, partners: int) -> list[slice]:
    """Rows for each thread, where each row meets `partners` others. The same on any machine."""
    if is_cupy(x):
        return [slice(0, len(x))]
    fewest = _SMALLEST_PIECE_WORK // ((x.shape[1] + 4) * (partners + 8))
    step = min(max(-(-len(x) // _PIECES), fewest, 64), rows_per_block(x))
    return row_slices(len(x), -(-len(x) // max(round(len(x) / step), 1)) or 1)


def in_row_blocks(x: Array, most_rows: float = math.inf) -> da.Array:
    """`x` as a Dask array of whole rows. Blocks of a known size over `most_rows` are cut."""
    if not is_lazy(x):
        slices = row_slices(len(x), int(min(most_rows, rows_per_block(x))))
        # A small array may be changed before the result is computed; a large one may be a file.
        x, name = x.copy() if x.nbytes <= BLOCK_BYTES else x, f"dspk-rows-{uuid.uuid4().hex}"
        tasks = {(name, i, 0): DataNode((name, i, 0), x[rows]) for i, rows in enumerate(slices)}
        sizes = tuple(rows.stop - rows.start for rows in slices)
        return da.Array(tasks, name, (sizes, x.shape[1:]), meta=x[:0, :0])
    x = with_whole_axis(x, 1)
    if math.isnan(x.shape[0]) or max(x.chunks[0]) <= most_rows:
        return x
    cuts = [rows for size in x.chunks[0] for rows in row_slices(size, int(most_rows))]
    return x.rechunk({0: tuple(rows.stop - rows.start for rows in cuts)}, method="tasks")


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
    pieces = pieces_of(x, max(partners, width))
    if len(pieces) == 1:
        return function(x, *operands)
    require_fits_memory((len(x), width), meta.dtype)
    out = np.empty((len(x), width), meta.dtype)
    on_threads(lambda rows: np.copyto(out[rows], function(x[rows], *operands)), pieces)
    return out
