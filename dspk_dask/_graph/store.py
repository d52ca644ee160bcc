"""The `store` verb: each worker writes its own blocks, and only a tally comes back."""

import uuid
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
from dask.layers import ArraySliceDep

from dspk_dask._graph.arrays import is_lazy, viewed_in_pieces
from dspk_dask._graph.chunks import with_whole_axis
from dspk_dask._graph.computing import now
from dspk_dask._graph.source import samples_per_block
from dspk_dask._types import Array, Block

Write = Callable[[Block, int], tuple[int, ...]]


def store(x: Array, write: Write, *, n_counts: int, label: str) -> list[int]:
    """Call `write(block, start)` now for every block of a `(channel, time)` array of known size.

    Blocks hold all channels and are not empty. A retried task writes its block again, so `write`
    must be repeatable. It returns `n_counts` counts, and the result is their totals.
    """
    step = samples_per_block(x.shape[0] * x.dtype.itemsize, x.shape[1])
    blocks = with_whole_axis(x, 0) if is_lazy(x) else viewed_in_pieces(x, (-1, step))
    tallies = da.map_blocks(
        partial(_write_block, write, n_counts),
        blocks,
        ArraySliceDep(blocks.chunks),
        chunks=((n_counts,), (1,) * blocks.numblocks[1]),
        meta=np.empty((0, 0), np.int64),
        # No scheduler may take this for work that it has already done.
        name=f"dspk-store-{uuid.uuid4().hex}",
    ).sum(axis=1)
    totals = now(tallies, x, label=label)
    return totals.tolist()


def _write_block(write: Write, n_counts: int, block: Block, place: tuple[slice, ...]) -> np.ndarray:
    expected = tuple(part.stop - part.start for part in place)
    if block.shape != expected:
        raise ValueError(f"a block has shape {block.shape}, but the array's chunks say {expected}")
    counts = write(block, place[1].start) if block.size else (0,) * n_counts
    return np.array(counts, np.int64)[:, None]
