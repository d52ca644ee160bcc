"""NWB (HDF5): each `ElectricalSeries` is a stream, named by its path in the file."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dspk_dask._errors import RecordingError, warn_about_data
from dspk_dask._numbers import positive_number
from dspk_dask.io.channels import calibration, group_numbers, microvolts_per, unique_names
from dspk_dask.io.description import Description, Samples, Stream, StreamKind
from dspk_dask.io.files import PinnedFile, parsing
from dspk_dask.io.flat import FlatSamples
from dspk_dask.io.hdf5 import DatasetSamples, has_plain_type, open_hdf5
from dspk_dask.io.tables import require_signal
from dspk_dask.io.timestamps import even_step, usual_step

KIND = "an NWB file"


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".nwb"


def streams(path: Path) -> list[Stream]:
    names = []

    def visit(name: str, item: Any) -> None:
        if _text(item.attrs.get("neurodata_type", "")) == "ElectricalSeries":
            names.append(name)

    with parsing(path, KIND), open_hdf5(path) as root:
        root.visititems(visit)
    if not names:
        raise RecordingError(f"{path} holds no ElectricalSeries")
    return [Stream(name, partial(_describe, path, name), _kind(name)) for name in names]


def _kind(name: str) -> StreamKind:
    return "lf" if re.search(r"(?i:lfp)|LF(?![a-z])", name) else "neural"


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _describe(path: Path, name: str) -> Description:
    with parsing(path, KIND), open_hdf5(path) as root:
        series = root[name]
        data = series["data"]
        samples = _samples(data)
        n_channels = samples.shape[0]
        labels = _calibration(series, n_channels) | _electrodes(path, series, n_channels)
        chunk_length = data.chunks[0] if data.chunks else 1
        rows = np.arange(n_channels)
        return Description(samples, _rate(path, series), rows, labels, chunk_length=chunk_length)


def _samples(data: Any) -> Samples:
    file = PinnedFile.at(Path(data.file.filename))  # The data may be linked from another file.
    shape = require_signal(file.path, data.shape[::-1], data.dtype)
    if has_plain_type(data) and (offset := data.id.get_offset()) is not None:
        return FlatSamples(file, shape, data.dtype, offset)
    return DatasetSamples(file, data.name, shape, data.dtype.newbyteorder("="))


def _calibration(series: Any, n_channels: int) -> dict[str, np.ndarray]:
    attrs = series["data"].attrs
    unit = microvolts_per(_text(attrs.get("unit", "volts")))
    if unit is None:
        return {}
    gain = unit * float(attrs.get("conversion", 1))
    if "channel_conversion" in series:
        if series["channel_conversion"].shape != (n_channels,):
            raise ValueError(f"channel_conversion does not have {n_channels} values")
        gain = gain * series["channel_conversion"][:].astype(np.float64)
    return calibration(n_channels, gain, unit * float(attrs.get("offset", 0)))


def _electrodes(path: Path, series: Any, n_channels: int) -> dict[str, np.ndarray]:
    region = series["electrodes"]
    if region.shape != (n_channels,):
        warn_about_data(
            f"{series.name} in {path} has {n_channels} channels and names {region.size} "
            "electrodes, so the channels have no names or positions"
        )
        return {}
    table = region.file[region.attrs["table"]]
    rows, order = np.unique(region[:], return_inverse=True)

    def column(name: str) -> np.ndarray:
        return table[name][rows][order]

    labels = {"channel": column("id")}
    if "channel_name" in table or len(set(labels["channel"])) < n_channels:
        names = column("channel_name" if "channel_name" in table else "id")
        labels["channel"] = unique_names(map(_text, names))
    if "rel_x" in table and "rel_y" in table:
        x, y = (column(name).astype(np.float64) for name in ("rel_x", "rel_y"))
        labels |= {"x": x, "y": y} if np.isfinite([x, y]).all() else {}
    if "group_name" in table:
        labels["shank"] = group_numbers(map(_text, column("group_name")))
    if "inter_sample_shift" in table:
        shifts = column("inter_sample_shift").astype(np.float64)
        labels |= {"sample_shift": shifts} if np.isfinite(shifts).all() else {}
    return labels


def _rate(path: Path, series: Any) -> float:
    if "starting_time" in series:
        return positive_number(float(series["starting_time"].attrs["rate"]), "its rate")
    times = series["timestamps"]
    if len(times) < 2:
        raise ValueError(f"{series.name} has too few timestamps to have a rate")
    if (step := even_step(times)) is None:
        warn_about_data(
            f"the timestamps of {series.name} in {path} are not evenly spaced. The samples are "
            "read as if they were"
        )
        step = usual_step(times)
    return 1 / positive_number(step, "the step between its timestamps")
