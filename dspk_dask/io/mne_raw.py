"""The channels and samples of an MNE `Raw`, for FIF files and for `as_recording`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dspk_dask.io.channels import position_labels

VOLTAGE = "signal"
_VOLTAGE_TYPES = {"eeg", "ecog", "seeg", "dbs", "emg", "eog", "ecg"}
FIELD_TYPES = ("mag", "grad")
_VALUES_AT_ONCE = 2**20


def channel_groups(raw: Any) -> dict[str, list[int]]:
    """The electrodes together, and every other channel under its MNE type."""
    groups = defaultdict(list)
    for index, kind in enumerate(raw.get_channel_types()):
        groups[VOLTAGE if kind in _VOLTAGE_TYPES else kind].append(index)
    return dict(groups)


def channel_labels(raw: Any, picks: Sequence[int]) -> dict[str, np.ndarray]:
    labels = {"channel": np.array(raw.ch_names)[list(picks)]}
    metres = np.array([raw.info["chs"][index]["loc"][:3] for index in picks])
    if np.isfinite(metres).all() and metres.any():
        labels |= position_labels(1e6 * metres)
    return labels


def windows(
    raw: Any, picks: Sequence[int], start: int, out: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """MNE's float64 values in small pieces, each with its part of `out`."""
    step = max(_VALUES_AT_ONCE // len(picks), 4096)
    for at in range(0, out.shape[1], step):
        part = out[:, at : at + step]
        yield raw.get_data(list(picks), start + at, start + at + part.shape[1]), part
