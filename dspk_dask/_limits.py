"""Sizes that are refused before anything is allocated."""

import math
from functools import cache

import numpy as np
import psutil

MAX_CHANNELS = 16_384
MAX_HEADER_BYTES = 16 * 2**20
MAX_HEADER_DEPTH = 32


def require_few_channels(shape: tuple[int, ...]) -> None:
    """Refuse a channel × channel matrix for a `(..., channel, time)` shape that is too wide."""
    if shape[-2] > MAX_CHANNELS:
        raise ValueError(
            f"x has shape {shape}, which means {shape[-2]:,} channels; the limit is "
            f"{MAX_CHANNELS:,}. Signals are (channel, time), so x is probably transposed: pass x.T"
        )


def require_fits_memory(shape: tuple[int, ...], dtype: np.dtype) -> None:
    needed, total = math.prod(shape) * dtype.itemsize, host_memory_bytes()
    if needed > total:
        raise MemoryError(
            f"the result has shape {shape} and needs {needed / 1e9:,.1f} GB, but this machine has "
            f"{total / 1e9:,.1f} GB. Pass a chunked Dask array, and the result stays lazy"
        )


@cache
def host_memory_bytes() -> int:
    return psutil.virtual_memory().total
