"""Gram matrices, second moments, and states that merge."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dspk_dask as dk
from dspk_dask._backends.cpu.blas_gram import certified_integer_sums
from dspk_dask._backends.cpu.integer_gram import multiply_add_sums
from tests.moments import full_scale
from tests.signals import noise, recording
from tests.support import Tracked, chunkings


@pytest.mark.parametrize("route", [multiply_add_sums, certified_integer_sums])
@given(
    st.integers(1, 8) | st.integers(1, 70),
    st.sampled_from([1, 2, 511, 512, 513, 4097, 9001]),
    st.sampled_from([0, 30, 1400, 1500, 30_000]),
    st.sampled_from([0, -32768, 20_000]),
    st.sampled_from([np.s_[:], np.s_[::-1, ::2], np.s_[1:]]),
    st.sampled_from("CF"),
)
def test_both_cpu_routes_are_exact(route, n_channels, n_samples, spread, offset, view, order):
    values = noise((n_channels + 1, n_samples), float, spread, offset).clip(-32768, 32767)
    x = values.astype(np.int16, order=order)[view]
    sums, products = route(x)
    np.testing.assert_array_equal(sums, x.sum(axis=1, dtype=int))
    np.testing.assert_array_equal(products, x.astype(int) @ x.astype(int).T)


@given(chunkings((3, 40)), st.sampled_from(["i2", "u2", "i4", "i8"]))
def test_gram_is_exact(chunks, dtype):
    x = full_scale((3, 40), dtype)
    x >>= max(8 * x.itemsize - 29, 0)
    np.testing.assert_array_equal(
        dk.gram(da.from_array(x, chunks)), x.astype(int) @ x.astype(int).T
    )


def test_a_gram_that_does_not_fit_is_an_error():
    with pytest.raises(OverflowError, match="does not fit int64"):
        dk.gram(np.full((1, 2), 2**31))


@given(st.integers(0, 90), st.integers(0, 90), st.sampled_from(["i2", "f8"]))
def test_moments_merge_associatively(first, second, dtype):
    x = noise((3, 90), dtype, offset=1000)
    a, b, c = map(dk.moments, np.split(x, sorted([first, second]), axis=1))
    for merged in ((a + b) + c, a + (b + c), sum([a, b, c])):
        assert merged.count == 90
        np.testing.assert_allclose(merged.mean, x.mean(axis=1), rtol=1e-14)
        np.testing.assert_allclose(
            merged.covariance(), dk.covariance(x), rtol=0 if dtype == "i2" else 1e-11
        )


def test_no_length_overflows():
    x = full_scale((3, 64), np.uint16)
    total = dk.moments(x)
    for _ in range(40):
        total += total
    assert total.count == 2**46
    np.testing.assert_allclose(total.covariance(), dk.covariance(x), rtol=1e-13)
    np.testing.assert_allclose(total.second_moment(), dk.second_moment(x), rtol=1e-15)


def test_moments_pickle_and_refuse_other_channels():
    rec = recording(noise((3, 50), np.int16))
    moments = pickle.loads(pickle.dumps(dk.moments(rec)))
    assert "3 channels, 50 samples" in repr(moments)
    np.testing.assert_array_equal(moments.correlation(), dk.correlation(rec))
    with pytest.raises(ValueError, match="differ in 'channel' at position 0"):
        moments + dk.moments(rec[::-1])


@given(chunkings((2, 103)), st.integers(1, 120), st.integers(1, 4))
def test_batches_weigh_the_same_and_are_not_chunks(chunks, size, every):
    x = noise((2, 103), np.int16, offset=50)
    batches = [x[:, at : at + size] * 1.0 for at in range(0, 103, size * every)]
    expected = np.mean([batch @ batch.T / batch.shape[1] for batch in batches], axis=0)
    for given_as in (x, da.from_array(x, chunks)):
        np.testing.assert_allclose(
            dk.second_moment(given_as, batch_size=size, every=every), expected
        )


def test_blocks_between_batches_are_not_read():
    tracked = Tracked(noise((2, 10_000)), (2, 100))
    dk.second_moment(tracked.array, batch_size=100, every=25).compute()
    assert tracked.reads == 4


def test_the_accumulator_streams_batches():
    x, accumulator = noise((2, 30), np.int16) * 1.0, dk.SecondMomentAccumulator(2)
    assert not accumulator.finish().any()
    for columns in (slice(0, 10), slice(10, 10), slice(10, None)):
        accumulator.add(x, columns)
    assert accumulator.batches == 2
    expected = (x[:, :10] @ x[:, :10].T / 10 + x[:, 10:] @ x[:, 10:].T / 20) / 2
    np.testing.assert_allclose(accumulator.finish(), expected)
    with pytest.raises(ValueError, match=r"not \(2, time\)"):
        accumulator.add(x.T)
