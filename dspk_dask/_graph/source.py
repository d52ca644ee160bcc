"""A lazy `(channel, time)` array from a function that reads any window of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from dspk_dask._types import Block

# Large enough to hide the cost of a task, and small enough for malloc to recycle the buffer.
BLOCK_BYTES = 24 * 2**20
_SMALLEST_BYTES = 2**22
_FEWEST_SAMPLES = 2**15  # A filter's halo is a small share of this.
_FEWEST_BLOCKS = 16


@dataclass(frozen=True)
class Source:
    """An array-like for Dask, which fuses slices of it so that only the slice is read."""

    read: Callable[[int, int], Block]
    shape: tuple[int, int]
    dtype: np.dtype
    halo: int = 0
    """The samples on each side of a window that reading it costs too."""

    ndim = 2

    def __getitem__(self, index: tuple[Any, ...]) -> Block:
        at = [position for position, part in enumerate(index) if part is not None][1]
        samples = index[at]
        if isinstance(samples, slice):
            start, stop, step = samples.indices(self.shape[1])
            stop, within = max(start, stop), slice(None, None, step)
        else:
            start, stop = int(np.min(samples)), int(np.max(samples)) + 1
            within = np.subtract(samples, start).tolist()
        return self.read(start, stop)[(*index[:at], within, *index[at + 1 :])]


def samples_per_block(bytes_per_sample: int, n_samples: int | None = None) -> int:
    """The default block length. It depends on nothing but the data, so float results repeat."""
    samples = BLOCK_BYTES // max(bytes_per_sample, 1)
    if n_samples is not None:  # A short recording is cut finer, so that every core has work.
        shortest = max(_SMALLEST_BYTES // max(bytes_per_sample, 1), _FEWEST_SAMPLES)
        samples = min(samples, max(n_samples // _FEWEST_BLOCKS + 4095, shortest))
    return max(samples // 4096, 1) * 4096


def from_source(
    read: Callable[[int, int], Block],
    *,
    shape: tuple[int, int],
    chunks: int | tuple[int, ...],
    meta: Block,
    name: str,
    token: str,
    halo: int = 0,
    fuse_slices: bool = True,
) -> da.Array:
    """One task for each block, which calls `read(start, stop)` for all channels.

    `read` must pickle small, accept any window inside the array, and return blocks like `meta`.
    `token` must change whenever the values would. Without `fuse_slices`, a slice is cut from whole
    blocks, and so has their bits even if the values depend on the window.
    """
    return da.from_array(
        Source(read, shape, meta.dtype, halo),
        chunks=((shape[0],), chunks),
        name=f"dspk-{name}-{token}",
        asarray=False,
        meta=meta,
        inline_array=True,
        getitem=None if fuse_slices else _whole_block,
    )


def _whole_block(source: Source, index: tuple[slice, slice], *_: Any, **__: Any) -> Block:
    return source[index]
