"""Uncompressed chunks of whole frames, in which any window is a few byte ranges.

So blocks need not line up with chunks, and a halo does not cost its neighbours' whole chunks.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Layout
from dspk_dask.io.files import PinnedFile, read_exactly, reading


@dataclass(frozen=True)
class ChunkFiles:
    folder: Path
    length: int
    """Frames in each file. Zarr pads the last one."""

    def pieces(self, frames: np.ndarray, start: int) -> Iterator[tuple[Path, int, np.ndarray]]:
        """The file and byte offset of each part of a `(time, channel)` window."""
        while len(frames):
            number, within = divmod(start, self.length)
            part, frames = frames[: self.length - within], frames[self.length - within :]
            yield self.folder / str(number), within * part[0].nbytes, part
            start += len(part)

    def write(self, frames: np.ndarray, start: int) -> None:
        for path, offset, part in self.pieces(frames, start):
            # Two tasks may share a file, so it is created without being emptied.
            with open(path, "r+b", opener=_creating) as handle:
                handle.seek(offset)
                handle.write(part.data)


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


@dataclass(frozen=True)
class ChunkedSamples:
    metadata: PinnedFile
    chunks: ChunkFiles
    shape: tuple[int, int]
    dtype: np.dtype
    layout: Layout = "interleaved"

    def read_into(self, out: np.ndarray, start: int) -> None:
        expected = self.chunks.length * self.shape[0] * self.dtype.itemsize
        with self.metadata.opened():
            for path, offset, part in self.chunks.pieces(out.T, start):
                with reading(path), FileIO(path) as handle:
                    if (size := os.fstat(handle.fileno()).st_size) != expected:
                        raise RecordingError(
                            f"the chunk {path} has {size:,} bytes, not {expected:,}"
                        )
                    read_exactly(handle, offset, part)
