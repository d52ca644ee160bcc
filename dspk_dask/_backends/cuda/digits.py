"""A slab of a signal as int8 digits (`digits.cu`), laid out for cuBLAS to multiply exactly."""

import numpy as np

from dspk_dask._backends.cuda.catalogue.sums import CHANNEL_PADDING
from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.launch import kernels_of
from dspk_dask._backends.cuda.splits import Slab, padded, split_length
from dspk_dask._types import Block

kernel = kernels_of("sums")


class Digits:
    """Room for `splits` splits. `stacked` is `(split, place × rows + channel, sample)`."""

    def __init__(self, block: Block, places: int, splits: int) -> None:
        self.places, self.rows = places, padded(len(block), CHANNEL_PADDING)
        digits = cupy.empty((splits, places, self.rows, split_length(block)), np.int8)
        if self.rows > len(block):
            digits[:, :, len(block) :] = 0
        self.quads = digits.view(np.uint32)
        self.stacked = digits.reshape(splits, places * self.rows, -1)

    def cut_integers(self, slab: Slab, sums: Block) -> None:
        """Hold the digits of the samples less `digit_centre`, and add the samples to `sums`."""
        dtype = slab.signal.dtype
        kernel("split_integers", dtype).launch(
            *slab.tiling, slab.signal, digit_centre(dtype), self.quads, sums
        )


def digit_centre(dtype: np.dtype) -> int:
    """What to subtract so that the type's least value has -128 for every digit."""
    if dtype.kind == "b":
        return 0
    return np.iinfo(dtype).min + (0x80 if dtype.itemsize == 1 else 0x8080)
