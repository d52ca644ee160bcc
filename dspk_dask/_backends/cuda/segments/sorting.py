"""A thread, a warp, a block or CuPy sorts each segment, by its length."""

import numpy as np

from dspk_dask._backends.cuda.catalogue import segments as sizes
from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.launch import blocks_for
from dspk_dask._backends.cuda.segments.jobs import kernel
from dspk_dask._backends.cuda.transfer import upload
from dspk_dask._backends.cuda.tuning import THREADS, WARP
from dspk_dask._types import Block


def sort_segments(values: Block, begins: np.ndarray, ends: np.ndarray) -> None:
    words, top = values.view(f"u{values.itemsize}"), 1 << (8 * values.itemsize - 1)
    sign, magnitude = {"u": (0, 0), "i": (top, 0), "f": (top, top - 1)}[values.dtype.kind]
    offsets, lengths, shorter = np.stack([begins, ends]), ends - begins, 1
    for team in (1, WARP, THREADS):
        longest = sizes.TINY if team == 1 else team * sizes.SORTED_PER_THREAD
        own = offsets[:, (shorter < lengths) & (lengths <= longest)]
        if own.size:
            chosen = ("sort_tiny", words.dtype) if team == 1 else ("sort_shared", words.dtype, team)
            grid = (blocks_for(own.shape[1], THREADS // team),)
            kernel(*chosen).launch(grid, (THREADS,), words, upload(own), sign, magnitude)
        shorter = longest
    _sort_long(values, *offsets[:, lengths > shorter])


def _sort_long(values: Block, begins: np.ndarray, ends: np.ndarray) -> None:
    if len(begins) <= sizes.MOST_SORT_CALLS:
        for begin, end in zip(begins.tolist(), ends.tolist(), strict=True):
            values[begin:end].sort()
        return
    stops = np.cumsum(ends - begins)
    positions = cupy.arange(int(stops[-1]))
    owners = cupy.searchsorted(upload(stops), positions, side="right")
    positions += upload(ends - stops)[owners]
    order = cupy.argsort(values[positions])
    order = order[cupy.argsort(owners[order])]  # CuPy's sorts are stable.
    values[positions] = values[positions[order]]
