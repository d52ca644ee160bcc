"""Where the samples of each signal lie, in each of Intan's three layouts."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dspk_dask._errors import RecordingError, warn_about_data
from dspk_dask.io.channels import calibration, unique_names
from dspk_dask.io.description import Description, Layout, Samples, Stream
from dspk_dask.io.files import PinnedFile, parsing, read_exactly, sibling
from dspk_dask.io.formats.intan.header import Header, Signal, read_rhd_header
from dspk_dask.io.records import Encoding, RecordSamples
from dspk_dask.io.tables import interleaved, whole_frames

KIND = "an Intan .rhd file"
NAMES = {
    Signal.AMPLIFIER: ("amplifier", "amp"),
    Signal.AUXILIARY: ("auxiliary", "aux"),
    Signal.SUPPLY: ("supply", "vdd"),
    Signal.ANALOG_IN: ("analogin", "board"),
    Signal.DIGITAL_IN: ("digitalin", "board"),
    Signal.DIGITAL_OUT: ("digitalout", "board"),
}
"""The name of each signal's file and stream, and the prefix of its channels' files."""
DIGITAL = (Signal.DIGITAL_IN, Signal.DIGITAL_OUT)
GAINS = {Signal.AMPLIFIER: 0.195, Signal.AUXILIARY: 37.4, Signal.SUPPLY: 74.8}
BOARD_RANGES = {0: (50.354, 0), 1: (152.59, 32768), 13: (312.5, 32768)}
"""For each board mode, the analog inputs' microvolts per count, and their count at 0 V."""


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".rhd" or _info_for(path).is_file()


def _info_for(path: Path) -> Path:
    is_signal_file = path.name.lower() in (f"{name}.dat" for name, _ in NAMES.values())
    return sibling((path.parent if is_signal_file else path) / "info.rhd", ".rhd")


def streams(path: Path) -> list[Stream]:
    named = path.stem.lower() if path.suffix.lower() == ".dat" else None
    path = _info_for(path) if named or path.is_dir() else path
    file = PinnedFile.at(path)
    with path.open("rb") as handle, parsing(path, KIND):
        header = read_rhd_header(handle)
    is_apart = file.size == header.size and (
        path.stem.lower() == "info" or sibling(path.with_name("amplifier.dat"), ".dat").exists()
    )
    describe = partial(_in_files, path) if is_apart else partial(_in_blocks, file)
    return [
        Stream(name, partial(describe, header, signal), "auxiliary" if signal else "neural")
        for signal, (name, _) in NAMES.items()
        if signal in header.channels and named in (None, name)
    ]


def _row_names(header: Header, signal: Signal) -> list[str]:
    """Digital lines are the bits of one word."""
    return [NAMES[signal][0]] if signal in DIGITAL else header.channels[signal]


def _described(
    path: Path, header: Header, signal: Signal, samples: Samples, rate: float, names: list[str]
) -> Description:
    gain, zero = GAINS.get(signal), 0
    if signal == Signal.ANALOG_IN:
        gain, zero = BOARD_RANGES.get(header.board_mode, (None, 0))
    elif signal == Signal.AMPLIFIER and samples.dtype.kind == "u":
        zero = 32768
    with parsing(path, KIND):
        labels = {"channel": unique_names(names)}
    labels |= calibration(len(names), gain, -zero * gain) if gain else {}
    return Description(samples, rate, np.arange(len(names)), labels)


def _in_blocks(file: PinnedFile, header: Header, signal: Signal) -> Description:
    lengths = dict.fromkeys(Signal, header.block_length)
    lengths |= {Signal.AUXILIARY: header.block_length // 4, Signal.SUPPLY: 1}
    starts, size = {}, 4 * header.block_length  # Timestamps come first.
    for each in Signal:
        starts[each] = size
        size += 2 * lengths[each] * len(_row_names(header, each)) if each in header.channels else 0
        size += 2 * header.n_temperatures if each == Signal.SUPPLY else 0
    n_blocks = whole_frames(file, size, header.size, "block")
    _warn_of_gaps(file, header, size, n_blocks)

    names, length = _row_names(header, signal), lengths[signal]
    runs = tuple(starts[signal] + 2 * length * row for row in range(len(names)))
    encoding = Encoding(np.dtype("<u2"), 2)
    samples = RecordSamples(file, encoding, header.size, size, n_blocks, length, runs)
    rate = header.sample_rate * length / header.block_length
    return _described(file.path, header, signal, samples, rate, names)


def _warn_of_gaps(file: PinnedFile, header: Header, block_bytes: int, n_blocks: int) -> None:
    stamps = np.empty((2, 1), "<u4")
    with file.opened() as handle:
        for stamp, block in zip(stamps, (0, n_blocks - 1), strict=True):
            read_exactly(handle, header.size + block * block_bytes, stamp)
    expected = (n_blocks - 1) * header.block_length
    if stamps[1, 0] and (lost := (int(stamps[1, 0]) - int(stamps[0, 0]) - expected) % 2**32):
        warn_about_data(
            f"the timestamps of {file.path} are not continuous: they end {lost:,} samples late. "
            "Samples were lost, or the file is damaged"
        )


def _in_files(info: Path, header: Header, signal: Signal) -> Description:
    """Here the slower signals are stored at the amplifiers' rate."""
    name, prefix = NAMES[signal]
    word = np.dtype("<i2" if signal == Signal.AMPLIFIER else "<u2")
    whole, names = sibling(info.with_name(f"{name}.dat"), ".dat"), header.channels[signal]
    apart = [sibling(info.parent / f"{prefix}-{each}.dat", ".dat") for each in names]
    samples: Samples
    if whole.exists() or not apart[0].exists():
        names = _row_names(header, signal)
        samples = interleaved(whole, len(names), word)
    else:
        parts = tuple(interleaved(path, 1, word) for path in apart)
        for path, part in zip(apart, parts, strict=True):
            if part.shape != parts[0].shape:
                raise RecordingError(f"{path} and {apart[0]} differ in length: one was cut short")
        samples = StackedSamples(parts, (len(parts), parts[0].shape[1]), parts[0].dtype)
    return _described(info, header, signal, samples, header.sample_rate, names)


@dataclass(frozen=True)
class StackedSamples:
    """A file for each channel."""

    parts: tuple[Samples, ...]
    shape: tuple[int, int]
    dtype: np.dtype
    layout: Layout = "planar"

    def read_into(self, out: np.ndarray, start: int) -> None:
        for row, part in zip(out, self.parts, strict=True):
            part.read_into(row[None], start)
