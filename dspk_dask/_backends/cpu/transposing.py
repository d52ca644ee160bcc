"""Transposition, in squares of eight that are shuffled in registers."""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import element_strides, inlined, kernel, origin


def transpose_into(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source.T`, several times as fast. Both have contiguous rows."""
    strides = element_strides(source)[0], element_strides(target)[0]
    _transpose_arrays(origin(source), strides[0], *source.shape, origin(target), strides[1])


@kernel
def _transpose_arrays(
    source: Any, stride: int, rows: int, columns: int, to: Any, step: int
) -> None:
    # Sixteen columns are a cache line of the source, and few enough rows to write at once.
    for j in range(0, columns, 16):
        strip, target = v.advance(v.pointer(source), j), v.advance(v.pointer(to), j * step)
        transpose(strip, stride, rows, min(16, columns - j), target, step)


@inlined
def transpose(source: Any, stride: int, rows: int, columns: int, to: Any, step: int) -> None:
    if rows < 8 or columns < 8:
        for i in range(rows):
            for j in range(columns):
                to[j * step + i] = source[i * stride + j]
        return
    for first_row in range(0, rows, 8):
        i = min(first_row, rows - 8)  # A ragged edge overlaps the square before it.
        for first_column in range(0, columns, 8):
            j = min(first_column, columns - 8)
            corner = v.advance(source, i * stride + j)
            _transpose_square(corner, stride, v.advance(to, j * step + i), step)


@inlined
def _transpose_square(source: Any, stride: int, to: Any, step: int) -> None:
    even = _interleave_four(source, 2 * stride)
    square = v.interleave(even, _interleave_four(v.advance(source, stride), 2 * stride))
    _store_four(v.part(square, 0, 32), to, step)
    _store_four(v.part(square, 32, 32), v.advance(to, 4 * step), step)


@inlined
def _interleave_four(source: Any, stride: int) -> Any:
    return v.interleave(
        v.interleave(v.load(source, 0, 8), v.load(source, 2 * stride, 8)),
        v.interleave(v.load(source, stride, 8), v.load(source, 3 * stride, 8)),
    )


@inlined
def _store_four(rows: Any, to: Any, step: int) -> None:
    v.store(to, 0, v.part(rows, 0, 8))
    v.store(to, step, v.part(rows, 8, 8))
    v.store(to, 2 * step, v.part(rows, 16, 8))
    v.store(to, 3 * step, v.part(rows, 24, 8))
