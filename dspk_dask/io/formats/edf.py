"""EDF, EDF+ and BDF. Each sample rate is a stream, and each unbroken stretch a segment.

The header is a table of fixed-width text. Reading it here keeps the samples on disk and at their
own rates, which MNE and edfio do not both do.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from io import FileIO
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dspk_dask._errors import RecordingError, warn_about_data
from dspk_dask._numbers import positive_integer, positive_number
from dspk_dask.io.channels import calibration, is_trigger, microvolts_per, unique_names
from dspk_dask.io.description import Description, Stream
from dspk_dask.io.files import PinnedFile, parsing
from dspk_dask.io.headers import decoded
from dspk_dask.io.records import Encoding, RecordSamples
from dspk_dask.io.tables import whole_frames

KIND = "an EDF or BDF file"
FIELD_WIDTHS = {"label": 16, "transducer": 80, "unit": 8, "physical_min": 8, "physical_max": 8}
FIELD_WIDTHS |= {"digital_min": 8, "digital_max": 8, "filter": 80, "length": 8, "reserved": 32}
ANNOTATIONS = ("EDF Annotations", "BDF Annotations")
_MOST_SEGMENTS = 10_000


class Signal(NamedTuple):
    fields: dict[str, str]
    length: int
    """Samples in each record."""
    offset: int
    """Bytes before it in each record."""


class Header(NamedTuple):
    file: PinnedFile
    encoding: Encoding
    size: int
    record_bytes: int
    record_seconds: float
    stated_records: int
    may_have_gaps: bool
    signals: list[Signal]

    def rate(self, length: int) -> float:
        """From the decimal as written, so that 70 samples in 0.07 s are exactly 1000 Hz."""
        return float(length / Fraction(repr(self.record_seconds)))


def recognises(path: Path) -> bool:
    return path.suffix.lower() in (".edf", ".bdf")


def streams(path: Path) -> list[Stream]:
    file = PinnedFile.at(path)
    with file.opened() as handle, parsing(path, KIND):
        header = _read_header(file, handle)
        groups: dict[tuple[int, str], list[Signal]] = defaultdict(list)
        for signal in header.signals:
            if signal.fields["label"] not in ANNOTATIONS:
                groups[signal.length, _role(signal)].append(signal)
        if not groups:
            raise RecordingError(f"{path} holds annotations and no signal")
        positive_number(header.record_seconds, "the duration of a record")
        rates = {length: header.rate(length) for length, _ in groups}
        segments = _segments(header, handle)
    return [
        Stream(
            f"{rates[length]:.10g} Hz {role}".strip(),
            partial(_describe, header, signals, records),
            "auxiliary" if role else "neural",
            number,
        )
        for (length, role), signals in groups.items()
        for number, records in enumerate(segments)
    ]


def _role(signal: Signal) -> str:
    if is_trigger(signal.fields["label"]):
        return "trigger"
    return "" if microvolts_per(signal.fields["unit"]) else "auxiliary"


def _read_header(file: PinnedFile, handle: FileIO) -> Header:
    fixed = handle.read(256)
    is_bdf = fixed.startswith(b"\xffBIOSEMI")
    if len(fixed) < 256 or not (is_bdf or fixed.startswith(b"0")):
        raise ValueError("it does not start with the 256 bytes of such a header")
    encoding = Encoding(np.dtype("<i4"), 3) if is_bdf else Encoding(np.dtype("<i2"), 2)
    n_signals = _count(_text(fixed[252:256]), "the number of signals")
    size, table = 256 * (n_signals + 1), handle.read(256 * n_signals)
    if 256 + len(table) != size or _number(_text(fixed[184:192]), "the header's size") != size:
        raise ValueError(f"its header does not have the {size:,} bytes of {n_signals} signals")

    rows: list[dict[str, str]] = [{} for _ in range(n_signals)]
    at = 0
    for name, width in FIELD_WIDTHS.items():
        for row in rows:
            row[name], at = _text(table[at : at + width]), at + width
    lengths = [_count(row["length"], "the number of samples in a record") for row in rows]
    offsets = list(accumulate((length * encoding.size for length in lengths), initial=0))
    return Header(
        file,
        encoding,
        size,
        record_bytes=offsets[-1],
        record_seconds=_number(_text(fixed[244:252]), "the duration of a record"),
        stated_records=int(_number(_text(fixed[236:244]), "the number of records")),
        may_have_gaps=fixed[195:197] == b"+D",
        signals=list(map(Signal, rows, lengths, offsets)),
    )


def _text(field: bytes) -> str:
    return decoded(field.replace(b"\x83\xca", b"u")).strip(" \0")  # That is Shift JIS for µ.


def _number(text: str, name: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{name} is {text!r}, not a number") from None


def _count(text: str, name: str) -> int:
    return positive_integer(int(text) if text.isdecimal() else text, name)


def _segments(header: Header, handle: FileIO) -> list[range]:
    n_records = whole_frames(header.file, header.record_bytes, header.size, "record")
    if header.stated_records not in (-1, n_records):
        warn_about_data(
            f"{header.file.path} holds {n_records:,} whole records, which are all read, and its "
            f"header says {header.stated_records:,}"
        )
    if not header.may_have_gaps:
        return [range(n_records)]
    clock = next((each for each in header.signals if each.fields["label"] in ANNOTATIONS), None)
    if clock is None:
        raise ValueError("it is marked as discontinuous, and has no annotations that say where")

    @cache
    def delay(record: int) -> float:
        handle.seek(header.size + record * header.record_bytes + clock.offset)
        if not (onset := re.match(rb"[+-]\d+(\.\d*)?(?=\x14)", handle.read(40))):
            raise ValueError(f"record {record} does not say when it starts")
        return float(onset[0]) - record * header.record_seconds

    half_sample = 0.5 * header.record_seconds / max(each.length for each in header.signals)
    edges = [0, *_jumps(delay, n_records, half_sample), n_records]
    return [range(*ends) for ends in pairwise(edges)]


def _jumps(delay: Callable[[int], float], n_records: int, tolerance: float) -> list[int]:
    """Records never overlap, so their delay only grows, and bisection finds where."""
    jumps, pending = [], [(0, n_records - 1)]
    while pending:
        first, last = pending.pop()
        if abs(delay(last) - delay(first)) <= tolerance:
            continue
        if last - first > 1:
            pending += [((first + last) // 2, last), (first, (first + last) // 2)]
        else:
            jumps.append(last)
        if len(jumps) > _MOST_SEGMENTS:
            raise ValueError(f"it has more than {_MOST_SEGMENTS:,} gaps in time")
    return jumps


def _describe(header: Header, signals: list[Signal], records: range) -> Description:
    length = signals[0].length
    samples = RecordSamples(
        header.file,
        header.encoding,
        header.size + records.start * header.record_bytes,
        header.record_bytes,
        len(records),
        length,
        tuple(signal.offset for signal in signals),
    )
    labels = {"channel": unique_names(signal.fields["label"] for signal in signals)}
    if not _role(signals[0]):
        with parsing(header.file.path, KIND):
            labels |= _calibration(header.file.path, signals)
    return Description(samples, header.rate(length), np.arange(len(signals)), labels)


def _calibration(path: Path, signals: list[Signal]) -> dict[str, np.ndarray]:
    gains, offsets = [], []
    for fields, _, _ in signals:
        low, high, digital_low, digital_high = (
            _number(fields[key], f"the {key} of {fields['label']!r}")
            for key in ("physical_min", "physical_max", "digital_min", "digital_max")
        )
        if low == high or digital_low == digital_high:
            warn_about_data(
                f"{fields['label']!r} has an empty range in {path}, so the recording has no gain. "
                "Pass gain= in µV per count"
            )
            return {}
        unit = microvolts_per(fields["unit"]) or 1
        gains.append(unit * (high - low) / (digital_high - digital_low))
        offsets.append(unit * low - gains[-1] * digital_low)
    return calibration(len(signals), gains, offsets)
