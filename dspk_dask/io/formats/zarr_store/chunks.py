"""Uncompressed chunks of whole frames, in which any window is a few byte ranges.

So blocks need not line up with chunks, and a halo does not cost its neighbours' whole chunks.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Layout
from dspk_dask.io.files import read_exactly, reading, unchanged
from dspk_dask.io.formats.zarr_store.metadata import PinnedArray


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

    def read(self, frames: np.ndarray, start: int) -> list[Path]:
        """Fill the frames, and return the files that they came from."""
        paths, expected = [], self.length * frames[0].nbytes
        for path, offset, part in self.pieces(frames, start):
            with reading(path), FileIO(path) as handle:
                if (size := os.fstat(handle.fileno()).st_size) != expected:
                    raise RecordingError(f"the chunk {path} has {size:,} bytes, not {expected:,}")
                read_exactly(handle, offset, part)
            paths.append(path)
        return paths

    def write(self, frames: np.ndarray, start: int) -> None:
        for path, offset, part in self.pieces(frames, start):
            # Two tasks may share a file, so it is created without being emptied.
            with open(path, "r+b", opener=_creating) as handle:
                handle.seek(offset)
                handle.write(part.data)


def plain_chunks(folder: Path, array: Any) -> ChunkFiles | None:
    """The chunks of a `(channel, time)` or `(time,)` array, if it is stored as we store it."""
    *filters, serializer = [each.to_dict() for each in getattr(array.metadata, "codecs", ())] or [
        {}
    ]
    orders = [tuple(each.get("configuration", {}).get("order", ())) for each in filters]
    first = array.metadata.encode_chunk_key((0,) * array.ndim)
    is_plain = (
        serializer.get("name") == "bytes"
        and serializer.get("configuration", {}).get("endian", sys.byteorder) == sys.byteorder
        and orders == [(1, 0)] * (array.ndim - 1)
        and array.chunks[:-1] == array.shape[:-1]
        and first == "c" + "/0" * array.ndim
    )
    return ChunkFiles((folder / first).parent, array.chunks[-1]) if is_plain else None


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


@dataclass(frozen=True)
class ChunkedSamples:
    array: PinnedArray
    chunks: ChunkFiles
    shape: tuple[int, int]
    dtype: np.dtype
    layout: Layout = "interleaved"

    def read_into(self, out: np.ndarray, start: int) -> None:
        with unchanged(self.array.metadata):
            self.array.require_unchanged(self.chunks.read(out.T, start))
