"""Every so many samples of an array, without reading the blocks between."""

from functools import partial

import numpy as np

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.source import from_source
from dspk_dask._types import Array


def periodic_samples(x: Array, length: int, period: int) -> tuple[Array, Array | None]:
    """The blocks of `x` that hold the first `length` samples of a period, and a mask of those."""
    n = x.shape[-1]
    if length >= min(period, n):
        return x, None
    read = partial(_mask, length, period)
    if not is_lazy(x):
        return x, read(0, n)[0]
    sizes = np.array(x.chunks[-1])
    phases = (np.cumsum(sizes) - sizes) % period
    needed = np.flatnonzero((sizes > 0) & ((phases < length) | (phases + sizes > period)))
    mask = from_source(
        read,
        shape=(1, n),
        chunks=x.chunks[-1],
        meta=np.empty((0, 0), bool),
        name="batches",
        token=f"{length}-{period}-{x.name}",
    )
    return x.blocks[(*[slice(None)] * (x.ndim - 1), needed)], mask.blocks[:, needed][0]


def _mask(length: int, period: int, start: int, stop: int) -> np.ndarray:
    size = stop - start
    one_period = np.arange(start, start + min(period, size)) % period < length
    return np.tile(one_period, size // period + 1)[None, :size]
