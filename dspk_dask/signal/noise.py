"""A robust level and spread for each channel, from windows spread over the signal."""

import numpy as np

from dspk_dask import _graph
from dspk_dask._backends import backend_of, empty_like_blocks
from dspk_dask._backends.signal import primitives_for
from dspk_dask._types import Array, Block, signal_dtype

WINDOWS = 16
WINDOW_SAMPLES = 4096
_TASKS = 4
_NORMAL_MAD = 0.6745


def level_and_noise(x: Array) -> Array:
    """A lazy `(channel, 2)` array of the median and the median absolute deviation / 0.6745.

    `x` is `(channel, time)`. All of a short signal is used.
    """
    n_channels, n_samples = x.shape[0], _graph.known_length(x, -1, "the noise level")
    if n_samples == 0:
        raise ValueError("x has no samples")
    if n_samples <= WINDOWS * WINDOW_SAMPLES:
        windows = [_graph.Window(0, n_samples)]
    else:
        starts = (k * (n_samples - WINDOW_SAMPLES) // (WINDOWS - 1) for k in range(WINDOWS))
        windows = [_graph.Window(start, start + WINDOW_SAMPLES) for start in starts]
    sampled = _graph.map_windows(
        _planar,
        _graph.as_lazy(x),
        windows,
        name="sample",
        meta=empty_like_blocks(x, _exact_float(x.dtype), 2),
        chunks=((n_channels,), tuple(stop - start for start, stop, _ in windows)),
    )
    return _graph.map_blocks(
        _of_rows,
        sampled.rechunk((max(-(-n_channels // _TASKS), 16), -1), method="tasks"),
        name="noise",
        meta=empty_like_blocks(x, np.float64, 2),
        lengths={1: 2},
    )


def _exact_float(dtype: np.dtype) -> np.dtype:
    return (
        np.dtype(np.float64) if dtype.kind in "iu" and dtype.itemsize > 2 else signal_dtype(dtype)
    )


def _planar(window: Block, _: None) -> Block:
    return window.astype(_exact_float(window.dtype), order="C")


def _of_rows(rows: Block) -> Block:
    medians = primitives_for(rows).medians
    with np.errstate(invalid="ignore"):
        level = medians(rows)
        noise = medians(abs(rows - level[:, None].astype(rows.dtype))) / _NORMAL_MAD
    return backend_of(rows).xp.stack([level, noise], axis=1)
