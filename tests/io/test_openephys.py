"""Open Ephys: its folders, its kinds of channel, and its Neuropixels probes."""

import re

import numpy as np
import pytest

import dspk_dask as dk
from tests.io import writers
from tests.io.test_formats import names

VALUES = writers.noise()


def test_from_any_level(tmp_path):
    data = writers.openephys(tmp_path, VALUES).with_name("continuous") / "Rhythm/continuous.dat"
    for path in (data, *data.parents[:6]):
        rec = dk.open_recording(path)
        assert names(rec) == ["CH1", "CH2", "CH3", "CH4"]
        np.testing.assert_allclose(rec.gain, 0.195)
    np.testing.assert_allclose(dk.open_recording(tmp_path, stream="adc").gain, [150])


def test_warns_of_a_channel_with_another_unit(tmp_path):
    path = writers.openephys(tmp_path, VALUES)
    path.write_text(path.read_text().replace("uV", "deg", 1))
    with pytest.warns(dk.DataWarning, match="left out.*'deg'"):
        assert names(dk.open_recording(path)) == ["CH2", "CH3", "CH4"]


def test_nodes_bands_and_experiments(tmp_path):
    places = ["experiment1/recording2", "experiment1/recording10", "experiment2/recording1"]
    for node in (101, 102):
        for number, place in enumerate(places):
            place = f"Record Node {node}/{place}"
            writers.openephys(tmp_path, VALUES[:, number + node :], place, ("A-AP", "A-LFP"))
    with pytest.raises(dk.RecordingError, match=r"several streams.*101#A-AP.*102#A-AP"):
        dk.open_recording(tmp_path)
    with pytest.raises(dk.RecordingError, match=r"2 \(experiment2/recording1\)"):
        dk.open_recording(tmp_path, stream="102")
    np.testing.assert_array_equal(
        dk.open_recording(tmp_path, stream="102", segment=1), VALUES[:, 103:]
    )
    band = tmp_path / "Record Node 101" / places[0] / "continuous/A-LFP"
    assert set(dk.list_streams(band).kind) == {"lf", "auxiliary"}


def neuropixels(folder, numbers, chain):
    """A 1.0 probe on its first bank, of which the channels with these names' numbers were saved."""
    stream = "Neuropix-PXI-100.ProbeA-AP"
    path = writers.openephys(folder, writers.noise(len(numbers), 3), streams=[stream])
    parts = re.split(r"CH\d+", path.read_text())
    path.write_text(
        parts[0] + "".join(f"AP{n}{p}" for n, p in zip(numbers, parts[1:], strict=True))
    )
    electrodes = " ".join(f'CH{number}="{number}"' for number in range(384))
    order = "".join(f'<CH index="{383 - number}"/>' for number in range(384))
    processors = {
        "map": f"""<PROCESSOR name="Channel Map"><STREAM name="ProbeA-AP"/>
            <CUSTOM_PARAMETERS><STREAM>{order}</STREAM></CUSTOM_PARAMETERS></PROCESSOR>""",
        "node": '<PROCESSOR name="Record Node"/>',
    }
    (folder / "Record Node 101/settings.xml").write_text(
        f"""<SETTINGS><INFO><VERSION>0.6.7</VERSION></INFO><SIGNALCHAIN>
        <PROCESSOR name="Neuropix-PXI" libraryVersion="0.6.0" nodeId="100">
        <STREAM name="ProbeA-AP"/><EDITOR><NP_PROBE probe_part_number="NP1000">
        <SELECTED_ELECTRODES {electrodes}/></NP_PROBE></EDITOR></PROCESSOR>
        {"".join(processors[name] for name in chain)}</SIGNALCHAIN></SETTINGS>"""
    )
    return dk.open_recording(path)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "channels",
    [np.arange(384)[::-1], np.arange(384), np.array([383, 5, 0])],
    ids=["after the map", "before the map", "a few"],
)
def test_sites_and_delays_follow_a_channel_map(tmp_path, channels, first):
    rec = neuropixels(tmp_path, channels + first, ["node", "map", "node"])
    np.testing.assert_array_equal(rec.y, channels // 2 * 20)
    np.testing.assert_allclose(rec.sample_shift, channels // 2 % 12 / 13)


@pytest.mark.parametrize("chain", [["map", "node"], ["node"]])
def test_sites_that_cannot_be_told_are_not_guessed(tmp_path, chain):
    with pytest.warns(dk.DataWarning, match="no positions"):
        assert "y" not in neuropixels(tmp_path, [7, 5, 6], chain).coords
