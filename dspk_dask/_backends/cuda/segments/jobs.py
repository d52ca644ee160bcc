"""Launching a kernel of `jobs.cuh`, and cutting the segments that are too long for it."""

from typing import Any, NamedTuple

import numpy as np

from dspk_dask._backends.cuda.catalogue import segments as sizes
from dspk_dask._backends.cuda.launch import blocks_for, kernels_of
from dspk_dask._backends.cuda.transfer import upload
from dspk_dask._backends.cuda.tuning import THREADS, WARP
from dspk_dask._backends.operators import BUILTINS, Monoid, Operator
from dspk_dask._types import Block

kernel = kernels_of("segments")


def accumulator_of(monoid: Monoid) -> np.dtype:
    """Narrow integers wrap alike if they are widened first and cut back afterwards."""
    is_narrow = monoid.dtype.kind != "f" and monoid.dtype.itemsize < 8
    return np.dtype(np.int64) if is_narrow else monoid.dtype


def readable(block: Block, accumulator: np.dtype) -> Block:
    is_listed = (block.dtype.name, accumulator.name) in sizes.REDUCTION_TYPES
    is_half = block.dtype == np.float16
    return block if is_listed else block.astype(np.float32 if is_half else accumulator)


def longest_job(x: Block) -> int:
    return sizes.THREAD_PART if x.shape[2] >= sizes.WIDE else sizes.WARP_PART


def launch(
    name: str, types: tuple[Any, ...], monoid: Monoid, x: Block, offsets: np.ndarray, *rest: Any
) -> None:
    """`offsets` has a row of begins, a row of ends, and any more that the kernel takes."""
    operator, longest = monoid.operator, longest_job(x)
    if isinstance(operator, Operator):
        generated = f"CUSTOM_OPERATOR({monoid.dtype}, {operator.cuda})"
        compiled, code = kernel(name, *types, "Custom", generated=generated), 0
    else:
        compiled, code = kernel(name, *types, "Builtin"), list(BUILTINS).index(operator)
    tiny, per_warp = longest, WARP
    if x.shape[2] < sizes.WIDE:
        # So many jobs that a warp has about one part's worth of work.
        mean_length = np.minimum(offsets[1] - offsets[0], longest).mean()
        tiny, per_warp = sizes.TINY, int(np.clip(longest // max(mean_length, 1), 1, WARP))
    n_jobs = x.shape[0] * offsets.shape[1] * x.shape[2]
    grid = (blocks_for(n_jobs, per_warp * (THREADS // WARP)),)
    identity = monoid.identity.astype(accumulator_of(monoid))
    compiled.launch(
        grid, (THREADS,), x, upload(offsets), per_warp, tiny, longest, code, identity, *rest
    )


class Parts(NamedTuple):
    """The segments that are longer than a job, cut into jobs."""

    segments: np.ndarray
    owners: np.ndarray
    """Each part's segment."""
    offsets: np.ndarray
    """The parts' begins and ends."""
    groups: np.ndarray
    """The begins and ends of each segment's parts, among the parts."""


def parts_of(offsets: np.ndarray, longest: int) -> Parts | None:
    lengths = offsets[1] - offsets[0]
    segments = np.flatnonzero(lengths > longest)
    if len(segments) == 0:
        return None
    counts = -(-lengths[segments] // longest)
    stops, owners = np.cumsum(counts), np.repeat(segments, counts)
    begins = offsets[0, owners] + longest * (
        np.arange(stops[-1]) - np.repeat(stops - counts, counts)
    )
    ends = np.minimum(begins + longest, offsets[1, owners])
    return Parts(segments, owners, np.stack([begins, ends]), np.stack([stops - counts, stops]))
