"""A monoid as the argument that kernels take, with a custom function compiled for them to call."""

import ctypes
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from dspk_dask._backends.cpu.segments.combining import TAGS, Called
from dspk_dask._backends.operators import Monoid, Operator

_RAISED, _INEXACT = 1, 2
_LARGEST_EXACT = 2.0**53


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """Kernels see booleans as bytes."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


@contextmanager
def kernel_operator(monoid: Monoid) -> Iterator[Any]:
    """No exception can pass through a kernel, so one from a custom function is raised on exit."""
    operator, dtype = monoid.operator, monoid.dtype
    identity = stored_dtype(dtype).type(monoid.identity)
    if not isinstance(operator, Operator):
        yield TAGS[operator](identity)
        return
    errors: list[BaseException] = []
    failed = np.zeros(1, np.uint8)
    compiled = _compiled(operator, dtype)
    function = _interpreted(operator, dtype, errors) if compiled is None else compiled.ctypes
    yield Called(identity, ctypes.cast(function, ctypes.c_void_p).value, failed.ctypes.data)
    if errors:
        raise errors[0]
    if failed[0] == _INEXACT:
        raise _inexact(dtype)
    if failed[0]:
        raise RuntimeError(f"the operator's function {operator.function!r} raised an exception")


def _inexact(dtype: np.dtype) -> ValueError:
    return ValueError(
        f"the operator's function gave a float that is not an exact {dtype}: pass a float identity "
        "or dtype, or return integers (beside a uint64, write a constant as np.uint64(0))"
    )


@lru_cache(maxsize=128)
def _compiled(operator: Operator, dtype: np.dtype) -> Any:
    function, scalar, stored = operator.function, dtype.type, stored_dtype(dtype)
    if inspect.isfunction(function):
        function = numba.njit(function, error_model="numpy")

    is_integer = dtype.kind in "iu"

    def typed(a: Any, b: Any, failed: Any) -> Any:
        try:
            result = function(scalar(a), scalar(b))
            is_float = is_integer and isinstance(result, float)
            if is_float and not (result % 1 == 0 and abs(result) < _LARGEST_EXACT):
                failed[0] = _INEXACT
            return scalar(result)
        except Exception:
            failed[0] = _RAISED
            return scalar(a)

    element = numba.from_dtype(stored)
    try:
        signature = element(element, element, numba.types.CPointer(numba.uint8))
        return numba.cfunc(signature, error_model="numpy")(typed)
    except Exception:  # Numba's refusals have no common base class.
        return None


def _interpreted(operator: Operator, dtype: np.dtype, errors: list[BaseException]) -> Any:
    def typed(a: Any, b: Any, _: Any) -> Any:
        try:
            if not errors:
                with np.errstate(all="ignore"):
                    result = operator.function(dtype.type(a), dtype.type(b))
                    if result is None:
                        raise TypeError("the operator's function must return a number, not None")
                    if dtype.kind in "iu" and isinstance(result, float) and result % 1 != 0:
                        raise _inexact(dtype)
                    return np.asarray(result).astype(dtype).item()
        except BaseException as error:
            errors.append(error)
        return a

    element = np.ctypeslib.as_ctypes_type(stored_dtype(dtype))
    return ctypes.CFUNCTYPE(element, element, element, ctypes.c_void_p)(typed)
