"""Arrays as the verbs need them: recognised, and cut into blocks."""

import itertools
import math
from typing import Any

import dask.array as da
import numpy as np

from dspk_dask._graph.source import BLOCK_BYTES, samples_per_block
from dspk_dask._types import Array, is_cupy, require_real

_SMALLEST_PIECE_BYTES = 2**22
_PIECES = 16


def is_lazy(array: Any) -> bool:
    return isinstance(array, da.Array)


def as_array(value: Any, name: str) -> Array:
    """A real-valued NumPy, CuPy or Dask array, or an error that names the argument."""
    block = getattr(value, "_meta", value)
    if isinstance(block, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; pass {name}.filled(...) or use where=")
    if not is_cupy(block) and not (is_lazy(value) and isinstance(block, np.ndarray)):
        if is_lazy(value) or (hasattr(value, "chunks") and hasattr(value, "shape")):
            raise TypeError(
                f"{name} holds a {type(block).__name__}; pass a NumPy or CuPy array or a Dask "
                "array of them (dask.array.from_array wraps an array on disk)"
            )
        value = np.asarray(value)
    require_real(value.dtype, name)
    return value


def known_length(x: Array, axis: int, needed_by: str) -> int:
    if math.isnan(x.shape[axis]):
        raise ValueError(
            f"{needed_by} needs the chunk sizes along axis {axis % x.ndim}, which are unknown: "
            "call compute_chunk_sizes() on the Dask array first"
        )
    return int(x.shape[axis])


def with_whole_axis(x: da.Array, axis: int) -> da.Array:
    """One chunk along `axis`, with another axis cut finer where blocks would grow too large."""
    axis %= x.ndim
    if x.numblocks[axis] == 1:
        return x
    wanted: dict[int, Any] = {axis: -1}
    cut = x.ndim - 1 if axis < x.ndim - 1 else 0
    across = [x.shape[k] if k == axis else max(x.chunks[k]) for k in range(x.ndim) if k != cut]
    item_bytes = math.prod(across) * x.dtype.itemsize
    if cut != axis and max(x.chunks[cut]) * item_bytes > 4 * BLOCK_BYTES:  # False if unknown
        step = samples_per_block(item_bytes) if cut else max(BLOCK_BYTES // item_bytes, 1)
        wanted[cut] = tuple(
            min(step, size - start) for size in x.chunks[cut] for start in range(0, size, step)
        )
    return x.rechunk(wanted, method="tasks")  # P2P cannot move device arrays.


def in_memory_chunks(x: Array, core_ndim: int) -> tuple[int, ...]:
    """A piece shape that gives every core work. It depends on `x` alone, so results repeat."""
    piece_bytes = min(max(x.nbytes // _PIECES, _SMALLEST_PIECE_BYTES), BLOCK_BYTES)
    piece = [max(size, 1) for size in x.shape]
    for axis in [*range(x.ndim - core_ndim), x.ndim - 1]:
        rest_bytes = math.prod(piece) // piece[axis] * x.itemsize
        fewest = 4096 if axis == x.ndim - 1 else 1
        piece[axis] = min(piece[axis], max(piece_bytes // rest_bytes // fewest, 1) * fewest)
    return tuple(piece)


class _Uncopied:
    """Hides an array from `from_array`, which would copy it."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index: Any) -> Array:
        return self.array[index]


def viewed_in_pieces(x: Array, chunks: Any) -> da.Array:
    """An in-memory array as a Dask array of views, for computing at once on threads."""
    meta = x[(slice(0),) * x.ndim]
    return da.from_array(
        _Uncopied(x), chunks, name=False, asarray=False, meta=meta, inline_array=True
    )


def as_lazy(x: Array) -> da.Array:
    """For a chain of verbs that must not hold its intermediates. End it with `like_input`."""
    return x if is_lazy(x) else viewed_in_pieces(x, x.shape)


def time_spans(x: Array) -> list[tuple[int, int]]:
    """The non-empty stretches of a `(channel, time)` array that each make one task's work."""
    n = x.shape[-1]
    if is_lazy(x):
        bounds = [0, *itertools.accumulate(x.chunks[-1])]
    else:
        bounds = [*range(0, n, in_memory_chunks(x, 2)[-1]), n] if n else []
    return [(start, stop) for start, stop in itertools.pairwise(bounds) if stop > start]


def aligned_with(vector: Array, sizes: tuple[int, ...], name: str) -> da.Array:
    """A vector with one value for each sample, in the samples' chunks."""
    if not math.isnan(sum(sizes) + vector.shape[0]):
        if is_lazy(vector):
            return vector.rechunk((sizes,), method="tasks")
        return da.from_array(vector, (sizes,), asarray=False)
    if is_lazy(vector) and vector.numblocks == (len(sizes),):
        return vector
    raise ValueError(
        f"{name} cannot be matched to chunks of unknown size: call compute_chunk_sizes() on the "
        "Dask array first"
    )
