"""Where CuPy departs from NumPy in ways that its signatures do not show."""

import os

import numpy as np

UPLOAD_HOST_ARRAYS = {"take", "put", "pad", "isclose", "allclose", "result_type", "can_cast"}
"""Every other function refuses them."""

TAKE_SEQUENCES = {"tup", "shape", "dimensions", "condlist", "multi_index"}
"""The names of first parameters that may be a list or a tuple."""

WAIT_FOR_THE_DEVICE = {
    *("nonzero", "flatnonzero", "argwhere", "compress", "extract", "bincount", "histogram"),
    *("unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "trim_zeros"),
    *("intersect1d", "union1d", "setdiff1d", "setxor1d"),
}

GIVE_ARRAYS_FOR_PYTHON_VALUES = {"allclose", "array_equal", "array_equiv", "count_nonzero"}

UFUNC_METHODS = {
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
}


def _stable(sort):
    def stable_sort(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        return sort(a, axis, "stable")

    return stable_sort


def _sort_in_place(self, axis=-1, kind=None):
    if not self.flags.c_contiguous:
        raise NotImplementedError("Sorting non-contiguous array is not supported.")
    _stable(np.ndarray.sort)(self, axis, kind)


def _lexsort(keys):
    if keys.ndim > 2:
        raise NotImplementedError("Keys with the rank of three or more is not supported in lexsort")
    return np.lexsort(keys)


def _astype(self, dtype, order="K", casting=None, subok=None, copy=True):
    if casting is not None or subok is not None:
        raise TypeError("casting and subok are not supported yet")
    return self.astype(dtype, order or "K", copy=copy)


def _bincount(x, weights=None, minlength=None):
    if x.size == 0:
        raise ValueError("zero-size array to reduction operation CUPY_MAX which has no identity")
    return np.bincount(x, weights, minlength or 0)


def _reduceat(array, indices, axis=0, dtype=None, out=None):
    """Differences of one cumulative sum, so a NaN spoils every later segment."""
    values, starts = np.moveaxis(array, axis, 0), np.asarray(indices)
    ends = np.append(starts[1:], len(values))
    totals = np.cumulative_sum(values, axis=0, dtype=dtype, include_initial=True)
    sums = totals[ends] - totals[starts]
    sums[ends <= starts] = values[starts[ends <= starts]]
    return np.positive(np.moveaxis(sums, 0, axis), out=out)


def to_tf32(operand):
    """Float32 values with the 10 fraction bits that tensor cores keep."""
    if getattr(operand, "dtype", None) != np.float32:
        return operand
    return ((operand.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def _obeying_cupy_tf32(product):
    def multiply(*operands, **options):
        if os.environ.get("CUPY_TF32") == "1":
            operands = map(to_tf32, operands)
        return product(*operands, **options)

    return multiply


def _without_dtype(function):
    return lambda a, axis=None, dtype=None, **options: function(a, axis, **options)


REPLACEMENTS = {
    "sort": _stable(np.sort),
    "argsort": _stable(np.argsort),
    "ndarray.sort": _sort_in_place,
    "ndarray.argsort": _stable(np.argsort),
    "ndarray.astype": _astype,
    "ndarray.dot": _obeying_cupy_tf32(np.dot),
    "lexsort": _lexsort,
    "bincount": _bincount,
    "reshape": lambda a, newshape, order="C", *, copy=None: a.reshape(
        newshape, order=order, **({} if copy is None else {"copy": copy})
    ),
    "add.reduceat": _reduceat,
    **{name: _without_dtype(getattr(np, name)) for name in ("argmax", "argmin")},
    **{
        name: _obeying_cupy_tf32(getattr(np, name))
        for name in ("matmul", "dot", "tensordot", "einsum", "inner")
    },
}
