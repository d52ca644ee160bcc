"""The kernels behind `matmul`, and the rule that chooses between them and cuBLAS."""

from dspk_dask._backends.cuda.catalogue import NARROW_INTEGERS, entry

LARGEST_DIRECT_FLOAT_SIDE = 16
"""cuBLAS works in tiles of at least 32 × 32, which smaller matrices leave mostly empty."""

MOST_DIRECT_INTEGER_WORK = 2**24
"""Multiplications in one matrix product that cost less than cutting it into digits."""

MOST_DIRECT_TERMS = 4096
"""One thread adds all the terms of an entry, which is slow and, in float32, loses accuracy."""

MOST_TIMED_DIRECT_WORK = 2**30
"""Beyond this many multiplications in one matrix product, the direct kernel is not even timed."""

DIGIT_TILE = 2048
"""Rows and columns of an integer product that are formed at once."""

_DIRECT_TYPES = [
    *((dtype, "int64") for dtype in (*NARROW_INTEGERS, "int32")),
    *((dtype, dtype) for dtype in ("float32", "float64")),
]

KERNELS = {
    "direct_product": entry("linalg/products.cu", _DIRECT_TYPES),
    "add_digit_products": entry("linalg/products.cu"),
}
