"""Points as the kernels read them: in plain rows, or in panels of `(feature, lane)`."""

from typing import Any

import numpy as np
from numba import types

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import inlined, kernel
from dspk_dask._backends.cpu.transposing import transpose
from dspk_dask._backends.cpu.vectors.core import intrinsic

# Two registers across and four points down make eight sums, which hide the latency of a
# multiply-add and fit AVX2's sixteen registers.
PANEL_BYTES = 2 * v.NATIVE_BYTES


@intrinsic
def lanes_of(_: Any, address: Any) -> Any:
    """How many points a panel of this pointer's type holds, as a constant."""
    lanes = PANEL_BYTES * 8 // address.dtype.bitwidth
    return types.literal(lanes)(address), lambda context, *_: context.get_constant(
        types.intp, lanes
    )


def plain_rows(points: np.ndarray, dtype: Any) -> np.ndarray:
    """C-ordered, aligned and read-only, since Numba compiles again for each other kind."""
    rows = np.ascontiguousarray(points, dtype)
    rows = rows.view() if rows.flags.aligned else rows.copy()
    rows.flags.writeable = False
    return rows


@kernel
def pack(points: Any, panels: Any) -> None:
    n, n_features = points.shape
    source, target = v.pointer(points), v.pointer(panels)
    lanes = lanes_of(target)
    for start in range(0, n, lanes):
        at = start * n_features
        pack_panel(v.advance(source, at), min(lanes, n - start), n_features, v.advance(target, at))


@inlined
def pack_panel(points: Any, count: int, n_features: int, panel: Any) -> None:
    lanes = lanes_of(panel)
    if count < lanes:
        for k in range(n_features * lanes):
            panel[k] = 0
    transpose(points, n_features, count, n_features, panel, np.int64(lanes))
