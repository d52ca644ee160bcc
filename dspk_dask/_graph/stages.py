"""The `map_stage` verb: a signal from a signal, where each sample needs only those near it.

Stages on a `Source` become one `Source` again, so a whole chain is one task for each block, which
reads its halo from the file.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy, known_length
from dspk_dask._graph.chunks import coarser, largest, rechunked, spans_of, with_whole_axis
from dspk_dask._graph.mapping import map_blocks
from dspk_dask._graph.pieces import pieces_of
from dspk_dask._graph.source import Source, from_source
from dspk_dask._graph.threads import on_threads
from dspk_dask._graph.tracing import source_of
from dspk_dask._graph.windows import Window, WindowGraph
from dspk_dask._limits import require_fits_memory
from dspk_dask._types import Array, Block, is_cupy


class Place(NamedTuple):
    """Where a window and its output lie in the whole signal."""

    window_start: int
    start: int
    channels: slice = slice(None)

    @property
    def lead(self) -> int:
        """The window's samples before the output's first."""
        return self.start - self.window_start


class Stage(ABC):
    """Subclasses are frozen dataclasses that pickle small."""

    name: ClassVar[str]
    mixes_channels: ClassVar[bool] = False

    @property
    def halo(self) -> int:
        """The samples needed on each side. With none, `fill` must allow `out` to be `window`."""
        return 0

    def reach(self, start: int, stop: int) -> tuple[int, int]:
        """The input that output `start:stop` needs. It is then cut to the signal."""
        return start - self.halo, stop + self.halo

    @abstractmethod
    def fill(self, out: Block, window: Block, place: Place) -> None:
        """Compute a non-empty `(channel, time)` block, whose channels are adjacent in memory."""


def map_stage(
    stage: Stage,
    x: Array,
    dtype: np.dtype,
    *,
    n_channels: int | None = None,
    chunks: tuple[int, ...] | None = None,
) -> Array:
    """Apply a stage to a `(..., channel, time)` array, whose chunks are kept.

    A stage with a time axis of its own gives `chunks`, and is asked for exactly those blocks.
    """
    n_channels = known_length(x, -2, stage.name) if n_channels is None else n_channels
    if not is_lazy(x):
        return _in_memory(stage, x, dtype, n_channels, chunks)
    is_pointwise = stage.halo == 0 and chunks is None
    if stage.mixes_channels or (is_pointwise and math.isnan(x.size)):
        x = with_whole_axis(x, -2)
    step = _Step(stage, dtype, n_channels if stage.mixes_channels else None)
    meta = np.empty_like(x._meta, dtype, shape=(0,) * x.ndim)
    source = source_of(x)
    if source is None and is_pointwise and x.numblocks[-2] == 1:
        return map_blocks(_pointwise, x, step, name=stage.name, meta=meta, lengths={-2: n_channels})
    known_length(x, -1, stage.name)
    token = tokenize(step, x, chunks)
    if chunks is not None:
        return _from_windows(step, x, chunks, meta, token)
    halo = stage.halo + (source.halo if source else 0)
    # Chunks shorter than the halo are computed together, which bounds the repeated work.
    sizes = coarser(x.chunks[-1], -(-halo // largest(x.chunks[-1])))
    if source is None:
        result = _from_windows(step, x, sizes, meta, token)
    else:
        read, shape = _Chain(source, step), (n_channels, x.shape[-1])
        result = from_source(
            read,
            shape=shape,
            chunks=sizes,
            meta=meta,
            name=stage.name,
            token=token,
            halo=halo,
            holds_samples=source.holds_samples,
            fuse_slices=False,
        )
    return rechunked(result, {-1: x.chunks[-1]})


@dataclass(frozen=True)
class _Step:
    stage: Stage
    dtype: np.dtype
    n_channels: int | None

    def window_for(self, start: int, stop: int, length: int, channels: slice) -> Window:
        low, high = self.stage.reach(start, stop) if stop > start else (start, stop)
        low = min(max(low, 0), length)
        return Window(low, min(high, length), (Place(low, start, channels), stop - start))

    def __call__(self, window: Block, job: tuple[Place, int], *, owned: bool = False) -> Block:
        place, n_samples = job
        n_channels = window.shape[-2] if self.n_channels is None else self.n_channels
        shape = (*window.shape[:-2], n_channels, n_samples)
        fits = (
            owned and self.stage.halo == 0 and (window.shape, window.dtype) == (shape, self.dtype)
        )
        out = window if fits else _interleaved(window, shape, self.dtype)
        for item in np.ndindex(shape[:-2]) if out.size else ():
            self.stage.fill(out[item], window[item], place)
        return out


@dataclass(frozen=True)
class _Chain:
    """Reads a window of a stage's output."""

    source: Source
    step: _Step

    def __call__(self, start: int, stop: int) -> Block:
        window = self.step.window_for(start, stop, self.source.shape[1], slice(None))
        samples = self.source.read(window.start, window.stop)
        return self.step(samples, window.argument, owned=isinstance(self.source.read, _Chain))

    def cut_to(self, start: int, stop: int) -> "_Chain":
        window = self.step.window_for(start, stop, self.source.shape[1], slice(None))
        return _Chain(self.source.cut_to(window.start, window.stop), self.step)


def _interleaved(like: Block, shape: tuple[int, ...], dtype: np.dtype) -> Block:
    swapped = (*shape[:-2], shape[-1], shape[-2])
    return np.empty_like(like, dtype, order="C", shape=swapped).swapaxes(-1, -2)


def _pointwise(block: Block, step: Callable[..., Block]) -> Block:
    return step(block, (Place(0, 0), block.shape[-1]))


def _from_windows(
    step: _Step, x: da.Array, sizes: tuple[int, ...], meta: Block, token: str
) -> da.Array:
    graph = WindowGraph(x, f"dspk-{step.stage.name}-{token}")
    channels, spans = spans_of(x.chunks[-2]), spans_of(sizes)
    for leading in np.ndindex(x.numblocks[:-1]):
        for i, span in enumerate(spans):
            window = step.window_for(*span, x.shape[-1], slice(*channels[leading[-1]]))
            graph.add((*leading, i), step, leading, window)
    across = x.chunks[-2] if step.n_channels is None else (step.n_channels,)
    return graph.array((*x.chunks[:-2], across, sizes), meta)


def _in_memory(
    stage: Stage, x: Block, dtype: np.dtype, n_channels: int, chunks: tuple[int, ...] | None
) -> Block:
    n = x.shape[-1]
    if chunks is None:
        signal = x[(0,) * (x.ndim - 2)] if x.size else x
        chunks = pieces_of(signal, 8 * stage.halo * x.shape[-2] * x.itemsize, whole=0)[-1]
    shape = (*x.shape[:-2], n_channels, sum(chunks))
    require_fits_memory(shape, dtype)
    out, step = _interleaved(x, shape, dtype), _Step(stage, dtype, n_channels)

    def fill(job: tuple[Any, tuple[int, int]]) -> None:
        item, (start, stop) = job
        low, high, (place, _) = step.window_for(start, stop, n, slice(None))
        stage.fill(out[item][:, start:stop], x[item][:, low:high], place)

    jobs = list(itertools.product(np.ndindex(shape[:-2]), spans_of(chunks))) if out.size else []
    if is_cupy(x):  # The current device and stream belong to this thread.
        for job in jobs:
            fill(job)
    else:
        on_threads(fill, jobs)
    return out
