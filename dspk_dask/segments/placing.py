"""`out` and `out_begins`: a scan's results, written into the caller's array."""

from typing import Any

import numpy as np

from dspk_dask import _graph
from dspk_dask._backends.frames import Frame
from dspk_dask._backends.placement import require_one_device
from dspk_dask._labels import unlabelled
from dspk_dask._labels.axes import Along, unwrap_along
from dspk_dask._types import Array, Block, is_cupy
from dspk_dask.segments.offsets import Segments, host_offsets


def checked_out(out: Any, x: Array, along: Along, dtype: np.dtype, *, same_length: bool) -> Block:
    """`out` with the working axis last."""
    if _graph.is_lazy(x) or _graph.is_lazy(unlabelled(out)):
        raise TypeError("out and out_begins need arrays in memory: leave them out for Dask arrays")
    block = unlabelled(out)
    if not isinstance(block, np.ndarray) and not is_cupy(block):
        raise TypeError(f"out must be an array to write into, not {type(out).__name__}")
    require_one_device(values=x, out=block)
    if block is not out and along.labels.dims and out.dims != along.labels.dims:
        raise ValueError(f"out has dimensions {out.dims}, but values has {along.labels.dims}")
    target = unwrap_along(block, along.axis, None, "out")[0] if block.ndim == x.ndim else None
    compared = slice(None if same_length else -1)
    if target is None or target.shape[compared] != x.shape[compared]:
        raise ValueError(
            f"out has shape {block.shape}, but values has {along.shape}; only with out_begins may "
            "they differ, and only along the working axis"
        )
    if not is_cupy(block) and not block.flags.writeable:
        raise ValueError("out is read-only")
    if not np.can_cast(dtype, block.dtype) and not dtype.kind == block.dtype.kind == "f":
        raise TypeError(
            f"out is {block.dtype}, which may not hold the {dtype} results: pass "
            f"dtype='{block.dtype}' to accumulate in that type"
        )
    return target


def checked_places(out_begins: Any, segments: Segments, length: int) -> np.ndarray:
    places = host_offsets(out_begins, "out_begins")
    if len(places) != len(segments.begins):
        raise ValueError(
            f"out_begins has {len(places)} offsets, but there are {len(segments.begins)} segments"
        )
    lengths = segments.ends - segments.begins
    if (outside := (places < 0) | (places > length - lengths)).any():
        at = int(np.argmax(outside))
        raise ValueError(
            f"out_begins[{at}] is {places[at]}, which is out of range for a segment of "
            f"{lengths[at]} elements in an out of length {length}"
        )
    Segments(places, places + lengths).disjoint_order("the places that out_begins gives")
    return places


def is_dense_like(out: Block, x: Block) -> bool:
    """Whether `out` has the layout of a new array like `x`, so that kernels can write into it."""
    order = Frame.of(x).order
    return bool(out.transpose(order).flags.c_contiguous) and getattr(out.flags, "aligned", True)
