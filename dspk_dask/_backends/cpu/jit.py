"""How every CPU kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, without the GIL, so that Dask's threads run side by side."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package nor the home folder is writable.
        return numba.njit(**options)(function)


def reordering_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose float sums may be reordered into vector lanes."""
    return kernel(function, fastmath={"reassoc", "contract"})


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it."""
    options: Any = {"forceinline": True, "error_model": "numpy", "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def element_strides(array: np.ndarray) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)


def origin(array: np.ndarray) -> np.ndarray:
    """A read-only view of the first element, to pass beside `element_strides`.

    Numba compiles a kernel again for each layout and writability of an argument; this has one.
    """
    first = array[(slice(1),) * array.ndim].reshape(1)
    first.flags.writeable = False
    return first


def aligned_empty(size: int, dtype: type | np.dtype) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype)
