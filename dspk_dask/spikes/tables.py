"""The table of peaks: made by detection, and read back for snippets."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dspk_dask._errors import warn_about_data
from dspk_dask._labels import Labels
from dspk_dask._operands import small_operand


def peak_table(
    labels: Labels,
    ndim: int,
    rate: float,
    items: np.ndarray,
    samples: np.ndarray,
    channels: np.ndarray,
    amplitudes: np.ndarray,
) -> xr.Dataset:
    batch_dims = labels.batch_dims(ndim)
    columns: dict[str, Any] = {
        f"{dim}_index": ("peak", items[:, k], {"dim": str(dim)}) for k, dim in enumerate(batch_dims)
    }
    columns["sample_index"], columns["channel_index"] = ("peak", samples), ("peak", channels)
    columns["amplitude"] = ("peak", amplitudes, {"units": labels.units} if labels.units else {})
    times = _times_of(labels, samples)
    return xr.Dataset(columns, {} if times is None else {"time": times}, {"sample_rate": rate})


def index_column(peaks: Any, name: str, limit: int, length: int | None = None) -> np.ndarray:
    if not (isinstance(peaks, Mapping) or hasattr(peaks, "columns")) or name not in peaks:
        raise ValueError(f"peaks has no {name!r}: pass the Dataset that detect_peaks gives")
    values = small_operand(peaks[name])
    if values.ndim != 1 or length not in (None, len(values)):
        raise ValueError(f"peaks[{name!r}] has shape {values.shape}, not one value for each peak")
    is_whole = values.dtype.kind == "f" and (values == np.rint(values)).all()  # as after `where`
    if values.size and values.dtype.kind not in "iu" and not is_whole:
        raise TypeError(f"peaks[{name!r}] must hold integers, not {values.dtype}")
    if (outside := (values < 0) | (values >= limit)).any():
        raise ValueError(
            f"peaks[{name!r}] holds {values[outside][0]}, outside 0 to {limit - 1}: were the peaks "
            "found in another slice of the signal?"
        )
    return values.astype(np.int64)


def coordinates_of(peaks: Any) -> dict[Hashable, xr.Variable]:
    """What a snippet keeps of its peak, so that results can be assigned to the table again."""
    coords = peaks.coords.variables if isinstance(peaks, xr.Dataset) else {}
    return {name: value for name, value in coords.items() if value.dims == ("peak",)}


def check_origin(peaks: Any, labels: Labels, ndim: int, samples: np.ndarray, reach: int) -> None:
    """Compare what a table says about its signal with this one. Peaks may have moved by `reach`."""
    if not isinstance(peaks, xr.Dataset):
        return
    for name, column in peaks.data_vars.items():
        dim = column.attrs.get("dim")
        is_lacking = dim is not None and dim not in map(str, labels.batch_dims(ndim))
        if is_lacking and name == f"{dim}_index" and len(np.unique(column)) > 1:
            raise ValueError(
                f"peaks come from several values of {dim!r}, which x lacks: select those of x with "
                f"peaks.where(peaks.{name} == ..., drop=True)"
            )
    ours, theirs = _times_of(labels, samples), coordinates_of(peaks).get("time")
    rate = labels.attrs.get("sample_rate")
    if (
        ours is None
        or theirs is None
        or not rate
        or not ours.attrs == theirs.attrs == {"units": "s"}
    ):
        return
    if (apart := np.abs(ours.to_numpy() - theirs.to_numpy())).max(initial=0) * rate > reach:
        warn_about_data(
            f"peaks['sample_index'] points up to {apart.max():.3g} s away from peaks['time'] in x: "
            "were the peaks found in another slice? If this is meant, drop their time"
        )


def _times_of(labels: Labels, samples: np.ndarray) -> xr.Variable | None:
    time = labels.variables.get("time")
    if time is None or time.dims != labels.dims[-1:]:
        return None
    return xr.Variable("peak", time[samples].to_numpy(), time.attrs)
