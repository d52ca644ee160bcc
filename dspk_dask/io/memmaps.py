"""A memory-mapped array, read from its file so that tasks carry a path and not the samples."""

import mmap
from pathlib import Path

import numpy as np

from dspk_dask.io.files import PinnedFile
from dspk_dask.io.flat import FlatSamples


def mapping_of(array: np.ndarray) -> np.memmap | None:
    """The memmap that an array is a view of. Only that one's `offset` can be trusted."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


def mapped_files(array: np.ndarray) -> list[Path]:
    mapping = mapping_of(array)
    return [Path(mapping.filename)] if mapping is not None and mapping.filename else []


def in_file(array: np.ndarray) -> tuple[FlatSamples, np.ndarray, int] | None:
    """The stored samples, their rows and the step in time that make up a `(channel, time)` view.

    It is None where the file is not the truth (a copy-on-write map, a deleted file), and for
    strides that no table of whole frames or rows has.
    """
    mapping = mapping_of(array)
    if mapping is None or mapping.mode == "c" or not mapping.filename or not array.size:
        return None
    path = Path(mapping.filename)
    if not path.is_file():
        return None
    if mapping.mode != "r":
        mapping.flush()
    file, size = PinnedFile.at(path), array.itemsize
    if any(stride % size or not stride for stride in array.strides):
        return None

    flips = tuple(slice(None, None, 1 if stride > 0 else -1) for stride in array.strides)
    forward = array[flips]
    start = forward.ctypes.data - mapping.ctypes.data
    (n_channels, n_samples), (across, along) = forward.shape, np.abs(array.strides) // size
    width = (n_channels - 1) * across + 1
    if width <= along:
        # A frame of the map may hold more than the view's channels; a strided view skips frames.
        frame = max(mapping.strides) // size if mapping.ndim == 2 else along
        frame = frame if width <= frame and along % frame == 0 else along
        first_row = start // size % frame
        first_row = first_row if first_row + width <= frame else 0
        step, rows = along // frame, first_row + across * np.arange(n_channels)
        shape = (int(frame), int((n_samples - 1) * step + 1))
        offset = mapping.offset + start - first_row * size
        if offset + shape[0] * shape[1] * size > file.size:
            return None
        samples = FlatSamples(file, shape, array.dtype, int(offset))
    else:
        step, rows = along, np.arange(n_channels)
        shape = (n_channels, int((n_samples - 1) * step + 1))
        offset = mapping.offset + start
        samples = FlatSamples(file, shape, array.dtype, offset, "planar", int(across * size))
    return samples, rows[flips[0]], int(step) * flips[1].step
