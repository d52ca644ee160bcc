"""Choosing a routine by timing it, once for each device and size class."""

import math
import threading
from collections.abc import Hashable

import numpy as np

from dspk_dask._backends import backend_of
from dspk_dask._backends.linalg import Product, Routine, linalg_primitives
from dspk_dask._errors import DeviceError

_REPEATS = 3

_chosen: dict[Hashable, Routine] = {}
# Two timings at once would measure each other.
_one_timing_at_a_time = threading.Lock()


def fastest_routine(product: Product) -> Routine:
    """Of the routines that keep every bit of their operands."""
    linalg = linalg_primitives(product.a)
    routines = linalg.routines_for(product)
    if len(routines) == 1:
        return routines[0]
    key = (frozenset(routines), *_size_class(product))
    with _one_timing_at_a_time:
        if key not in _chosen:
            times = {
                routine: min(linalg.seconds_for(routine, product) for _ in range(_REPEATS))
                for routine in routines
                if _keeps_every_bit(routine, product)
            }
            if not times:
                raise DeviceError(f"every routine rounds {product.dtype} operands on this device")
            _chosen[key] = min(times, key=times.__getitem__)
        return _chosen[key]


def _size_class(product: Product) -> tuple[Hashable, ...]:
    """The device, the types, the layouts, and each size to within a factor of two."""
    a, b, dtype, spread = product
    sizes = (math.prod(product.shape[:-2]), *product.sides)
    operands = ((x.dtype, abs(x.strides[-1]) < abs(x.strides[-2])) for x in (a, b))
    return (str(a.device), dtype, spread, *operands, *(size.bit_length() for size in sizes))


def _keeps_every_bit(routine: Routine, product: Product) -> bool:
    """Try the product's own sizes, since a library may round for some sizes only."""
    if product.dtype.kind != "f":
        return True
    xp, dtype = backend_of(product.a).xp, product.dtype
    rows, terms, columns = product.sides
    needs_every_bit = 1 + np.finfo(dtype).eps
    for left, right in ((needs_every_bit, 1), (1, needs_every_bit)):
        a, b = xp.full((rows, terms), left, dtype), xp.zeros((terms, columns), dtype)
        b[0] = right
        try:
            if not (routine(product._replace(a=a, b=b)) == needs_every_bit).all():
                return False
        except DeviceError:
            return False
    return True
