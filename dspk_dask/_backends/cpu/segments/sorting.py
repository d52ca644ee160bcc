"""Segments of like length are padded into the rows of a table, for NumPy's vectorised sort."""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import kernel
from dspk_dask._backends.cpu.segments.layout import flat
from dspk_dask._backends.cpu.vectors import LANES, read, write

_WIDTHS = np.array([1, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048])
"""A longer segment is worth a call of its own."""
_CLASS_OF_LENGTH = np.searchsorted(_WIDTHS, np.arange(_WIDTHS[-1] + 2)).astype(np.uint8)
_TABLE_BYTES = 2**18


def sort_segments(values: np.ndarray, begins: np.ndarray, ends: np.ndarray) -> None:
    classes = _CLASS_OF_LENGTH.take(ends - begins, mode="clip")
    counts = np.bincount(classes, minlength=len(_WIDTHS) + 1)
    _, *padded, long = np.split(np.argsort(classes, kind="stable"), np.cumsum(counts)[:-1])
    for width, members in zip(_WIDTHS[1:].tolist(), padded, strict=True):
        if len(members):
            _sort_as_rows(values, begins[members], ends[members], width)
    for begin, end in zip(begins[long].tolist(), ends[long].tolist(), strict=True):
        values[begin:end].sort()


def _sort_as_rows(values: np.ndarray, begins: np.ndarray, ends: np.ndarray, width: int) -> None:
    bits = f"u{values.itemsize}"
    largest = np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    padding, words = values.dtype.type(largest).view(bits), flat(values.view(bits))
    most = _TABLE_BYTES // (width * values.itemsize)
    table = np.empty((min(most, len(begins)), width), values.dtype)
    rows = flat(table.view(bits))
    for start in range(0, len(begins), most):
        some = begins[start : start + most], ends[start : start + most]
        _move(words, *some, rows, width, padding, True)
        table[: len(some[0])].sort(axis=1)
        _move(words, *some, rows, width, padding, False)


@kernel
def _move(
    words: Any, begins: Any, ends: Any, rows: Any, width: int, padding: Any, into_rows: bool
) -> None:
    values, table, filler = v.pointer(words), v.pointer(rows), v.splat(padding, LANES)
    for row in range(len(begins)):
        for column in range(0, width, LANES):
            at, cell = begins[row] + column, row * width + column
            if into_rows:
                write(table, cell, width - column, read(values, at, ends[row] - at, filler))
            else:
                write(values, at, ends[row] - at, read(table, cell, width - column, filler))
