import numpy as np
import pytest

import dspk_dask as dk
from tests.io import writers

VALUES = writers.noise()
TWO_POINT_ZERO = {
    "acqApLfSy": "384,0,1",
    "snsSaveChanSubset": "0:3,384",
    "imAiRangeMax": 0.5,
    "imMaxInt": 8192,
    "imDatPrb_type": 21,
    "imDatPrb_pn": "NP2000",
    "~imroTbl": "(21,384)" + "".join(f"({number} 1 0 {number})" for number in range(384)),
}


def test_labels(tmp_path):
    rec = dk.open_recording(writers.spikeglx(tmp_path, VALUES))
    assert rec.channel.to_numpy().tolist() == ["AP0", "AP1", "AP2", "AP3"]
    np.testing.assert_allclose(rec.gain, [1.171875, 2.34375, 2.34375, 2.34375])
    np.testing.assert_array_equal(rec.y, [0, 0, 20, 20])
    np.testing.assert_allclose(rec.sample_shift, [0, 0, 1 / 13, 1 / 13])


def test_the_sync_wave_is_another_stream_and_not_in_the_median(tmp_path):
    path = writers.spikeglx(tmp_path, VALUES)
    expected = VALUES[1:] - np.median(VALUES[1:], axis=0)
    np.testing.assert_allclose(dk.reference(dk.open_recording(path)[1:]), expected)
    sync = dk.open_recording(path, stream="sync")
    np.testing.assert_array_equal(sync, writers.with_sync(VALUES)[-1:])
    assert "gain" not in sync.coords


def test_gains_and_sites_go_by_the_original_channel(tmp_path):
    rec = dk.open_recording(writers.spikeglx(tmp_path, VALUES, snsSaveChanSubset="2,10:12,768"))
    assert rec.channel.to_numpy().tolist() == ["AP2", "AP10", "AP11", "AP12"]
    np.testing.assert_allclose(rec.gain, 2.34375)
    np.testing.assert_array_equal(rec.y, [20, 100, 100, 120])


def test_a_probe_with_a_fixed_gain(tmp_path):
    rec = dk.open_recording(writers.spikeglx(tmp_path, VALUES, **TWO_POINT_ZERO))
    np.testing.assert_allclose(rec.gain, 0.762939453125)
    np.testing.assert_allclose(rec.sample_shift, [0, 0, 1 / 16, 1 / 16])


def test_an_unknown_probe_has_no_gain(tmp_path):
    path = writers.spikeglx(tmp_path, VALUES, imDatPrb_type=9999)
    with pytest.warns(dk.DataWarning, match="unknown type '9999'"):
        assert "gain" not in dk.open_recording(path).coords


def test_a_run_of_bands_and_triggers(tmp_path):
    for trigger in (1, 10):
        for band in ("ap", "lf"):
            writers.spikeglx(tmp_path, VALUES[:, trigger:], f"run_g0_t{trigger}.imec0.{band}")
    with pytest.raises(dk.RecordingError, match=r"0 \(run_g0_t1\), 1 \(run_g0_t10\)"):
        dk.open_recording(tmp_path)
    assert dk.open_recording(tmp_path, segment=1).shape == (4, 1270)
    lf = dk.open_recording(tmp_path, stream="lf", segment="t1")
    assert (lf.shape, lf.sample_rate) == ((4, 1279), 2500)
    np.testing.assert_allclose(lf.gain, 4.6875)
    np.testing.assert_array_equal(lf.y, [0, 0, 20, 20])
    table = dk.list_streams(tmp_path)
    assert set(table.stream) == {"imec0.ap", "imec0.ap-sync", "imec0.lf", "imec0.lf-sync"}
    assert len(table) == 8


def test_a_partial_last_frame_is_dropped_with_a_warning(tmp_path):
    path = writers.spikeglx(tmp_path, VALUES, fileSizeBytes=10**9)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.warns(dk.DataWarning, match="partial frame"):
        np.testing.assert_array_equal(dk.open_recording(path), VALUES[:, :-1])


def test_stated_options_must_agree_with_the_header(tmp_path):
    path = writers.spikeglx(tmp_path, VALUES)
    assert dk.open_recording(path, n_channels=5, sample_rate=30_000).shape == (4, 1280)
    with pytest.raises(dk.RecordingError, match=r"n_channels=8.*says 5"):
        dk.open_recording(path, n_channels=8)
    assert dk.open_recording(path, format="binary", n_channels=8, sample_rate=1).shape == (8, 800)


@pytest.mark.parametrize(("lost", "message"), [(".meta", r"ap\.meta"), (".bin", r"ap\.bin")])
def test_half_a_pair(tmp_path, lost, message):
    path = writers.spikeglx(tmp_path, VALUES)
    path.with_suffix(lost).unlink()
    for named in (tmp_path, *tmp_path.iterdir()):
        with pytest.raises(dk.RecordingError, match=message):
            dk.open_recording(named)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imSampRate": None}, "imSampRate is missing"),
        ({"imSampRate": "30000,5"}, "imSampRate is '30000,5'"),
        ({"nSavedChans": 4}, "nSavedChans is 4"),
        ({"~imroTbl": "(0,384)(0 0 0 500"}, "imroTbl is cut short"),
    ],
)
def test_a_damaged_header_names_the_key(tmp_path, changes, message):
    with pytest.raises(dk.RecordingError, match=rf"ap\.meta.*{message}"):
        dk.open_recording(writers.spikeglx(tmp_path, VALUES, **changes))
