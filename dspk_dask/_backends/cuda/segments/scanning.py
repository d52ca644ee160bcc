"""Running totals that restart at each segment."""

import numpy as np

from dspk_dask._backends.cuda.catalogue.segments import SCAN_TYPES
from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.segments import jobs
from dspk_dask._backends.cuda.segments.reducing import totals_of
from dspk_dask._backends.cuda.transfer import upload
from dspk_dask._backends.frames import Frame
from dspk_dask._backends.operators import Monoid
from dspk_dask._types import Block


def scan_segments(
    block: Block,
    begins: np.ndarray,
    ends: np.ndarray,
    monoid: Monoid,
    seeds: Block,
    exclusive: bool,
    out: Block,
    out_begins: np.ndarray,
) -> None:
    frame, accumulator = Frame.of(out), jobs.accumulator_of(monoid)
    x, target = jobs.readable(frame.view(block), accumulator), frame.view(out)
    offsets, seeds = np.stack([begins, ends, out_begins]), frame.view(seeds).astype(accumulator)
    is_listed = (x.dtype.name, accumulator.name, out.dtype.name) in SCAN_TYPES
    if is_listed and accumulator == monoid.dtype:
        _scan(x, offsets, monoid, seeds, exclusive, target)
        return
    results = cupy.zeros(target.shape, accumulator)
    _scan(x, offsets, monoid, seeds, exclusive, results)
    results = results.astype(monoid.dtype, copy=False)
    if (ends - begins).sum() == out.shape[-1]:
        target[...] = results
    else:
        is_written = _inside(out_begins, out_begins + ends - begins, out.shape[-1])
        cupy.copyto(target, results, where=is_written[:, None])


def _inside(begins: np.ndarray, ends: np.ndarray, length: int) -> Block:
    """Which positions lie in one of the segments: more have begun than ended."""
    positions = cupy.arange(length)
    begun, ended = (
        cupy.searchsorted(upload(np.sort(edges)), positions, side="right")
        for edges in (begins, ends)
    )
    return begun > ended


def _scan(
    x: Block, offsets: np.ndarray, monoid: Monoid, seeds: Block, exclusive: bool, out: Block
) -> None:
    parts = jobs.parts_of(offsets, jobs.longest_job(x))
    if parts is None or len(parts.segments) < offsets.shape[1]:
        types = x.dtype, seeds.dtype, out.dtype
        jobs.launch("scan_segments", types, monoid, x, offsets, seeds, exclusive, out)
    if parts is None:
        return
    # The exclusive scan of the parts' totals seeds the parts.
    totals = totals_of(x, parts.offsets, monoid)
    own_seeds = seeds if parts.segments[0] == 0 else seeds[:, 1:]
    part_seeds = cupy.empty_like(totals)
    _scan(totals, parts.groups[[0, 1, 0]], monoid, own_seeds, True, part_seeds)
    places = parts.offsets[0] + (offsets[2] - offsets[0])[parts.owners]
    _scan(x, np.vstack([parts.offsets, places]), monoid, part_seeds, exclusive, out)
