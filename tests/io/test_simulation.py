import numpy as np
import pytest
import xarray as xr
from scipy import signal

import dspk_dask as dk


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "a.bin"
    rec, peaks = dk.simulate(path, n_channels=48, seconds=3, n_units=4)
    sos = signal.butter(3, 300, "highpass", fs=30_000, output="sos")
    return rec, peaks, signal.sosfiltfilt(sos, rec.to_numpy())


def test_the_recording_and_its_table(simulated):
    rec, peaks, _ = simulated
    assert (rec.shape, rec.dtype, rec.sample_rate) == ((48, 90_000), np.int16, 30_000)
    assert {"gain", "offset", "x", "y", "shank"} < set(rec.coords)
    assert peaks.sample_index.dtype == np.int64
    assert (np.diff(peaks.sample_index) >= 0).all()
    assert np.unique(peaks.unit).tolist() == [0, 1, 2, 3]
    for _, unit in peaks.groupby("unit"):
        assert np.diff(unit.sample_index).min() >= 100


def test_the_spikes_are_where_the_table_says(simulated):
    _, peaks, fast = simulated
    noise = np.median(np.abs(fast)) / 0.6745
    at_peak = fast[peaks.channel_index, peaks.sample_index]
    assert at_peak.max() < -8 * noise
    assert np.median(at_peak / peaks.amplitude) == pytest.approx(1, abs=0.15)
    for _, unit in peaks.groupby("unit"):
        mean = np.mean([fast[:, at - 20 : at + 40] for at in unit.sample_index.to_numpy()], axis=0)
        channel, lag = np.unravel_index(mean.argmin(), mean.shape)
        assert channel == unit.channel_index[0]
        assert abs(lag - 20) <= 1
    times = np.flatnonzero(fast.min(axis=0) < -7 * noise)
    assert np.abs(times[:, None] - peaks.sample_index.to_numpy()).min(axis=1).max() < 15


def test_the_noise_is_shared_and_has_slow_waves(tmp_path):
    rec, peaks = dk.simulate(tmp_path / "a.zarr", n_channels=32, seconds=1, n_units=0)
    fast = np.corrcoef(np.diff(rec.to_numpy()))[0]
    assert fast[2] > fast[4] > fast[30] > 0.2
    assert rec.std() > 3 * rec.diff("time").std() / 2**0.5
    assert peaks.sizes["peak"] == 0


def test_only_the_seed_changes_the_samples(tmp_path, monkeypatch):
    options = {"n_channels": 3, "seconds": 1.1, "n_units": 30}
    first = dk.simulate(tmp_path / "a.bin", **options)
    monkeypatch.setattr("dspk_dask.io.simulation.samples_per_block", lambda _: 1001)
    for ours, theirs in zip(first, dk.simulate(tmp_path / "b.bin", **options), strict=True):
        xr.testing.assert_identical(ours, theirs)
    assert (dk.simulate(tmp_path / "c.bin", seed=1, **options)[0] != first[0]).mean() > 0.9


@pytest.mark.parametrize(
    "options", [{"n_channels": 0}, {"seconds": 0}, {"n_units": -1}, {"seed": None}]
)
def test_bad_arguments(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dk.simulate(tmp_path / "a.bin", **options)
