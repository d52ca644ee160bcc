"""Public files against the answers of other readers."""

import json
import shutil

import numpy as np
import pytest

import dspk_dask as dk


def entries(public_data, folders):
    recordings = json.loads((public_data / "expected.json").read_text())["recordings"]
    return [entry for entry in recordings if entry["path"].split("/")[0] in folders]


def check(entry, path):
    rec = dk.open_recording(path, **entry.get("options", {}))
    assert rec.sizes["channel"] == entry["n_channels"]
    assert rec.attrs["sample_rate"] == pytest.approx(entry["sample_rate"], rel=1e-12)
    if "gain" in entry:
        np.testing.assert_allclose(rec.gain, entry["gain"], rtol=1e-12)
    if "last_minus_first_position" in entry:
        span = [float(axis[-1] - axis[0]) for axis in (rec.x, rec.y)]
        assert span == entry["last_minus_first_position"]
    assert rec.sizes["time"] == entry.get("n_samples", 3)
    if expected := entry.get("covariance"):
        values = rec * rec.gain if expected["unit"] == "uV" else rec
        cov = np.cov(values.to_numpy(), ddof=0)
        found = [np.trace(cov), cov[0, 0], cov[0, 1]]
        assert found == pytest.approx([expected[key] for key in ("trace", "c00", "c01")], rel=1e-6)


@pytest.mark.parametrize("folder", ["raw", "spikeglx", "spikeglx_meta"])
def test_every_expected_answer(public_data, tmp_path, folder):
    chosen = entries(public_data, [folder])
    assert chosen
    for entry in chosen:
        path = public_data / entry["path"]
        if "stored_columns" in entry:
            path = tmp_path / path.name
            shutil.copyfile(public_data / entry["path"], path)
            np.zeros((3, entry["stored_columns"]), np.int16).tofile(path.with_suffix(".bin"))
        try:
            check(entry, path)
        except AssertionError as failure:
            failure.add_note(entry["path"])
            raise


def test_a_folder_of_probes_and_triggers(public_data):
    folder = public_data / "spikeglx/multi_trigger/5-19-2022-CI0"
    table = dk.list_streams(folder)
    neural = table[table.kind == "neural"]
    assert neural[["stream", "segment", "n_samples"]].to_numpy().tolist() == [
        ["imec0.ap", 0, 300],
        ["imec0.ap", 1, 300],
        ["imec1.ap", 0, 299],
        ["imec1.ap", 1, 299],
    ]
    assert dk.open_recording(folder, stream="imec1", segment=1).shape == (384, 299)


def test_probes_with_the_same_file_name(public_data):
    folder = public_data / "spikeglx/multi_probe_multi_dock_multi_shank_filename_without_info"
    with pytest.raises(dk.RecordingError, match=r"probe_1/imec.ap.*probe_3/imec.ap"):
        dk.open_recording(folder)
    chosen = dk.open_recording(folder, stream="probe_2")
    assert chosen.identical(dk.open_recording(folder / "probe_2/npx.imec.ap.bin"))


def test_ni_channels(public_data):
    folder = public_data / "spikeglx/Noise4Sam_g0"
    stored = np.fromfile(folder / "Noise4Sam_g0_t0.nidq.bin", np.int16).reshape(-1, 9).T
    analog = dk.open_recording(folder, stream="nidq")
    np.testing.assert_array_equal(analog, stored[:8])
    np.testing.assert_allclose(analog.gain, 2e6 / 32768)
    np.testing.assert_array_equal(dk.open_recording(folder, stream="digital"), stored[8:])


def test_delays_are_unknown_after_catgt(public_data):
    folder = public_data / "spikeglx/multi_trigger/CatGT-A"
    assert "sample_shift" not in dk.open_recording(folder, stream="imec0").coords
