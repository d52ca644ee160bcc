"""BrainVision: a `.vhdr` text header beside a flat file of samples."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from dspk_dask._errors import RecordingError, listed, warn_about_data
from dspk_dask._limits import MAX_CHANNELS
from dspk_dask._numbers import positive_number
from dspk_dask.io.channels import calibration, is_trigger, microvolts_per, unique_names
from dspk_dask.io.description import Description, Stream
from dspk_dask.io.files import PinnedFile, parsing
from dspk_dask.io.flat import FlatSamples
from dspk_dask.io.headers import read_header
from dspk_dask.io.paths import sibling
from dspk_dask.io.tables import interleaved

KIND = "a BrainVision header"
WORDS = {"INT_16": "i2", "UINT_16": "u2", "INT_32": "i4", "IEEE_FLOAT_32": "f4"}
SECTIONS = ("common infos", "binary infos", "channel infos")
NEW_SEGMENT = re.compile(r"\bMk\d+ *= *New Segment *,[^,\r\n]*, *(\d{1,18})", re.I)


class Channel(NamedTuple):
    row: int
    name: str
    gain: float | None
    """None where it is not a voltage signal."""


class Header:
    def __init__(self, path: Path) -> None:
        self.path, section = path, ""
        self._values: dict[str, set[str]] = defaultdict(set)
        text = read_header(path)
        lines = text.splitlines()
        for line in lines:
            key, is_entry, value = (part.strip() for part in line.partition("="))
            if key.startswith("["):
                section = key.strip("[] ").lower()
            elif is_entry and section in SECTIONS:
                self._values[key.lower()].add(value)
        if section == "channel infos" and text[-1] not in "\r\n" and _is_stub(*lines[-2:]):
            raise ValueError(f"it is cut short, at {lines[-1]!r:.60}")

    def text(self, key: str, default: str | None = None) -> str:
        values = self._values.get(key.lower(), set() if default is None else {default})
        if len(values) != 1:
            raise ValueError(f"{key} has several values" if values else f"{key} is missing")
        return next(iter(values))

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        if (value := self.text(key, default).upper()) not in choices:
            raise ValueError(f"{key} is {value!r:.40}; it can be {' or '.join(choices)}")
        return value


def _is_stub(previous: str, last: str) -> bool:
    """Whether a channel's entry stops short of the resolution and unit of the one before."""
    whole, part = (line.split(",", 2)[-1].strip() for line in (previous, last))
    return whole != part and whole.startswith(part)


def recognises(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".vhdr" or (
        suffix in (".eeg", ".dat", ".vmrk") and sibling(path, ".vhdr").is_file()
    )


def streams(path: Path) -> list[Stream]:
    path = path if path.suffix.lower() == ".vhdr" else sibling(path, ".vhdr")
    with parsing(path, KIND):
        header = Header(path)
        count = header.text("NumberOfChannels")
        if not (count.isdecimal() and 0 < int(count) <= MAX_CHANNELS):
            raise ValueError(f"NumberOfChannels is {count!r:.40}, not from 1 to {MAX_CHANNELS:,}")
        if header.text(f"Ch{int(count) + 1}", ""):
            raise ValueError(f"NumberOfChannels is {count}, and it lists more")
        channels = [_channel(row, header.text(f"Ch{row + 1}")) for row in range(int(count))]
    signal = [each for each in channels if each.gain is not None]
    others = [each for each in channels if each.gain is None]
    describe = partial(_describe, header, len(channels))
    found = [Stream("signal", partial(describe, signal))] if signal else []
    return found + ([Stream("auxiliary", partial(describe, others), "auxiliary")] if others else [])


def _channel(row: int, entry: str) -> Channel:
    """An entry is `name,reference,resolution,unit`."""
    fields = [field.strip() for field in entry.split(",")]
    name, _, resolution, unit = [*fields, ""][:4] if len(fields) > 2 else [""] * 4
    if len(fields) < 3 or unit.isdecimal():
        raise ValueError(
            f"Ch{row + 1} is {entry!r:.60}, not name,reference,resolution,unit with a decimal point"
        )
    scale = None if is_trigger(name) else microvolts_per(unit or "µV")
    return Channel(row, name.replace(r"\1", ","), scale and scale * float(resolution or 1))


def _describe(header: Header, n_stored: int, channels: list[Channel]) -> Description:
    with parsing(header.path, KIND):
        interval = positive_number(float(header.text("SamplingInterval")), "SamplingInterval")
        labels = {"channel": unique_names(each.name for each in channels)}
        if channels[0].gain is not None:
            labels |= calibration(len(channels), [each.gain for each in channels])
        rate = positive_number(1e6 / interval, "the sample rate")
        rows = np.array([each.row for each in channels])
        _warn_of_pauses(sibling(header.path, ".vmrk"))
        return Description(_samples(header, n_stored), rate, rows, labels)


def _warn_of_pauses(markers: Path) -> None:
    """The recorder marks where it was started again, and Analyzer where each epoch begins."""
    try:
        starts = {int(number) - 1 for number in NEW_SEGMENT.findall(read_header(markers))}
    except RecordingError:
        return  # The samples do not depend on the markers.
    # Some recorders repeat the opening marker at the second sample.
    if pauses := sorted(start for start in starts if start > 1):
        warn_about_data(
            f"{markers} says that a new segment starts at sample {listed(pauses, 5)}. The samples "
            "are read as if evenly spaced, so cut them there before filtering"
        )


def _samples(header: Header, n_stored: int) -> FlatSamples:
    header.choice("DataFormat", ("BINARY",))
    header.choice("DataType", ("TIMEDOMAIN",), "TIMEDOMAIN")
    for key in ("DataOffset", "TrailerSize", "SegmentHeaderSize", "ChannelOffset"):
        header.choice(key, ("0",), "0")
    order = ">" if header.choice("UseBigEndianOrder", ("YES", "NO"), "NO") == "YES" else "<"
    word = np.dtype(order + WORDS[header.choice("BinaryFormat", tuple(WORDS))])
    data, stated = _data_file(header), int(header.text("DataPoints", "0"))
    if header.choice("DataOrientation", ("MULTIPLEXED", "VECTORIZED")) == "MULTIPLEXED":
        samples = interleaved(data, n_stored, word)
        if stated not in (0, samples.shape[1]):
            warn_about_data(
                f"{data} holds {samples.shape[1]:,} samples, which are all read, and DataPoints "
                f"in {header.path} is {stated:,}"
            )
        return samples
    file = PinnedFile.at(data)
    n_samples = stated or file.size // (n_stored * word.itemsize)
    if n_samples < 1 or file.size != n_stored * n_samples * word.itemsize:
        raise RecordingError(
            f"{data} has {file.size:,} bytes, which are not the {n_stored} whole channels that "
            f"{header.path} describes. It was cut short"
        )
    return FlatSamples(file, (n_stored, n_samples), word, layout="planar")


def _data_file(header: Header) -> Path:
    name = PureWindowsPath(header.text("DataFile")).name.replace("$b", header.path.stem)
    named = header.path.parent / name
    if (named := sibling(named, named.suffix.lower()) if not named.exists() else named).is_file():
        return named
    # Renaming the files leaves the old name in the header.
    if not (renamed := sibling(header.path, named.suffix.lower() or ".eeg")).is_file():
        raise RecordingError(f"{header.path} names the data file {name!r:.80}, which is missing")
    warn_about_data(f"{header.path} names {name!r:.80}, which is missing, so {renamed} is read")
    return renamed
