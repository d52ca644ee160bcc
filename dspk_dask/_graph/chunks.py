"""Chunk sizes: where they lie, and how they are cut, joined and matched."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da

from dspk_dask._graph.source import BLOCK_BYTES, samples_per_block

Sizes: TypeAlias = tuple[Any, ...]
"""The chunks along one axis. Unknown ones are NaN."""

Chunks: TypeAlias = tuple[Sizes, ...]
Index: TypeAlias = tuple[int, ...]


def edges_of(sizes: Sequence[int]) -> list[int]:
    return list(itertools.accumulate(sizes, initial=0))


def spans_of(sizes: Sequence[int]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(edges_of(sizes)))


def slices_of(sizes: Sequence[int]) -> list[slice]:
    return list(itertools.starmap(slice, spans_of(sizes)))


def indices_of(chunks: Chunks) -> Iterator[Index]:
    """Of every block, in C order."""
    return itertools.product(*(range(len(sizes)) for sizes in chunks))


def are_known(sizes: Sizes) -> bool:
    return not math.isnan(sum(sizes))


def largest(sizes: Sizes) -> int:
    """For budgets, in which an empty or unknown chunk counts as one element."""
    return max(*sizes, 1) if are_known(sizes) else 1


def in_steps(length: int, step: int) -> Sizes:
    return finer((length,), step)


def finer(sizes: Sizes, step: int) -> Sizes:
    """Each chunk cut every `step` elements. Empty ones go, unless there is nothing else."""
    return tuple(min(step, size - at) for size in sizes for at in range(0, size, step)) or (0,)


def coarser(sizes: Sizes, count: int) -> Sizes:
    """Every `count` neighbours joined."""
    if count <= 1 or not are_known(sizes):
        return sizes
    return tuple(sum(sizes[at : at + count]) for at in range(0, len(sizes), count))


def unmatched(subject: str) -> ValueError:
    return ValueError(
        f"{subject} cannot be matched across chunks of unknown size: call compute_chunk_sizes() on "
        "the Dask arrays first"
    )


def rechunked(x: da.Array, wanted: Mapping[int, Sizes]) -> da.Array:
    """`x` with the `wanted` chunks along those axes."""
    changes = {axis % x.ndim: sizes for axis, sizes in wanted.items() if sizes != x.chunks[axis]}
    if not changes:
        return x
    if x.size == 0:  # `rechunk` returns an empty array as it is.
        chunks = tuple(changes.get(axis, sizes) for axis, sizes in enumerate(x.chunks))
        return da.zeros_like(x, chunks=chunks)
    return x.rechunk(changes, method="tasks")  # P2P cannot move device arrays.


def whole_along(x: da.Array, axis: int) -> Chunks:
    """One chunk along `axis`, with another axis cut finer where blocks would grow too large."""
    axis, chunks = axis % x.ndim, list(x.chunks)
    if len(chunks[axis]) == 1:
        return x.chunks
    chunks[axis] = (x.shape[axis],)
    cut = x.ndim - 1 if axis < x.ndim - 1 else 0
    item_bytes = math.prod(max(chunks[k]) for k in range(x.ndim) if k != cut) * x.dtype.itemsize
    if cut != axis and max(chunks[cut]) * item_bytes > 4 * BLOCK_BYTES:  # False if unknown
        step = samples_per_block(item_bytes) if cut else max(BLOCK_BYTES // item_bytes, 1)
        chunks[cut] = finer(chunks[cut], step)
    return tuple(chunks)


def with_whole_axis(x: da.Array, axis: int) -> da.Array:
    chunks = whole_along(x, axis)
    return rechunked(x, {k: sizes for k, sizes in enumerate(chunks) if are_known(sizes)})
