"""What becomes of the arrays and functions that are given beside the values."""

import math

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.special
import xarray as xr

import dspk_dask as dk

X = np.random.default_rng(0).random((6, 6))
LAZY = da.from_array(X, 3)


@pytest.mark.parametrize(
    "job",
    [
        lambda x, square: dk.softmax(x, where=square > 0),
        lambda x, square: dk.logsumexp(x, bias=square),
        lambda x, square: dk.segmented_sort(x, [0, 6], payload=square)[1],
        lambda x, square: dk.softmax_gradient(x, square),
    ],
)
def test_a_square_operand_is_not_taken_for_its_transpose(job):
    squares = [lower := np.tri(6), lower.T]
    results = dask.compute(*(job(LAZY, square) for square in squares))
    np.testing.assert_allclose(results, [job(X, square) for square in squares])


@pytest.mark.parametrize(
    "job",
    [
        dk.segmented_reduce,
        dk.segmented_scan,
        dk.segmented_argsort,
        lambda x, vector: dk.segmented_reduce(x, (vector[:2], vector[4:])),
        lambda x, vector: dk.reduce_by_label(x, vector, n_labels=7),
        lambda x, vector: dk.softmax(x, bias=vector),
    ],
)
def test_an_operand_can_be_reused_before_computing(job):
    vector = np.array([0, 1, 2, 2, 5, 6])
    expected, lazy = job(X, vector), job(LAZY, vector)
    vector[:] = 1
    np.testing.assert_allclose(lazy.compute(), expected)


def test_a_second_pass_over_a_p2p_rechunk(cluster):
    shuffled = da.from_array(X, (1, 6)).rechunk((6, 1), method="p2p")
    result = dk.softmax(shuffled).compute(scheduler=cluster)
    np.testing.assert_allclose(result, scipy.special.softmax(X, axis=1))


def test_a_mask_is_not_dropped_in_silence():
    masked = np.ma.masked_equal([1, 2, 2, 3, 3, 4], 2)
    with pytest.raises(TypeError, match="keys is a masked array"):
        dk.reduce_by_key(X, masked)
    with pytest.raises(TypeError, match="payload is a masked array"):
        dk.segmented_sort(X, [0, 6], payload=masked)


def test_a_new_dimension_avoids_the_names_in_a_dataset():
    columns = {"size": [1, 2, 3, 4], "label": [0, 1, 0, 1], "run": [3, 3, 4, 4]}
    peaks = xr.Dataset({name: ("peak", values) for name, values in columns.items()})
    sums = dk.reduce_by_label(peaks, peaks.label, n_labels=2)
    assert (sums["size"].dims, sums["size"].values.tolist()) == (("label_2",), [4, 6])
    values, keys = dk.reduce_by_key(peaks, peaks.run)
    assert (values.run.dims, keys.dims, set(values.coords)) == (("run_2",), ("run_2",), set())


def test_the_variables_of_a_dataset_do_not_share_one_out():
    dataset = xr.Dataset({"a": ("time", X[0]), "b": ("time", X[1])})
    with pytest.raises(TypeError, match="pass a Dataset as out"):
        dk.segmented_scan(dataset, [0, 6], out=xr.zeros_like(dataset.a))
    out = xr.zeros_like(dataset)
    dk.segmented_scan(dataset, [0, 6], out=out)
    np.testing.assert_allclose([out.a, out.b], X[:2].cumsum(axis=1))


def test_narrow_integers_do_not_wrap_in_a_key_function():
    samples = np.int16([-32768, 32767, 1])
    assert dk.segmented_sort(samples, [0, 3], key=abs).tolist() == [1, 32767, -32768]
    runs = dk.reduce_by_key([1, 1, 1], samples, same_key=lambda a, b: abs(b - a) < 5)
    assert runs.values.tolist() == [1, 1, 1]


def _length(a, b):
    return math.hypot(a, b)


@pytest.mark.parametrize("function", [_length, lambda a, b: _length(a, b)])
def test_an_operator_is_not_truncated_in_silence(function):
    with pytest.raises(ValueError, match="not an exact int64"):
        dk.scan([3, 1], dk.Operator(function, 0))
    assert dk.scan([3, 4], dk.Operator(function, 0.0)).tolist() == [3, 5]
