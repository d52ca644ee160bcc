import dask.array as da
import numpy as np
import pytest
import scipy.special
import xarray as xr

import dspk_dask as dk
from tests.support import nothing_computes


def chunked(values, size):
    return values if size is None else da.from_array(values, size)


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("order", ["C", "F"])
def test_masked_and_spoilt_slices_leave_the_others_alone(size, order):
    inf, nan = np.inf, np.nan
    rows = [[-inf, -inf, -inf], [-inf, -inf, 5], [0, nan, 1], [0, inf, 1], [-3e38, 3e38, 3e38]]
    x = chunked(np.array(rows, np.float32, order=order), size)
    expected = [[0, 0, 0], [0, 0, 1], [nan] * 3, [nan] * 3, [0, 0.5, 0.5]]
    np.testing.assert_array_equal(dk.softmax(x), expected)
    np.testing.assert_array_equal(dk.logsumexp(x), np.float32([-inf, 5, nan, inf, 3e38]))
    np.testing.assert_array_equal(dk.softmax(x, logsumexp=dk.logsumexp(x))[:4], expected[:4])
    np.testing.assert_array_equal(dk.softmax(x, where=[True, False, False])[2:4], [[1, 0, 0]] * 2)


def test_int16_scores_do_not_wrap():
    x = np.array([32767, -32768, 32766], np.int16)
    for scale in (1, 3, -1):
        expected = scipy.special.softmax(x * float(scale))
        np.testing.assert_allclose(dk.softmax(x, scale=scale), expected, rtol=1e-6)


@pytest.mark.parametrize("size", [None, 99_999])
def test_a_long_axis_sums_to_one(size):
    x = np.random.default_rng(0).normal(1e4, 3, 2_000_000).astype(np.float32)
    assert np.asarray(dk.softmax(chunked(x, size))).sum(dtype=np.float64) == pytest.approx(1, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_is_good_to_two_roundings_over_its_whole_range(dtype):
    limits = np.finfo(dtype)
    x = np.linspace(np.log(limits.tiny) + 1, np.log(limits.max) - 1, 100_001, dtype=dtype)
    exact = np.exp(x.astype(np.longdouble))
    assert np.abs(dk.softmax(x, logsumexp=0.0) / exact - 1).max() < 2 * limits.eps


@pytest.mark.parametrize("size", [None, 2])
def test_the_gradient_agrees_with_finite_differences(size):
    x, weights = np.random.default_rng(0).standard_normal((2, 3, 5))
    steps = 1e-6 * np.eye(15).reshape(15, 3, 5)
    differences = [((dk.softmax(x + h) - dk.softmax(x - h)) * weights).sum() / 2e-6 for h in steps]
    gradient = dk.softmax_gradient(dk.softmax(chunked(x, size)), chunked(weights, size))
    np.testing.assert_allclose(np.asarray(gradient).ravel(), differences, atol=1e-9)


def test_labels_follow_and_operands_are_matched_by_name():
    samples = np.random.default_rng(0).integers(-5, 5, (2, 30), np.int16)
    rec = dk.as_recording(samples, sample_rate=100, chunks=8).assign_coords(gain=2.0)
    where = xr.DataArray([True, False], dims="channel")
    result = dk.softmax(rec.T, where=where, bias=lambda time, channel: -0.25 * time)
    assert (result.dims, result.attrs["units"]) == (("time", "channel"), "1")
    assert "gain" not in result.coords
    expected = scipy.special.softmax(samples[0] - 0.25 * np.arange(30))
    np.testing.assert_allclose(result.T, [expected, np.zeros(30)], rtol=1e-6)
    assert dk.logsumexp(xr.Dataset({"a": rec}), dim="channel").a.dims == ("time",)


def test_chunks_of_unknown_size():
    x = da.arange(12.0, chunks=3)
    kept = x[x > 4]
    np.testing.assert_allclose(dk.softmax(kept).compute(), scipy.special.softmax(np.arange(5, 12)))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        dk.softmax(kept, bias=lambda i: i)


def test_persisted_and_derived_blocks_on_a_cluster(cluster):
    values = np.random.default_rng(0).random((3, 40), np.float32)
    x = cluster.persist(da.from_array(values, (3, 9)))
    for lazy, scores in ((x, values), (2 * x[:, 3:], 2 * values[:, 3:])):
        result = dk.softmax(lazy).compute(scheduler=cluster)
        np.testing.assert_allclose(result, scipy.special.softmax(scores, axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": np.nan}, "scale must be finite"),
        ({"scale": np.ones(3)}, "scale must be a number"),
        ({"bias": np.ones(2)}, "bias has shape"),
        ({"where": np.ones(3)}, "boolean mask"),
        ({"logsumexp": np.ones(3)}, "logsumexp has shape"),
    ],
)
def test_a_mistake_is_named_at_the_call(options, message):
    with nothing_computes(), pytest.raises((ValueError, TypeError), match=message):
        dk.softmax(da.ones((2, 3), chunks=1), **options)


def test_a_mask_costs_no_digits_of_scaled_scores():
    scores = np.float32([1e6, 1e6 + 1, 5e6])
    result = dk.softmax(scores, scale=0.3, where=[True, True, False])
    np.testing.assert_allclose(result, np.array([1, np.exp(0.3), 0]) / (1 + np.exp(0.3)), rtol=1e-6)


@pytest.mark.parametrize("bias", [np.tri(3, dtype=bool), lambda i, j: j <= i])
def test_a_mask_passed_as_the_bias_is_refused(bias):
    with pytest.raises(TypeError, match="holds booleans"):
        dk.softmax(np.zeros((3, 3)), bias=bias)
