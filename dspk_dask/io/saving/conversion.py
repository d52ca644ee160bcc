"""From a block on any device to the frames that are stored: scaled, rounded and clipped."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dspk_dask._backends import backend_of, device_of, on_host
from dspk_dask._types import Block

_VALUES_IN_CACHE = 2**17


@dataclass(frozen=True)
class Conversion:
    dtype: np.dtype
    scale: float | None

    def __call__(self, block: Block) -> tuple[np.ndarray, int, int]:
        """C-ordered `(time, channel)` host frames, and the counts of clipped values and NaNs."""
        xp, source = backend_of(block).xp, block.T
        on_gpu = device_of(block) == "gpu"
        is_exact = self.scale is None and np.can_cast(block.dtype, self.dtype)
        if is_exact and (on_gpu or source.flags.c_contiguous):
            return on_host(xp.ascontiguousarray(source, self.dtype)), 0, 0
        frames = xp.empty(source.shape, self.dtype)
        step = len(source) if on_gpu else max(_VALUES_IN_CACHE // len(block), 1)
        n_clipped = n_missing = 0
        for start in range(0, len(source), step):
            values = source[start : start + step]
            if not is_exact:
                with np.errstate(over="ignore"):
                    values, clipped, missing = self._in_range(xp, self._scaled(xp, values))
                n_clipped, n_missing = n_clipped + clipped, n_missing + missing
            # Converting first keeps the rearranging, if there is any, inside the cache.
            frames[start : start + step] = values.astype(self.dtype)
        return on_host(frames), n_clipped, n_missing

    def _scaled(self, xp: Any, values: Block) -> Block:
        if values.dtype.kind != "f" and self.dtype.kind != "f" and self.scale in (None, 1):
            return values if values.dtype.kind != "b" else values.astype(np.uint8)
        single = values.dtype == np.float32 and np.can_cast(self.dtype, np.float32)
        working = np.float32 if single else np.float64
        scaled = values.astype(working, copy=False) * working(self.scale or 1)
        return scaled if self.dtype.kind == "f" else xp.rint(scaled, out=scaled)

    def _in_range(self, xp: Any, values: Block) -> tuple[Block, int, int]:
        low, high = _shared_range(values.dtype, self.dtype)
        if low <= values.min().item() and values.max().item() <= high:
            return values, 0, 0
        outside = (values < low) | (values > high)
        if self.dtype.kind == "f":
            outside &= xp.isfinite(values)
            return xp.where(outside, xp.clip(values, low, high), values), int(outside.sum()), 0
        missing = values != values
        values = xp.where(missing, values.dtype.type(0), xp.clip(values, low, high))
        return values, int(outside.sum()), int(missing.sum())


def _shared_range(working: np.dtype, stored: np.dtype) -> tuple[Any, Any]:
    """The extremes of `stored`, moved inwards to values that `working` holds exactly."""
    if stored.kind == "f":
        return float(np.finfo(stored).min), float(np.finfo(stored).max)
    low, high = np.iinfo(stored).min, np.iinfo(stored).max
    if working.kind != "f":
        return max(low, np.iinfo(working).min), min(high, np.iinfo(working).max)
    return float(low), float(high) if float(high) == high else float(np.nextafter(float(high), 0))
