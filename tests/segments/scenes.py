"""Random inputs in any layout and chunking, on either device."""

import dask.array as da
import numpy as np
from hypothesis import strategies as st

from tests.support import chunkings


class Scene:
    """One drawn shape and axis. `xp` is NumPy or CuPy."""

    def __init__(self, data, xp):
        self.draw, self.xp = data.draw, xp
        self.random = np.random.default_rng(self.draw(st.integers(0, 2**32)))
        others = self.draw(st.sampled_from([(), (), (3,), (19,), (2, 3), (1,), (0,)]))
        self.length = self.draw(st.sampled_from([37, 90, 5, 1, 0]))
        self.axis = self.draw(st.integers(0, len(others)))
        self.others = others
        self.shape = (*others[: self.axis], self.length, *others[self.axis :])
        self.is_lazy = self.draw(st.sampled_from([True, True, False]))

    def put(self, values, lazy=None):
        """The values with their axes in any order in memory, perhaps strided, perhaps chunked."""
        order = self.draw(st.permutations(range(values.ndim)))
        stored = np.array(values.transpose(order), order="C")
        if self.xp is not np:
            stored = self.xp.asarray(stored.astype(stored.dtype.newbyteorder("=")))
        if values.ndim and self.draw(st.sampled_from([False, False, True])):
            stored = self.xp.repeat(stored, 2, axis=-1)[..., ::2]
        array = stored.transpose(np.argsort(order).tolist())
        if not (self.is_lazy if lazy is None else lazy):
            return array
        chunks = [
            self.draw(chunkings([size], 5 if size == self.length else 2))[0]
            for size in values.shape
        ]
        return da.from_array(_Views(array), tuple(chunks), name=False, asarray=False, meta=array)

    def operand(self, values):
        """A small operand, which may be lazy or on the host whatever the data are."""
        kind = self.draw(st.sampled_from(["host", "device", "lazy"]))
        return values if kind == "host" else self.put(values, lazy=kind == "lazy")

    def get(self, result):
        assert isinstance(result, da.Array) == self.is_lazy
        if self.is_lazy:
            _require_true_chunks(result)
            result = result.compute(scheduler="sync")
        assert isinstance(result, self.xp.ndarray | np.generic)
        return result if self.xp is np else result.get()

    def segments(self, *, disjoint):
        """The argument, and its `(begin, end)` pairs."""
        position = st.integers(0, self.length)
        dtype = self.draw(st.sampled_from(["int64", "uint8", "int32", "uint64"]))
        offsets = np.sort(self.draw(st.lists(position, min_size=1, max_size=9))).astype(dtype)
        pairs = np.stack([offsets[:-1], offsets[1:]], axis=1)
        form = self.draw(st.sampled_from(["pairs", "offsets"]))
        if form == "offsets":
            return self.operand(offsets), pairs.tolist()
        if disjoint:
            pairs = self.random.permutation(pairs)[: self.draw(st.integers(0, 8))]
        else:
            drawn = self.draw(st.lists(st.tuples(position, position), max_size=9))
            pairs = np.sort(np.array(drawn, dtype).reshape(-1, 2), axis=1)
        return (self.operand(pairs[:, 0]), self.operand(pairs[:, 1])), pairs.tolist()

    def for_each_slice(self, function, length, dtype, *arrays):
        """`function(slice index, *slices)` gives `length` values."""
        expected = np.empty((*self.others, length), dtype)
        for index in np.ndindex(self.others):
            slices = [np.moveaxis(array, self.axis, -1)[index] for array in arrays]
            expected[index] = function(index, *slices)
        return np.moveaxis(expected, -1, self.axis)


class _Views:
    """Keeps Dask from copying the blocks, so that they keep their strides."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        return self.array[index]


def _require_true_chunks(result):
    blocks = result.to_delayed(optimize_graph=False)
    for index, block in zip(
        np.ndindex(blocks.shape), da.compute(*blocks.flat, scheduler="sync"), strict=True
    ):
        stated = [sizes[k] for sizes, k in zip(result.chunks, index, strict=True)]
        assert all(a == b or np.isnan(b) for a, b in zip(block.shape, stated, strict=True))
        assert block.dtype == result.dtype
