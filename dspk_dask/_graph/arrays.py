"""Arrays as the verbs need them: recognised, and put into graphs."""

import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from dspk_dask._graph.chunks import (
    Chunks,
    Index,
    Sizes,
    indices_of,
    rechunked,
    slices_of,
    unmatched,
)
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._graph.tasks import Tasks, add_shared, array_of
from dspk_dask._types import Array, Block, is_cupy, require_real


def is_lazy(array: Any) -> bool:
    return isinstance(array, da.Array)


def as_array(value: Any, name: str) -> Array:
    """A real-valued NumPy, CuPy or Dask array, or an error that names the argument."""
    block = getattr(value, "_meta", value)
    if isinstance(block, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array; pass {name}.filled(...), or leave the masked values out"
        )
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


def storable(x: Block) -> np.ndarray:
    """On the host, as a scheduler may have no GPU, and safe from the caller's later writes.

    A mapped file is not copied.
    """
    if is_cupy(x):
        return x.get()
    owner = x
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return x.copy(order="K") if x.flags.writeable and owner.flags.owndata else x


def block_views(array: Block, chunks: Chunks, axes: Sequence[int]) -> Callable[[Index], Block]:
    cuts = {axis: slices_of(chunks[axis]) for axis in axes}

    def view(index: Index) -> Block:
        return array[
            tuple(cuts[k][index[k]] if k in cuts else slice(None) for k in range(array.ndim))
        ]

    return view


def stored(x: Block, chunks: Chunks) -> da.Array:
    """An in-memory array as NumPy blocks in a graph, which may be computed later and elsewhere."""
    x, tasks = storable(x), Tasks()
    # Dask hashes memory without its strides, so it takes a square for its transpose.
    token = tokenize(x, x.strides, chunks) if x.nbytes <= BLOCK_BYTES else uuid.uuid4().hex
    name, view = f"dspk-operand-{token}", block_views(x, chunks, range(x.ndim))
    for index in indices_of(chunks):
        add_shared(tasks, (name, *index), view(index))
    return array_of(tasks, name, chunks, x[(slice(0),) * x.ndim])


def aligned_with(vector: Array, sizes: Sizes, name: str) -> da.Array:
    """A vector with one value for each position along an axis, in that axis's chunks."""
    if not math.isnan(sum(sizes) + vector.shape[0]):
        return rechunked(vector, {0: sizes}) if is_lazy(vector) else stored(vector, (sizes,))
    if is_lazy(vector) and vector.numblocks == (len(sizes),):
        return vector
    raise unmatched(name)
