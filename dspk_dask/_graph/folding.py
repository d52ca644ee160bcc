"""The `fold` verb: summarize each block, and merge the states in order in a fixed tree."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self, TypeVar

import dask.array as da
import numpy as np

from dspk_dask._graph.arrays import (
    aligned_with,
    in_memory_chunks,
    is_lazy,
    viewed_in_pieces,
    with_whole_axis,
)
from dspk_dask._graph.computing import like_input
from dspk_dask._graph.recipes import merged
from dspk_dask._types import Array, Block, is_cupy

_MERGE_BYTES = 2**26
# Dask takes a merge's inputs in any order, and each one with a halo may keep a block waiting.
_MOST_MERGED = 8


class State(Protocol):
    def merge(self, other: Self) -> Self:
        """The state of these samples followed by the other's. Associative."""


S = TypeVar("S", bound=State)


def fold(
    summarize: Callable[..., S],
    finish: Callable[[S], Block],
    x: Array,
    per_sample: Mapping[str, Array],
    *,
    name: str,
    core_shape: tuple[int, ...],
    meta: Block,
    state_bytes: int,
) -> Array:
    """Reduce `x` along its last axis.

    The last `len(core_shape)` axes of `x` become `core_shape`, and any before them are batches.
    `summarize(block, *vectors)` sees all core axes but the last whole, with the matching parts of
    the `per_sample` vectors. `finish(state)` gives the result's block, which is like `meta`.
    """
    vectors = dict(per_sample)
    given = x
    if not is_lazy(x):
        vectors = {key: v.compute() if is_lazy(v) else v for key, v in vectors.items()}
        piece = in_memory_chunks(x, len(core_shape))
        if is_cupy(x) or x.size == 0 or piece == x.shape:
            return finish(summarize(x, *vectors.values()))
        x = viewed_in_pieces(x, piece)
        vectors = {key: viewed_in_pieces(v, x.chunks[-1:]) for key, v in vectors.items()}

    core = range(x.ndim - len(core_shape), x.ndim)
    for axis in core[:-1]:
        x = with_whole_axis(x, axis)
    axes = tuple(range(x.ndim))
    operands = [x, axes]
    for key, vector in vectors.items():
        operands += [aligned_with(vector, x.chunks[-1], key), axes[-1:]]

    states_meta = np.empty((0,) * x.ndim, object)
    states = da.blockwise(
        summarize,
        axes,
        *operands,
        align_arrays=False,
        adjust_chunks=dict.fromkeys(core, 1),
        token=f"dspk-{name}-block",
        meta=states_meta,
    )
    if x.numblocks[-1] > 1:
        states = da.reduction(
            states,
            _unchanged,
            _merge,
            axis=x.ndim - 1,
            keepdims=True,
            concatenate=False,
            split_every={x.ndim - 1: min(max(_MERGE_BYTES // (state_bytes + 1), 2), _MOST_MERGED)},
            name=f"dspk-{name}",
            dtype=object,
            meta=states_meta,
        )
    result = da.blockwise(
        finish,
        axes,
        states,
        axes,
        align_arrays=False,
        adjust_chunks=dict(zip(core, core_shape, strict=True)),
        token=f"dspk-{name}-finish",
        meta=meta,
    )
    return like_input(result, given)


def _unchanged(state: S, **_: Any) -> S:
    return state


def _merge(states: list[S], **_: Any) -> S:
    return merged(*states)
