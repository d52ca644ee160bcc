"""`matmul`: its checks, its result type, and the choice between now and lazy."""

import math
from functools import partial
from operator import methodcaller

import numpy as np

from dspk_dask._backends import beside, device_of, empty_like_blocks
from dspk_dask._backends.linalg import product_shape
from dspk_dask._errors import DeviceError
from dspk_dask._graph import as_array, is_lazy
from dspk_dask._graph.contraction import fold_products
from dspk_dask._graph.threads import on_threads
from dspk_dask._labels import unlabelled
from dspk_dask._labels.products import product_labeller
from dspk_dask._limits import require_fits_memory
from dspk_dask._types import Array, Signal
from dspk_dask.linalg.blocks import multiply_blocks

# Asking how much memory there is takes longer than a small product.
_SURELY_FITS = 2**24


def matmul(a: Signal, b: Signal, *, tune: bool = False) -> Signal:
    """`a @ b` as in `numpy.matmul`, with batches and broadcasting, but never wrapped or rounded.

    Integers and booleans give the exact int64 product, or an `OverflowError` (when computed) if it
    does not fit. Floats give NumPy's result type, and no operand is rounded below that: TF32 is
    never used. The result is lazy if an operand is, and any axis may be chunked.

    Parameters
    ----------
    a, b
        Vectors, matrices or stacks of matrices. Axes are paired by position, also when labelled.
        A matrix in memory moves to the device of a larger or lazy operand.
    tune
        Time the candidate routines, once for each device and size class, and keep the fastest.
        The last bits of a float result may then differ from run to run.
    """
    left, right = as_array(unlabelled(a), "a"), as_array(unlabelled(b), "b")
    _require_matching_shapes(left.shape, right.shape)
    label = product_labeller(a, b, left.ndim, right.ndim)
    left, right = _on_one_device(left, right)
    is_exact = left.dtype.kind != "f" and right.dtype.kind != "f"
    dtype = np.dtype(np.int64) if is_exact else np.result_type(left.dtype, right.dtype)

    ndim = max(left.ndim, right.ndim, 2)
    columns = right[:, None] if right.ndim == 1 else right
    product = _multiply(_with_axes(left, ndim), _with_axes(columns, ndim), dtype, bool(tune))
    if left.ndim == 1:
        product = product[..., 0, :]
    return label(product[..., 0][()] if right.ndim == 1 else product)


def _multiply(a: Array, b: Array, dtype: np.dtype, tune: bool) -> Array:
    multiply = partial(multiply_blocks, dtype=dtype, tune=tune)
    if is_lazy(a) or is_lazy(b):
        meta = empty_like_blocks(a, dtype, a.ndim)
        return fold_products(
            multiply, methodcaller("result", dtype), a, b, name="matmul", meta=meta
        )
    if device_of(a) == "cpu" and math.prod(shape := product_shape(a, b)) > _SURELY_FITS:
        require_fits_memory(shape, dtype)
    return multiply(a, b, spread=on_threads).result(dtype)


def _with_axes(x: Array, ndim: int) -> Array:
    return x if x.ndim == ndim else x[(None,) * (ndim - x.ndim)]


def _require_matching_shapes(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    """A length that is unknown, and so NaN, passes here and is checked when computed."""
    if not a or not b:
        problem = "a scalar has no axis to sum over, so multiply with * instead"
    elif abs(a[-1] - b[-min(len(b), 2)]) > 0:
        problem = f"a's last axis must be as long as b's {'second last' if b[1:] else 'only one'}"
    elif any(
        1 not in (m, n) and abs(m - n) > 0 for m, n in zip(a[-3::-1], b[-3::-1], strict=False)
    ):
        problem = "the axes before the last two do not broadcast"
    else:
        return
    raise ValueError(f"a has shape {a} and b has shape {b}: {problem}")


def _on_one_device(a: Array, b: Array) -> tuple[Array, Array]:
    def follows(x: Array, other: Array) -> bool:
        return not is_lazy(x) and x.ndim <= 2 and (is_lazy(other) or x.size < other.size)

    if device_of(a) == device_of(b):
        return a, b
    if follows(a, b):
        return beside(b, a), b
    if follows(b, a):
        return a, beside(a, b)
    raise DeviceError(
        f"a is on the {device_of(a).upper()} and b is on the {device_of(b).upper()}: move one with "
        "to_device or to_host"
    )
