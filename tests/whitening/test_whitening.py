import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import xarray as xr

import dspk_dask as dk
from tests.signals import correlated, line_probe, noise, recording
from tests.support import Tracked, nothing_computes


def inverse_root(matrix):
    return scipy.linalg.fractional_matrix_power(matrix, -0.5)


def test_zca_and_pca_matrices():
    x = correlated(6, 3000, np.int16)
    cov, true = dk.covariance(recording(x, 700)), np.cov(x, ddof=0)
    zca, pca = dk.whitening_matrix(cov), dk.whitening_matrix(cov, method="pca")
    assert (zca.dims, pca.dims) == (("channel", "channel_2"), ("component", "channel"))
    np.testing.assert_allclose(zca, inverse_root(true), atol=1e-12)
    np.testing.assert_allclose(pca.values @ true @ pca.values.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(1 / np.sum(pca.values**2, 1), np.linalg.eigvalsh(true)[::-1])
    np.testing.assert_allclose(dk.whitening_matrix(true), zca, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"neighbors": 3}, {"radius": 20}, {"radius": 99, "neighbors": 3}]
)
def test_local_rows_come_from_the_neighbours_on_the_same_shank(options):
    x = correlated(8, 3000)
    cov = dk.covariance(recording(x, shank=[0] * 5 + [1] * 3))
    matrix = dk.whitening_matrix(cov, **options).values
    np.testing.assert_allclose(matrix[2, 1:4], inverse_root(cov.values[1:4, 1:4])[1])
    assert np.flatnonzero(matrix[2]).tolist() == [1, 2, 3]
    assert not matrix[:5, 5:].any()


def test_a_table_or_positions_stand_in_for_coordinates():
    cov = np.cov(correlated(4, 500))
    table = [[1, 0, -1], [0, 1, 2], [2, 1, 3], [-1, 3, 2]]
    by_radius = dk.whitening_matrix(cov, radius=20, positions=line_probe(4))
    np.testing.assert_allclose(dk.whitening_matrix(cov, neighbors=table), by_radius)


def test_two_sites_at_one_position_get_their_own_rows():
    cov = np.cov(correlated(4, 500))
    matrix = dk.whitening_matrix(cov, neighbors=1, positions=np.zeros((4, 2)))
    np.testing.assert_allclose(matrix, np.diag(cov.diagonal() ** -0.5))


@pytest.mark.parametrize("options", [{}, {"method": "pca"}, {"neighbors": 4}])
def test_whitening_does_not_depend_on_units(options):
    x = correlated(8, 3000)
    white, small = (
        dk.whiten(recording(x * scale, 700), **options) for scale in (1, np.float32(1e-6))
    )
    np.testing.assert_allclose(white, small, atol=1e-4)
    assert (white.units, white.dtype) == ("1", np.float32)
    np.testing.assert_allclose(
        np.cov(white), np.eye(8), atol=0.3 if "neighbors" in options else 1e-3
    )
    np.testing.assert_allclose(white.mean("time"), 0, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"neighbors": 4}])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_dead_and_duplicated_channels_are_named_and_not_amplified(options, dtype):
    x = correlated(8, 3000, dtype)
    healthy = abs(dk.whitening_matrix(dk.covariance(recording(x)), **options)).max()
    x[2], x[6] = 5, x[5]
    rec = recording(x).assign_coords(channel=list("abcdefgh"))
    with pytest.warns(dk.DataWarning, match=r"dead channels: c; duplicated channels: g \(of f\)"):
        matrix = dk.whitening_matrix(dk.covariance(rec), **options)
    assert abs(matrix).max() < 10 * healthy
    assert not matrix[2].any()
    assert not matrix[:, 2].any()


def test_null_directions_stay_null():
    x = (noise((64, 48), float, seed=1) @ noise((48, 20_000), float)).astype(np.float32)
    variances = np.linalg.eigvalsh(np.cov(dk.whiten(x)))
    np.testing.assert_allclose(variances, [0] * 16 + [1] * 48, atol=1e-3)


def test_directions_lost_beside_a_loud_hum_are_reported():
    x = noise((64, 3000), spread=1) + np.sin(np.arange(3000, dtype=np.float32)) * 300
    with pytest.warns(dk.DataWarning, match="63 directions that hold signal are below rcond=1e-06"):
        dk.whiten(x)
    assert dk.whiten(x, rcond=1e-9).std() == pytest.approx(1, abs=0.05)


def test_exact_integers_resolve_weak_directions():
    x = noise((4, 5000), float, spread=1) + noise((1, 5000), float, spread=5000, seed=1)
    np.testing.assert_allclose(np.cov(dk.whiten(x.astype(np.int16))), np.eye(4), atol=2e-3)


def test_one_nan_sample_is_an_error_that_names_the_channel():
    x = correlated(5, 100)
    x[3, 50] = np.nan
    with pytest.raises(ValueError, match="channel 3 is NaN"):
        dk.whiten(x)
    assert np.isnan(dk.whiten(x, where=np.arange(100) != 50)).sum() == 5


def test_given_moments_nothing_is_read_and_mixing_agrees():
    x = correlated(5, 2000)
    rec = recording(x - x.mean(axis=1, keepdims=True), 500)
    moments = dk.moments(rec)
    for method in ("zca", "pca"):
        matrix = dk.whitening_matrix(moments.covariance(), method=method)
        with nothing_computes():
            white, mixed = (
                dk.whiten(rec, moments=moments, method=method),
                dk.mix_channels(rec, matrix),
            )
        xr.testing.assert_allclose(white, mixed, atol=1e-5)
        assert mixed.units == "1"


def test_whiten_reads_twice_and_holds_few_blocks():
    tracked = Tracked(correlated(4, 6000), (4, 100))
    dk.whiten(tracked.array).sum().compute(scheduler="sync")
    assert (tracked.reads, tracked.peak <= 3) == (120, True)


def test_each_trial_and_each_variable_gets_its_own_matrix():
    x = np.stack([correlated(3, 900, seed=seed) * (seed + 1) for seed in range(2)])
    trials = xr.DataArray(da.from_array(x, (1, 3, 400)), dims=("trial", "channel", "time"))
    dataset = xr.Dataset({"a": trials, "b": trials[0]})
    white = dk.whiten(dataset, moments=dk.moments(dataset))
    for signal in (*white.a, white.b):
        np.testing.assert_allclose(np.cov(signal, ddof=0), np.eye(3), atol=1e-5)
    matrices = dk.whitening_matrix(dk.covariance(dataset))
    np.testing.assert_allclose(matrices.a[1], inverse_root(np.cov(x[1], ddof=0)), atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neighbors": 2}, "local whitening needs the channels' positions"),
        ({"method": "ica"}, "method must be"),
        ({"method": "pca", "neighbors": [[0], [1], [2]]}, "need method='zca'"),
        ({"neighbors": [[1], [1], [2]]}, "row 0 of neighbors"),
        ({"rcond": 2}, "rcond must be below 1"),
    ],
)
def test_wrong_options_are_refused_before_reading(options, message):
    with nothing_computes(), pytest.raises(ValueError, match=message):
        dk.whiten(da.ones((3, 10)), **options)


def test_other_mistakes():
    rec = recording(correlated(3, 100, np.int16), gain=[2.0, 2, 2])
    with pytest.raises(ValueError, match="must be square"):
        dk.whitening_matrix(rec)
    with pytest.raises(ValueError, match="not symmetric"):
        dk.whitening_matrix(np.triu(np.ones((3, 3))))
    with pytest.raises(ValueError, match="made for a signal in uV, but x is in count"):
        dk.mix_channels(rec, dk.whitening_matrix(dk.covariance(rec, calibrated=True)))
    with pytest.raises(ValueError, match="moments and x differ in 'channel'"):
        dk.whiten(rec[::-1], moments=dk.moments(rec))
