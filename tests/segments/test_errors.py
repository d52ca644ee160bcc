import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dspk_dask as dk
from tests.support import nothing_computes

X = np.arange(6)
LAZY = da.from_array(X, 2)
SEGMENTED = [dk.segmented_reduce, dk.segmented_scan, dk.segmented_sort, dk.segmented_argsort]


@pytest.mark.parametrize("function", SEGMENTED)
@pytest.mark.parametrize(
    ("segments", "error", "message"),
    [
        ([-1, 3], ValueError, "-1 in segments is negative"),
        ([0, -2, 3], ValueError, "-2 in segments is negative"),
        ([0, 4, 2, 6], ValueError, "segment 1 runs from 4 back to 2"),
        (([3], [1]), ValueError, "decreasing"),
        ([0, 7], ValueError, "7 in segments is out of range"),
        ([7], ValueError, "out of range"),
        (([0, 9, 1], [1, 9, 2]), ValueError, "out of range"),
        (np.array([0, 2**63], np.uint64), ValueError, "does not fit int64"),
        ([0.0, 3.0], TypeError, "must hold integers"),
        ([False, True], TypeError, "must hold integers"),
        (([0, 1], [2]), ValueError, "2 begins but 1 ends"),
        ([[0, 1], [2, 3]], ValueError, r"tuple \(begins, ends\)"),
        ([], ValueError, r"n \+ 1 offsets"),
    ],
)
def test_bad_offsets(function, segments, error, message):
    with nothing_computes(), pytest.raises(error, match=message):
        function(LAZY, segments)


@pytest.mark.parametrize("function", SEGMENTED[1:])
def test_only_reductions_take_overlapping_segments(function):
    with pytest.raises(ValueError, match="overlap, but segment 1 is 0:3 and segment 0 is 2:5"):
        function(LAZY, ([2, 0], [5, 3]))


def _placed(**options):
    return lambda: dk.segmented_scan(X, [0, 2, 6], **options)


NAMED = xr.DataArray(np.ones((2, 3)), dims=("peak", "lag"), coords={"peak": [5, 6]})
MISTAKES = {
    "one value for each of the 6": lambda: dk.reduce_by_key(LAZY, X[:5]),
    "keys has shape": lambda: dk.scan_by_key(LAZY, X[None]),
    "labels has shape": lambda: dk.reduce_by_label(LAZY, X[:5], n_labels=6),
    "labels must hold integers": lambda: dk.reduce_by_label(X, X / 1, n_labels=6),
    "labels holds 5": lambda: dk.reduce_by_label(LAZY, X, n_labels=5),
    "the last label is 4": lambda: dk.reduce_by_label(X, X, n_labels=5),
    "n_labels must be a positive": lambda: dk.reduce_by_label(X, X, n_labels=0),
    "payload has shape": lambda: dk.segmented_sort(LAZY, [0, 6], payload=X[:5]),
    "key must work element by element": lambda: dk.segmented_sort(X, [0, 6], key=np.sum),
    "same_key.*element by element": lambda: dk.reduce_by_key(X, X, same_key=np.array_equal),
    "op must be one of": lambda: dk.reduce(X, "median"),
    r"Operator\(function, identity\)": lambda: dk.reduce(X, max),
    "only reductions take": lambda: dk.scan(X, "mean"),
    "bitwise": lambda: dk.reduce(X / 1, "xor"),
    "needs a float dtype": lambda: dk.reduce(X, "mean", dtype="int32"),
    "complex128": lambda: dk.scan(X * 1j),
    "initial holds 0.5": lambda: dk.reduce(X, initial=0.5),
    "initial holds 300": lambda: dk.reduce(X.astype(np.int8), "max", initial=300),
    "initial has shape": lambda: dk.scan(np.ones((2, 3)), initial=np.ones(3)),
    "identity must be a real number": lambda: dk.Operator(max, None),
    "out of bounds": lambda: dk.reduce(X, axis=1),
    "must have an axis": lambda: dk.scan(3),
    "needs labelled input": lambda: dk.reduce(X, dim="time"),
    "not one of the dimensions": lambda: dk.reduce(NAMED, dim="time"),
    "disagree": lambda: dk.reduce(NAMED, axis=0, dim="lag"),
    "pass dim='peak'": lambda: dk.reduce_by_label(NAMED, NAMED.peak, n_labels=7),
    "different 'peak' coordinates": lambda: dk.reduce_by_key(NAMED, NAMED.peak[::-1], dim="peak"),
    "arrays in memory": lambda: dk.segmented_scan(LAZY, [0, 6], out=X.copy()),
    "pass out too": _placed(out_begins=[0, 2]),
    "out has shape": _placed(out=np.empty(7, int)),
    "may not hold": _placed(out=np.empty(6, np.int8)),
    "read-only": _placed(out=np.broadcast_to(X, 6)),
    "out_begins has 1 offsets": _placed(out=X.copy(), out_begins=[0]),
    r"out_begins\[1\] is 3": _placed(out=X.copy(), out_begins=[0, 3]),
    "out_begins gives must not overlap": _placed(out=X.copy(), out_begins=[0, 1]),
    "negative offset -1": lambda: dk.as_indices([0, -1]),
    "does not fit int8": lambda: dk.as_indices([0, 128], "int8"),
    "x must hold integers": lambda: dk.as_indices([0.0]),
    "count=7": lambda: dk.as_indices(X, count=7),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_at_the_call(message):
    with nothing_computes(), pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def test_a_lazy_label_out_of_range_is_found_when_computed():
    with pytest.raises(ValueError, match="labels holds 5"):
        dk.reduce_by_label(LAZY, LAZY, n_labels=5).compute()


def test_a_segment_that_cannot_fit_is_refused():
    huge = da.zeros(10**13, chunks=10**11, dtype=np.float32)
    with nothing_computes(), pytest.raises(MemoryError, match="the longest segment"):
        dk.segmented_sort(huge, [0, 10**13])


def test_a_starting_value_is_not_taken_for_an_identity():
    with pytest.raises(ValueError, match=r"no identity.*pass initial="):
        dk.Operator(lambda a, b: a + b, 1)
