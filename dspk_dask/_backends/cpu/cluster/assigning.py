"""Each point's nearest centre, and the sums of Lloyd's step, while the points are in cache."""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.cluster.screening import (
    UNSURE,
    screen_for,
    screened_labels,
    suits_a_screen,
)
from dspk_dask._backends.cpu.distance.metrics import Sqeuclidean
from dspk_dask._backends.cpu.distance.panels import PANEL_BYTES, lanes_of, pack_panel, plain_rows
from dspk_dask._backends.cpu.distance.tiles import TILE_ROWS, tile
from dspk_dask._backends.cpu.jit import aligned_empty, inlined, kernel

_CONVERTED_BYTES = 2**20
_STRIP_BYTES = 2**17
_NO_WEIGHTS = plain_rows(np.empty(0), np.float64)


def assign(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (n, n_features), dtype = points.shape, centres.dtype
    labels, squared = np.empty(n, np.int32), np.empty(n, dtype)
    sums = np.zeros((len(centres), n_features + 2))
    # A screened point's distance is measured afterwards. So that its bits do not depend on the
    # block, this is then done for every point.
    measured = plain_rows(centres if suits_a_screen(centres) else centres[:0], np.float64)
    both = plain_rows(centres, dtype), measured
    metric, screen = Sqeuclidean(2.0, n_features, Sqeuclidean.SPAN), screen_for(points, both[0])
    row_bytes, lanes = n_features * dtype.itemsize, PANEL_BYTES // dtype.itemsize
    strip = max(_STRIP_BYTES // row_bytes // lanes, 1) * lanes
    scratch = (
        aligned_empty(lanes * n_features, dtype),
        aligned_empty(lanes * n_features, np.int32),
        np.empty((strip, n_features), dtype),
        np.empty(strip, np.int32),
    )
    is_ready = points.dtype == dtype and points.flags.c_contiguous
    step = n if is_ready else max(_CONVERTED_BYTES // row_bytes, strip)
    for start in range(0, n, step):
        rows = slice(start, start + step)
        own = _NO_WEIGHTS if weights is None else plain_rows(weights[rows], np.float64)
        piece = plain_rows(points[rows], dtype)
        _assign(metric, screen, piece, both, own, scratch, labels[rows], squared[rows], sums)
    return labels, squared, sums


@kernel
def _assign(
    metric: Any,
    screen: Any,
    x: Any,
    centres: Any,
    weights: Any,
    scratch: Any,
    labels: Any,
    squared: Any,
    sums: Any,
) -> None:
    panel, words, unsure, their_labels = scratch
    n_features, strip, screen_pays = x.shape[1], len(unsure), True
    for start in range(0, len(x), strip):
        count, points = min(strip, len(x) - start), v.advance(v.pointer(x), start * n_features)
        found, sizes = v.advance(v.pointer(labels), start), v.advance(v.pointer(squared), start)
        if screen is not None and screen_pays:
            screened_labels(screen, points, count, v.pointer(panel), v.pointer(words), found)
            n_unsure = _gather_unsure(points, count, found, unsure)
            settled = v.pointer(their_labels)
            _labels(
                metric, v.pointer(unsure), n_unsure, centres[0], v.pointer(panel), settled, sizes
            )
            _scatter(settled, count, found)
            screen_pays = 2 * n_unsure < count
        else:
            _labels(metric, points, count, centres[0], v.pointer(panel), found, sizes)
        for i in range(start, start + count):
            row = v.advance(v.pointer(sums), labels[i] * (n_features + 2))
            point = v.advance(v.pointer(x), i * n_features)
            weight = weights[i] if len(weights) else 1.0
            if len(centres[1]):
                centre = v.advance(v.pointer(centres[1]), labels[i] * n_features)
                squared[i] = _add(row, point, n_features, weight, centre)
            else:
                _add(row, point, n_features, weight, None)
            row[n_features] += weight
            row[n_features + 1] += weight * squared[i]


@inlined
def _gather_unsure(points: Any, count: int, labels: Any, unsure: Any) -> int:
    n_unsure, n_features = 0, unsure.shape[1]
    for i in range(count):
        if labels[i] == UNSURE:
            for f in range(n_features):
                unsure[n_unsure, f] = points[i * n_features + f]
            n_unsure += 1
    return n_unsure


@inlined
def _scatter(settled: Any, count: int, labels: Any) -> None:
    taken = 0
    for i in range(count):
        if labels[i] == UNSURE:
            labels[i], taken = settled[taken], taken + 1


@kernel
def _labels(
    metric: Any, x: Any, n: int, centres: Any, panel: Any, labels: Any, squared: Any
) -> None:
    """By the distances themselves."""
    n_features, lanes = metric.n_features, lanes_of(panel)
    lines_per_tile = -(-n_features * PANEL_BYTES // 64 * TILE_ROWS // len(centres))
    for start in range(0, n, lanes):
        count, points = min(lanes, n - start), v.advance(x, start * n_features)
        pack_panel(points, count, n_features, panel)
        best = v.convert(v.splat(np.float32(np.inf), lanes), panel), v.splat(np.int32(0), lanes)
        ahead, step = lanes * n_features, 64 // centres.itemsize
        for first in range(0, len(centres), TILE_ROWS):
            a, b, c, d = tile(metric, panel, centres, first)
            best = _nearer(_nearer(best, a, first), b, first + 1)
            best = _nearer(_nearer(best, c, first + 2), d, first + 3)
            for _ in range(lines_per_tile if ahead < 2 * lanes * n_features else 0):
                v.prefetch(points, ahead)  # The next panel arrives meanwhile.
                ahead += step
        v.store_where(squared, start, best[0], v.iota(lanes) < count)
        v.store_where(labels, start, best[1], v.iota(lanes) < count)


@inlined
def _nearer(best: Any, distances: Any, label: int) -> Any:
    is_nearer = distances < best[0]
    labels = (best[1] & 0) + label
    return v.select(is_nearer, distances, best[0]), v.select(is_nearer, labels, best[1])


@inlined
def _add(row: Any, point: Any, n_features: int, weight: float, centre: Any) -> float:
    """Add a weighted point to a row of sums, and give its squared distance from any `centre`."""
    f, squares = 0, v.splat(0.0, 8)
    while f + 8 <= n_features:
        values = v.convert(v.load(point, f, 8), np.float64)
        v.store(row, f, v.load(row, f, 8) + values * weight)
        if centre is not None:
            apart = values - v.load(centre, f, 8)
            squares += apart * apart
        f += 8
    total = v.total(squares)
    for rest in range(n_features & 7):
        row[f + rest] += point[f + rest] * weight
        if centre is not None:
            total += (point[f + rest] - centre[f + rest]) ** 2
    return total if total == total else np.inf
