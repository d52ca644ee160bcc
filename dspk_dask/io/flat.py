"""Samples that lie uncompressed and evenly spaced in one file."""

from dataclasses import dataclass

import numpy as np

from dspk_dask.io.description import Layout
from dspk_dask.io.files import PinnedFile, read_exactly


@dataclass(frozen=True)
class FlatSamples:
    file: PinnedFile
    shape: tuple[int, int]
    stored: np.dtype
    """With the file's byte order."""
    offset: int = 0
    layout: Layout = "interleaved"
    row_bytes: int | None = None
    """The distance between planar rows, where they do not follow each other directly."""

    @property
    def dtype(self) -> np.dtype:
        return self.stored.newbyteorder("=")

    def __dask_tokenize__(self) -> str:
        return repr(self)  # Dask would pickle each field several times.

    def read_into(self, out: np.ndarray, start: int) -> None:
        n_rows, n_samples = self.shape
        size = self.stored.itemsize
        with self.file.opened() as handle:
            if self.layout == "interleaved":
                read_exactly(handle, self.offset + start * n_rows * size, out.T)
            else:
                row_bytes = self.row_bytes or n_samples * size
                for row, values in enumerate(out):
                    read_exactly(handle, self.offset + row * row_bytes + start * size, values)
        if not self.stored.isnative:
            out.byteswap(inplace=True)
