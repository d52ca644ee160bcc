"""One total for each segment or label."""

import numpy as np

from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.segments import jobs
from dspk_dask._backends.cuda.transfer import download, upload
from dspk_dask._backends.frames import Frame
from dspk_dask._backends.operators import Monoid
from dspk_dask._types import Block


def reduce_segments(
    block: Block,
    begins: np.ndarray,
    ends: np.ndarray,
    monoid: Monoid,
    centres: Block | None = None,
    positions: Block | None = None,
) -> Block:
    frame = Frame.of(block)
    x = jobs.readable(frame.view(block), jobs.accumulator_of(monoid))
    about = None if centres is None else frame.view(centres)
    totals = totals_of(x, np.stack([begins, ends]), monoid, about, positions)
    return frame.restore(totals.astype(monoid.dtype, copy=False))


def reduce_labels(
    block: Block, labels: Block, n_labels: int, monoid: Monoid, centres: Block | None = None
) -> tuple[Block, Block]:
    """A stable sort makes each label a segment, which needs no atomic sums."""
    positions = cupy.argsort(labels)
    edges = cupy.searchsorted(labels[positions], cupy.arange(n_labels + 1))
    offsets = download(edges)
    totals = reduce_segments(block, offsets[:-1], offsets[1:], monoid, centres, positions)
    return totals, edges[1:] - edges[:-1]


def totals_of(
    x: Block,
    offsets: np.ndarray,
    monoid: Monoid,
    centres: Block | None = None,
    positions: Block | None = None,
) -> Block:
    """For a framed and readable `x`, in the kernels' accumulator type."""
    accumulator = jobs.accumulator_of(monoid)
    totals = cupy.empty((x.shape[0], offsets.shape[1], x.shape[2]), accumulator)
    parts = jobs.parts_of(offsets, jobs.longest_job(x))
    if parts is None or len(parts.segments) < offsets.shape[1]:
        optional = (
            cupy.empty(0, np.int64) if positions is None else positions,
            totals[:, :0] if centres is None else centres,
        )
        jobs.launch(
            "reduce_segments", (x.dtype, accumulator), monoid, x, offsets, *optional, totals
        )
    if parts is not None:
        about = None if centres is None else centres.take(upload(parts.owners), axis=1)
        partial = totals_of(x, parts.offsets, monoid, about, positions)
        totals[:, upload(parts.segments)] = totals_of(partial, parts.groups, monoid)
    return totals
