"""A lazy `(channel, time)` array from a function that reads any window of it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task

from dspk_dask._types import Block

# Large enough to hide the cost of a task, and small enough for malloc to recycle the buffer.
BLOCK_BYTES = 24 * 2**20
_SMALLEST_BYTES = 2**22
_FEWEST_SAMPLES = 2**15  # A filter's halo is a small share of this.
_FEWEST_BLOCKS = 16


@dataclass(frozen=True)
class Source:
    """An array-like for Dask, which fuses slices of it so that only the slice is read."""

    read: Callable[[int, int], Block]
    shape: tuple[int, int]
    dtype: np.dtype
    halo: int = 0
    """The samples on each side of a window that reading it costs too."""

    holds_samples: bool = False
    """If so, `read.cut_to(start, stop)` is a reader that holds only what that window needs."""

    ndim = 2

    def cut_to(self, start: int, stop: int) -> "Source":
        read: Any = self.read
        return replace(self, read=read.cut_to(start, stop)) if self.holds_samples else self

    def task(self, start: int, stop: int, key: Any = None) -> Task:
        """Reads one window. A cluster sends it no other samples."""
        return Task(key, self.cut_to(start, stop).read, start, stop)

    def __getitem__(self, index: tuple[Any, ...]) -> Block:
        at = [position for position, part in enumerate(index) if part is not None][1]
        samples = index[at]
        if isinstance(samples, slice):
            start, stop, step = samples.indices(self.shape[1])
            stop, within = max(start, stop), slice(None, None, step)
        else:
            start, stop = int(np.min(samples)), int(np.max(samples)) + 1
            within = np.subtract(samples, start).tolist()
        return self.read(start, stop)[(*index[:at], within, *index[at + 1 :])]


def samples_per_block(bytes_per_sample: int, n_samples: int | None = None) -> int:
    """The default block length. It depends on nothing but the data, so float results repeat."""
    samples = BLOCK_BYTES // max(bytes_per_sample, 1)
    if n_samples is not None:  # A short recording is cut finer, so that every core has work.
        shortest = max(_SMALLEST_BYTES // max(bytes_per_sample, 1), _FEWEST_SAMPLES)
        samples = min(samples, max(n_samples // _FEWEST_BLOCKS + 4095, shortest))
    return max(samples // 4096, 1) * 4096


def from_source(
    read: Callable[[int, int], Block],
    *,
    shape: tuple[int, int],
    chunks: int | tuple[int, ...],
    meta: Block,
    name: str,
    token: str,
    halo: int = 0,
    holds_samples: bool = False,
    fuse_slices: bool = True,
) -> da.Array:
    """One task for each block, which calls `read(start, stop)` for all channels.

    `read` must accept any window inside the array, return blocks like `meta`, and pickle small
    unless it `holds_samples`. `token` must change whenever the values would. Without
    `fuse_slices`, a slice is cut from whole blocks, and so has their bits even if the values depend
    on the window.
    """
    source, name = Source(read, shape, meta.dtype, halo, holds_samples), f"dspk-{name}-{token}"
    if holds_samples:
        both = da.core.normalize_chunks(((shape[0],), chunks), shape)
        graph = HighLevelGraph({name: _HeldLayer(name, source, both[1])}, {name: set()})
        return da.Array(graph, name, both, meta=meta)
    return da.from_array(
        source,
        chunks=((shape[0],), chunks),
        name=name,
        asarray=False,
        meta=meta,
        inline_array=True,
        getitem=None if fuse_slices else _whole_block,
    )


def _whole_block(source: Source, index: tuple[slice, slice], *_: Any, **__: Any) -> Block:
    return source[index]


class _HeldLayer(MaterializedLayer):
    """A blockwise layer would give every task all the samples."""

    made_from: tuple[Source, tuple[int, ...]] | None = None

    def __init__(self, name: str, source: Source, sizes: tuple[int, ...]) -> None:
        spans = enumerate(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        super().__init__({(name, 0, k): source.task(*span, (name, 0, k)) for k, span in spans})
        self.made_from = source, sizes

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "made_from"}


def made_from(layer: Any) -> tuple[Source, tuple[int, ...]] | None:
    """The source and the chunks along time of a graph's layer, if `from_source` made it."""
    for argument, _ in getattr(layer, "indices", ()):
        if isinstance(argument, Source):
            (places,) = layer.io_deps.values()
            return argument, places.chunks[1]
    return getattr(layer, "made_from", None)
