"""Two axes of the same kind: named apart, and compared."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr


def twins(
    dim: Hashable, variables: Mapping[Hashable, xr.Variable], indexes: Mapping[Hashable, xr.Index]
) -> tuple[dict[Hashable, xr.Variable], dict[Hashable, xr.Index]]:
    """The coordinates along `dim` and their indexes, with the suffix `_2` on it and on them."""
    dims = {dim: f"{dim}_2"}
    names = {key: f"{key}_2" for key, value in variables.items() if dim in value.dims}
    new_variables: dict[Hashable, xr.Variable] = {}
    new_indexes: dict[Hashable, xr.Index] = {}
    renamed: dict[int, xr.Index] = {}  # The levels of a MultiIndex share one index.
    for key, twin in names.items():
        value = variables[key]
        if (index := indexes.get(key)) is None:
            along = [dims.get(each, each) for each in value.dims]
            new_variables[twin] = xr.Variable(along, value.data, value.attrs)
        else:
            new_indexes[twin] = renamed.setdefault(id(index), index.rename(names, dims))
            new_variables[twin] = new_indexes[twin].create_variables()[twin]
    return new_variables, new_indexes


def first_difference(a: np.ndarray, b: np.ndarray) -> int | None:
    a, b = a.astype(object), b.astype(object)
    differs = (a != b) & ((a == a) | (b == b))  # NaN is the same as NaN.
    return int(np.argmax(differs)) if differs.any() else None


def indexes_differ(ours: xr.Index | None, theirs: xr.Index | None) -> bool:
    """Only where both exist. A time index beside stored times is compared by its values."""
    if ours is None or theirs is None:
        return False
    if type(ours) is type(theirs):
        return not ours.equals(theirs)
    a, b = ours.to_pandas_index(), theirs.to_pandas_index()
    if a.dtype.kind == b.dtype.kind == "f" and len(a) == len(b):
        return not np.allclose(a, b, rtol=1e-12, atol=1e-9)
    return not a.equals(b)
