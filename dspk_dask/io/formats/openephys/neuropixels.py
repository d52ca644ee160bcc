"""Positions and ADC delays of a Neuropixels probe, from the experiment's `settings.xml`."""

import string
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dspk_dask._errors import RecordingError, warn_about_data
from dspk_dask.io.files import parsing
from dspk_dask.io.formats.neuropixels_sites import adc_delays, site_positions
from dspk_dask.io.headers import read_header


def probe_labels(
    experiment: Path, stream: str, names: np.ndarray, band: str
) -> dict[str, np.ndarray]:
    number = experiment.name.removeprefix("experiment")
    settings = experiment.with_name("settings.xml" if number == "1" else f"settings_{number}.xml")
    if not settings.exists():
        return {}
    try:
        with parsing(settings, "the settings of a Neuropixels probe"):
            probe, contacts = _contacts(
                ElementTree.fromstring(read_header(settings)), stream, names
            )
    except RecordingError as fault:
        warn_about_data(f"the recording has no positions, so pass probe=. {fault}")
        return {}
    return site_positions(probe, contacts) | adc_delays(probe, contacts, band)


def _contacts(
    settings: ElementTree.Element, stream: str, names: np.ndarray
) -> tuple[Any, np.ndarray]:
    """The probe, and its contact for each channel."""
    if not _remove_processors(settings, "Channel Map"):
        probe = _probe(settings, stream)
        if probe.get_contact_count() != len(names):
            raise ValueError(f"it has {probe.get_contact_count()} sites, not {len(names)}")
        return probe, np.arange(len(names))
    # probeinterface applies a map to every record node, even one that comes before it, and leaves
    # the ADCs' turns unmoved. The names keep the acquired numbers, so they are followed instead.
    _remove_processors(settings, "Record Node")
    probe = _probe(settings, stream)
    numbers = np.array([int(name.lstrip(string.ascii_letters)) for name in names])
    # Versions differ in whether they count from 0 or from 1.
    firsts = [
        n for n in (0, 1) if n <= numbers.min() and numbers.max() < n + probe.get_contact_count()
    ]
    if len(firsts) != 1:
        raise ValueError("it has a Channel Map, and the channels' names do not tell their sites")
    return probe, numbers - firsts[0]


def _remove_processors(settings: ElementTree.Element, name: str) -> int:
    found = [
        (chain, processor)
        for chain in settings.findall("SIGNALCHAIN")
        for processor in chain.findall("PROCESSOR")
        if name in processor.get("name", "")
    ]
    for chain, processor in found:
        chain.remove(processor)
    return len(found)


def _probe(settings: ElementTree.Element, stream: str) -> Any:
    from probeinterface import read_openephys_neuropixels

    with tempfile.TemporaryDirectory() as folder:
        ElementTree.ElementTree(settings).write(path := Path(folder, "settings.xml"))
        return read_openephys_neuropixels(path, stream)
