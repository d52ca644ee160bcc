"""Assigning points to centres and projecting them, on the CPU."""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.distance.metrics import Sqeuclidean
from dspk_dask._backends.cpu.distance.panels import PANEL_BYTES, lanes_of, pack_panel, plain_rows
from dspk_dask._backends.cpu.distance.tiles import TILE_ROWS, tile
from dspk_dask._backends.cpu.jit import inlined, kernel
from dspk_dask._backends.cpu.threads import single_threaded_blas

_PIECE_BYTES = 2**18  # Points that must be converted or centred stay in cache.
_NO_WEIGHTS = plain_rows(np.empty(0), np.float64)


def assign(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (n, n_features), dtype = points.shape, centres.dtype
    labels, squared = np.empty(n, np.int32), np.empty(n, dtype)
    sums = np.zeros((len(centres), n_features + 2))
    metric = Sqeuclidean(2.0, n_features, Sqeuclidean.SPAN)
    centres = plain_rows(centres, dtype)
    step = n if points.dtype == dtype and points.flags.c_contiguous else _piece_rows(centres)
    for start in range(0, n, step):
        rows = slice(start, start + step)
        own = _NO_WEIGHTS if weights is None else plain_rows(weights[rows], np.float64)
        piece = plain_rows(points[rows], dtype)
        _assign(metric, piece, centres, own, labels[rows], squared[rows], sums)
    return labels, squared, sums


def project(
    points: np.ndarray, origin: np.ndarray, matrix: np.ndarray, offset: np.ndarray
) -> np.ndarray:
    out = np.empty((len(points), matrix.shape[1]), matrix.dtype)
    step = _piece_rows(max(matrix, matrix.T, key=lambda side: side.shape[1]))
    centred = np.empty((min(step, len(points)), len(matrix)), matrix.dtype)
    # NumPy is several times as fast on equal shapes as on short rows that it must broadcast.
    origins, offsets = (np.tile(row, (len(centred), 1)) for row in (origin, offset))
    with single_threaded_blas, np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(points), step):
            piece, result = points[start : start + step], out[start : start + step]
            np.subtract(piece, origins[: len(piece)], out=centred[: len(piece)])
            np.matmul(centred[: len(piece)], matrix, out=result)
            result += offsets[: len(piece)]
    return out


def _piece_rows(like: np.ndarray) -> int:
    return max(_PIECE_BYTES // (like.shape[1] * like.itemsize), 64)


@kernel
def _assign(
    metric: Any, x: Any, centres: Any, weights: Any, labels: Any, squared: Any, sums: Any
) -> None:
    """Each panel is packed, labelled and summed while it is in the first-level cache."""
    n, n_features = x.shape
    lanes = lanes_of(v.pointer(x))
    scratch = np.empty((n_features + 1) * lanes, x.dtype)
    panel = v.advance(
        v.pointer(scratch), -np.int64(scratch.ctypes.data) % PANEL_BYTES // x.itemsize
    )
    lines_per_tile = -(-n_features * PANEL_BYTES // 64 * TILE_ROWS // len(centres))
    for start in range(0, n, lanes):
        count, points = min(lanes, n - start), v.advance(v.pointer(x), start * n_features)
        pack_panel(points, count, n_features, panel)
        best = v.convert(v.splat(np.float32(np.inf), lanes), x.dtype), v.splat(np.int32(0), lanes)
        ahead, step = lanes * n_features, 64 // x.itemsize
        for first in range(0, len(centres), TILE_ROWS):
            a, b, c, d = tile(metric, panel, centres, first)
            best = _nearer(_nearer(best, a, first), b, first + 1)
            best = _nearer(_nearer(best, c, first + 2), d, first + 3)
            for _ in range(lines_per_tile if ahead < 2 * lanes * n_features else 0):
                v.prefetch(points, ahead)  # The next panel arrives meanwhile.
                ahead += step
        present = v.iota(lanes) < count
        v.store_where(v.pointer(squared), start, best[0], present)
        v.store_where(v.pointer(labels), start, best[1], present)
        for i in range(start, start + count):
            weight = weights[i] if len(weights) else 1.0
            row = v.advance(v.pointer(sums), labels[i] * (n_features + 2))
            _add(row, v.advance(v.pointer(x), i * n_features), n_features, weight)
            row[n_features] += weight
            row[n_features + 1] += weight * squared[i]
    scratch[0] = 0  # Keeps it alive until here.


@inlined
def _nearer(best: Any, distances: Any, label: int) -> Any:
    is_nearer = distances < best[0]
    labels = (best[1] & 0) + label
    return v.select(is_nearer, distances, best[0]), v.select(is_nearer, labels, best[1])


@inlined
def _add(row: Any, point: Any, n_features: int, weight: float) -> None:
    f = 0
    while f + 8 <= n_features:
        v.store(row, f, v.load(row, f, 8) + v.convert(v.load(point, f, 8), np.float64) * weight)
        f += 8
    for rest in range(n_features & 7):
        row[f + rest] += point[f + rest] * weight
