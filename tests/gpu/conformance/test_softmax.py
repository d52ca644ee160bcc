import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import dspk_dask as dk
from tests.probabilities import properties
from tests.segments.scenes import Scene


@pytest.mark.parametrize("check", properties.ALL)
@given(data=st.data())
def test_agrees_with_a_python_loop(cp, check, data):
    check(Scene(data, cp))


@pytest.mark.parametrize(
    "shape", [(5, 16, 1), (5, 2048, 1), (5, 4100, 1), (5, 128, 9), (5, 300, 9)]
)
def test_every_size_class_with_masked_and_spoilt_slices(cp, shape):
    x = np.random.default_rng(0).normal(1000, 3, shape).astype(np.float32)
    x[0, : shape[1] // 2] = -np.inf
    expected = scipy.special.softmax(x.astype(np.float64), axis=1)
    sums = scipy.special.logsumexp(x.astype(np.float64), axis=1)
    x[1], x[2, -1], x[3, 0] = -np.inf, np.nan, np.inf
    expected[1], expected[2:4], sums[1], sums[2], sums[3] = 0, np.nan, -np.inf, np.nan, np.inf
    np.testing.assert_allclose(dk.softmax(cp.asarray(x), axis=1).get(), expected, rtol=1e-6)
    np.testing.assert_allclose(dk.logsumexp(cp.asarray(x), axis=1).get(), sums, rtol=1e-7)


def test_a_chunked_axis_is_uploaded_once_for_each_pass(cp, transfers, gpu_cluster, tmp_path):
    samples = np.random.default_rng(0).integers(-9, 9, (1500, 16), np.int16)
    samples.tofile(tmp_path / "a.bin")
    options = {"n_channels": 16, "sample_rate": 1000, "chunks": 500, "device": "gpu"}
    lazy = dk.softmax(dk.open_recording(tmp_path / "a.bin", **options)).data
    transfers.clear()
    result = lazy.compute(scheduler="sync")
    assert (transfers.uploads, transfers.downloads) == ([16_000] * 6, [])
    expected = scipy.special.softmax(samples.T.astype(np.float64), axis=1)
    np.testing.assert_allclose(result.get(), expected, rtol=1e-6)
    np.testing.assert_array_equal(dk.to_host(lazy).compute(scheduler=gpu_cluster), result.get())


def test_a_gradient_on_the_other_device_is_refused(cp):
    with pytest.raises(dk.DeviceError, match="gradient is on the CPU"):
        dk.softmax_gradient(cp.ones(3), np.ones(3))
