"""The one tile loop: a panel of points against four others, in registers."""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.distance import metrics
from dspk_dask._backends.cpu.distance.panels import lanes_of
from dspk_dask._backends.cpu.jit import inlined

TILE_ROWS = 4


@inlined
def tile(metric: Any, panel: Any, points: Any, first: int) -> Any:
    """The unfinished totals for four points from `first` on. Past the end, the last repeats."""
    rows, last, lanes = v.pointer(points), len(points) - 1, lanes_of(panel)
    n_features, real = metric.n_features, points.dtype
    row_a = v.advance(rows, first * n_features)
    row_b = v.advance(rows, min(first + 1, last) * n_features)
    row_c = v.advance(rows, min(first + 2, last) * n_features)
    row_d = v.advance(rows, min(first + 3, last) * n_features)
    wide_a = wide_b = wide_c = wide_d = v.splat(0.0, lanes)
    start = 0
    while start < n_features:
        a = b = c = d = v.convert(v.splat(np.int32(0), lanes), real)
        stop = min(start + metric.span, n_features)
        while start < stop:
            values = v.load(panel, start * lanes, lanes)
            a, b = (
                metrics.step(metric, a, values, row_a[start]),
                metrics.step(metric, b, values, row_b[start]),
            )
            c, d = (
                metrics.step(metric, c, values, row_c[start]),
                metrics.step(metric, d, values, row_d[start]),
            )
            start += 1
        if n_features <= metric.span:
            return a, b, c, d
        wide_a = metrics.merge(metric, wide_a, v.convert(a, np.float64))
        wide_b = metrics.merge(metric, wide_b, v.convert(b, np.float64))
        wide_c = metrics.merge(metric, wide_c, v.convert(c, np.float64))
        wide_d = metrics.merge(metric, wide_d, v.convert(d, np.float64))
    a, b = v.convert(wide_a, real), v.convert(wide_b, real)
    return a, b, v.convert(wide_c, real), v.convert(wide_d, real)
