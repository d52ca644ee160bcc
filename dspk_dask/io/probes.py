"""Probes: which channels are sites, in what order, and where they lie."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

POSITION_LABELS = ("x", "y", "shank")


class Sites(NamedTuple):
    channels: np.ndarray
    """The recording's channel for each site."""
    labels: dict[str, np.ndarray]


def sites_of(probe: Any, n_channels: int) -> Sites:
    """Interpret a `probe` argument for a recording with this many channels."""
    if isinstance(probe, Mapping):
        return _kilosort_sites(probe, n_channels)
    if isinstance(probe, str | os.PathLike) or np.ndim(probe) != 2 or np.shape(probe)[1] != 2:
        given = f"shape {probe.shape}" if hasattr(probe, "shape") else f"{probe!r:.80}"
        raise ValueError(
            "probe must be an (n, 2) array of positions in µm, or a dict with chanMap, xc and yc, "
            f"not {given}"
        )
    x, y = (_numbers(column, "probe") for column in np.transpose(probe))
    if len(x) != n_channels:
        raise ValueError(
            f"probe has {len(x)} positions, but the recording has {n_channels} channels. "
            "To select channels, pass a dict with chanMap, xc and yc"
        )
    return Sites(np.arange(n_channels), {"x": x, "y": y})


def _kilosort_sites(probe: Mapping[str, Any], n_channels: int) -> Sites:
    if missing := [key for key in ("chanMap", "xc", "yc") if probe.get(key) is None]:
        raise ValueError(f"probe lacks {', '.join(missing)}; it needs chanMap (from 0), xc and yc")
    keys = [key for key in ("chanMap", "xc", "yc", "kcoords") if probe.get(key) is not None]
    columns = {key: _numbers(probe[key], f"probe[{key!r}]") for key in keys}
    lengths = {key: len(columns[key]) for key in keys}
    if len(set(lengths.values())) > 1 or not lengths["chanMap"]:
        raise ValueError(f"probe needs one entry for each site in every array, but has {lengths}")

    channels = _integers(columns["chanMap"], "probe['chanMap']")
    if channels.min() < 0 or channels.max() >= n_channels:
        raise ValueError(
            f"probe['chanMap'] runs from {channels.min()} to {channels.max()}, but the recording "
            f"has channels 0 to {n_channels - 1}. chanMap counts from 0"
        )
    if (counts := np.bincount(channels)).max() > 1:
        raise ValueError(f"probe['chanMap'] names channel {counts.argmax()} more than once")
    labels = {"x": columns["xc"], "y": columns["yc"]}
    if "kcoords" in columns:
        labels["shank"] = _integers(columns["kcoords"], "probe['kcoords']")
    return Sites(channels, labels)


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64).ravel()
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold numbers, not {values!r:.80}") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite, but holds {numbers[~np.isfinite(numbers)][0]}")
    return numbers


def _integers(numbers: np.ndarray, name: str) -> np.ndarray:
    if (unfit := (numbers != np.round(numbers)) | (np.abs(numbers) > 2**53)).any():
        raise ValueError(f"{name} must hold whole numbers, but holds {numbers[unfit][0]}")
    return numbers.astype(np.int64)
