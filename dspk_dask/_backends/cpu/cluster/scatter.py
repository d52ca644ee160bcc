"""The scatter matrix of wide points times a few vectors, without forming it.

BLAS spends most of such thin products in packing, and would need a centred copy of the points.
"""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.distance.panels import plain_rows
from dspk_dask._backends.cpu.jit import aligned_empty, inlined, kernel
from dspk_dask._backends.cpu.vectors import LANES

_ROWS = 8
_SPAN = 64  # Features summed on their own, since a long float32 sum of like terms drifts.


def sums_about(blocks: list[np.ndarray], origin: np.ndarray) -> np.ndarray:
    """Each feature's `Σd` and `Σd²`, in float64, for `d = points − origin`."""
    sums = np.zeros((2, len(origin)))
    for points in blocks:
        _sums_about(plain_rows(points, origin.dtype), origin, sums)
    return sums


def scatter_times(blocks: list[np.ndarray], origin: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`dᵀ d vectors` for `d = points − origin`, in origin's type."""
    (n_features, width), dtype = vectors.shape, origin.dtype
    out = np.empty(vectors.shape, dtype)
    rows = aligned_empty(_ROWS * n_features, dtype)
    panel, totals = aligned_empty(2 * n_features * LANES, dtype).reshape(2, n_features, LANES)
    for first in range(0, width, LANES):
        columns, count = slice(first, first + LANES), min(LANES, width - first)
        panel[:, :count], panel[:, count:], totals[:] = vectors[:, columns], 0, 0
        for points in blocks:
            _scatter_times(plain_rows(points, dtype), origin, panel, rows, totals)
        out[:, columns] = totals[:, :count]
    return out


@kernel
def _sums_about(points: Any, origin: Any, sums: Any) -> None:
    for i in range(len(points)):
        for f in range(len(origin)):
            apart = np.float64(points[i, f]) - origin[f]
            sums[0, f] += apart
            sums[1, f] += apart * apart


@kernel
def _scatter_times(points: Any, origin: Any, panel: Any, rows: Any, totals: Any) -> None:
    """Each few points are centred, projected and spread back while they are in cache."""
    n, upper = len(origin), v.pointer(rows)
    lower = v.advance(upper, 4 * n)
    for start in range(0, len(points), _ROWS):
        for r in range(_ROWS):
            point = v.advance(v.pointer(points), min(start + r, len(points) - 1) * n)
            row, weight = v.advance(upper, r * n), points.dtype.type(start + r < len(points))
            for f in range(n):
                row[f] = (point[f] - origin[f]) * weight
        zero = v.convert(v.splat(0.0, LANES), upper)
        above = below = zero, zero, zero, zero
        following = v.advance(v.pointer(points), (start + _ROWS) * n)
        for first in range(0, n, _SPAN):
            top = bottom = zero, zero, zero, zero
            for f in range(first, min(first + _SPAN, n)):
                v.prefetch(following, f * _ROWS)
                weights = v.load(v.pointer(panel), f * LANES, LANES)
                top = _projected(top, weights, v.advance(upper, f), n)
                bottom = _projected(bottom, weights, v.advance(lower, f), n)
            above, below = _added(above, top), _added(below, bottom)
        for f in range(n):
            both = _spread(above, v.advance(upper, f), n) + _spread(below, v.advance(lower, f), n)
            v.store(
                v.pointer(totals), f * LANES, v.load(v.pointer(totals), f * LANES, LANES) + both
            )


@inlined
def _projected(scores: Any, weights: Any, column: Any, step: int) -> Any:
    a, b, c, d = scores
    a, b = weights * column[0] + a, weights * column[step] + b
    return a, b, weights * column[2 * step] + c, weights * column[3 * step] + d


@inlined
def _added(ours: Any, more: Any) -> Any:
    return ours[0] + more[0], ours[1] + more[1], ours[2] + more[2], ours[3] + more[3]


@inlined
def _spread(scores: Any, column: Any, step: int) -> Any:
    a, b, c, d = scores
    return a * column[0] + b * column[step] + c * column[2 * step] + d * column[3 * step]
