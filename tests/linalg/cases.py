"""Operands and references that the CPU's and the GPU's tests share."""

import numpy as np

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SHAPES = [
    ((5,), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((4, 5), (2, 5, 3)),
    ((2, 1, 4, 5), (3, 5, 1)),
    ((2, 3, 19, 33), (2, 3, 33, 17)),
    ((4, 0), (0, 3)),
    ((0, 4, 5), (1, 5, 3)),
]
VIEWS = {
    "transposed": lambda x: x.swapaxes(-1, -2),
    "stepped": lambda x: x[..., ::2, ::2],
    "reversed": lambda x: x[::-1, :, ::-1, ::-1],
    "cropped": lambda x: x[:, 1:, 3:, 3:],
    "batches last": lambda x: x.transpose(1, 0, 2, 3),
}


def noise(shape, dtype, seed=0, bits=64):
    """Floats about zero, or integers over the type's range or that many bits."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random.integers(max(low, -(2**bits)), min(high, 2**bits), shape, dtype, endpoint=True)


def assert_is_product(result, a, b):
    """Exact for integers. For floats, within the rounding that the result's type allows."""
    if a.dtype.kind != "f" and b.dtype.kind != "f":
        narrow = max(a.itemsize, b.itemsize) <= 2
        exact = np.matmul(*(x.astype(np.int64 if narrow else object) for x in (a, b)))
        np.testing.assert_array_equal(result, np.asarray(exact).astype(np.int64), strict=True)
        return
    assert result.dtype == np.result_type(a, b)
    a, b = a.astype(np.longdouble), b.astype(np.longdouble)
    assert result.shape == np.shape(a @ b)
    assert (abs(result - a @ b) <= 8 * np.finfo(result.dtype).eps * (abs(a) @ abs(b))).all()
