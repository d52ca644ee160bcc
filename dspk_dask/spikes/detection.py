"""Peaks that stand out from the noise."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from dspk_dask import _graph
from dspk_dask._backends import on_host
from dspk_dask._backends.spikes import PeakRule, spike_primitives
from dspk_dask._errors import listed, warn_about_data
from dspk_dask._labels import Labels, over_datasets
from dspk_dask._numbers import positive_number
from dspk_dask._operands import small_operand
from dspk_dask._types import Array, Block, Signal, signal_dtype
from dspk_dask.signal.arguments import checked_rate, checked_signal
from dspk_dask.signal.noise import level_and_noise
from dspk_dask.signal.sites import Sites
from dspk_dask.spikes.tables import peak_table

_SIGNS = {"neg": -1, "pos": 1, "both": 0}
_SMALLEST_RADIUS = 50.0
_RADIUS_IN_PITCHES = 1.5
_FARTHEST_LEVEL = 3  # in noise levels


@over_datasets
def noise_levels(x: Signal) -> Signal:
    """Each channel's median absolute deviation / 0.6745, now and on the host.

    It is taken over 16 evenly spaced windows of 4096 samples, or all of a shorter signal.
    """
    data, labels, _ = checked_signal(x)
    return labels.without("offset").per_channel(level_and_noise(data)[..., 1])


def _checked_noise(x: Array, names: np.ndarray) -> np.ndarray:
    """The noise levels, with a warning where they would make the peaks meaningless."""
    level, noise, far_share = np.moveaxis(level_and_noise(x), -1, 0)
    faults = {
        "is mostly constant, so it has no noise level and is skipped: pass noise=": (noise == 0)
        & (far_share > 0),
        "is not centred on zero, from where peaks are measured: high-pass x first": (noise > 0)
        & (abs(level) > _FARTHEST_LEVEL * noise),
    }
    for fault, found in faults.items():
        if found.any():
            warn_about_data(
                f"channel {listed(names[found.reshape(-1, len(names)).any(0)])} {fault}"
            )
    return noise


@over_datasets
def detect_peaks(
    x: Signal,
    *,
    threshold: float = 5,
    sign: str = "neg",
    radius: float | None = None,
    exclude_ms: float = 1.0,
    noise: Any = None,
    sample_rate: float | None = None,
    positions: Any = None,
) -> xr.Dataset:
    """Read a high-passed signal now, and give its peaks in time order.

    A peak lies beyond `threshold` noise levels, and is the largest, relative to noise, within
    `radius` and within `exclude_ms` on each side. The Dataset has `sample_index`, `channel_index`
    and `amplitude`, and for each batch dimension an index such as `trial_index`. Its coordinate
    `time` is that of `x`, if `x` has one.

    Parameters
    ----------
    sign
        `"neg"`, `"pos"` or `"both"`.
    radius
        In µm, on the same shank. The default is 50, or 1.5 times the site pitch if that is more.
        Without positions, all channels are neighbours.
    noise
        One level, or one for each channel; by default `noise_levels(x)`. Channels with zero noise,
        such as those that are mostly blanked, are skipped.
    sample_rate, positions
        For a signal without labels.
    """
    if sign not in _SIGNS:
        raise ValueError(f"sign must be 'neg', 'pos' or 'both', not {sign!r}")
    data, labels, n_channels = checked_signal(x)
    *_, n_samples = (_graph.known_length(data, axis, "detect_peaks") for axis in range(data.ndim))
    rate, threshold = checked_rate(labels, sample_rate), positive_number(threshold, "threshold")
    reach = math.floor(positive_number(exclude_ms, "exclude_ms", or_zero=True) * rate / 1000 + 1e-6)
    reach = min(reach, n_samples)
    neighbors = _neighbors(labels, n_channels, radius, positions).astype(np.int32)
    if noise is None:
        noise = _checked_noise(data, labels.channel_names(n_channels)) if data.size else 1.0
    rule = PeakRule(
        _scales(noise, labels, data.shape[:-1]), _SIGNS[sign], threshold, neighbors, reach
    )
    return peak_table(labels, data.ndim, rate, *_peaks_of(data, rule))


def _neighbors(labels: Labels, n_channels: int, radius: Any, positions: Any) -> np.ndarray:
    if radius is not None:
        reach = positive_number(radius, "radius", or_zero=True)
        return Sites.required(labels, n_channels, "radius", positions).neighbors(radius=reach)
    if (sites := Sites.of(labels, n_channels, positions)) is None:
        return Sites(np.zeros((n_channels, 1)), np.zeros(n_channels)).neighbors()
    return sites.neighbors(radius=max(_SMALLEST_RADIUS, _RADIUS_IN_PITCHES * sites.pitch()))


def _scales(noise: Any, labels: Labels, shape: tuple[int, ...]) -> np.ndarray:
    """1 / noise for each channel, and 0 for those that are skipped."""
    levels = small_operand(noise).astype(np.float64)
    if levels.shape not in ((), shape[-1:], shape) or (levels < 0).any():
        raise ValueError(
            f"noise has shape {levels.shape}; it must be one level that is not negative, or one "
            f"for each of the {shape[-1]} channels"
        )
    labels.require_channel_names(noise, -1, "noise")
    units = getattr(noise, "attrs", {}).get("units")
    if units and labels.units and units != labels.units:
        raise ValueError(f"noise is in {units}, but x is in {labels.units}: measure it on x itself")
    levels = np.broadcast_to(levels, shape)
    if (unknown := np.isnan(levels).reshape(-1, shape[-1]).any(axis=0)).any():
        names = labels.channel_names(shape[-1])[unknown]
        warn_about_data(f"channel {listed(names)} has a NaN noise level, and is skipped")
    return np.divide(1, levels, out=np.zeros(shape), where=levels > 0)


def _peaks_of(x: Array, rule: PeakRule) -> tuple[np.ndarray, ...]:
    """Each peak's place in the batch, sample, channel and amplitude. Each signal has its scales."""
    windows = []
    for start, stop in _graph.time_spans(x):
        first = max(start - rule.reach, 0)
        windows.append(
            _graph.Window(first, min(stop + rule.reach, x.shape[-1]), (first, start, stop))
        )
    no_indices = np.empty(0, np.int64)
    none = (
        np.empty((0, x.ndim - 2), np.int64),
        no_indices,
        no_indices,
        np.empty(0, signal_dtype(x.dtype)),
    )
    found = _graph.collect_windows(partial(_in_window, rule), x, windows, name="peaks")
    parts = (part for of_signal in found.values() for part in of_signal)
    return tuple(np.concatenate(column) for column in zip(none, *parts, strict=True))


def _in_window(
    rule: PeakRule, window: Block, item: tuple[int, ...], span: tuple[int, int, int]
) -> tuple[np.ndarray, ...]:
    (first, start, stop), rule = span, rule._replace(scale=rule.scale[item])
    samples, channels = spike_primitives(window).find_peaks(
        window, rule, start - first, stop - first
    )
    amplitudes = on_host(window[channels, samples]).astype(signal_dtype(window.dtype))
    items = np.tile(np.array(item, np.int64), (len(amplitudes), 1))
    return items, on_host(samples) + first, on_host(channels), amplitudes
