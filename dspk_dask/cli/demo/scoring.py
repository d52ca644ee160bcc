"""How well found spikes match the true ones."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from sklearn.metrics import adjusted_rand_score

_WITHIN_MS = 0.4
_WITHIN_UM = 75


class Score(NamedTuple):
    precision: float
    recall: float
    adjusted_rand: float

    def __str__(self) -> str:
        return (
            f"precision {self.precision:.3f}, recall {self.recall:.3f}, "
            f"adjusted Rand index {self.adjusted_rand:.3f}"
        )


def score(peaks: xr.Dataset, labels: np.ndarray, truth: xr.Dataset, rec: xr.DataArray) -> Score:
    """Each true spike takes at most one found peak near it, the closest pairs first."""
    found, true = peaks["sample_index"].to_numpy(), truth["sample_index"].to_numpy()
    sites = np.c_[rec["x"], rec["y"]]
    found_at, true_at = sites[peaks["channel_index"]], sites[truth["channel_index"]]
    reach = _WITHIN_MS * rec.attrs["sample_rate"] / 1000
    firsts, lasts = (
        np.searchsorted(found, true - reach),
        np.searchsorted(found, true + reach, "right"),
    )
    pairs = []
    for spike, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        for peak in range(first, last):
            if (apart := np.hypot(*(found_at[peak] - true_at[spike]))) <= _WITHIN_UM:
                cost = apart / _WITHIN_UM + abs(found[peak] - true[spike]) / reach
                pairs.append((cost, spike, peak))
    peak_of: dict[int, int] = {}
    taken = set()
    for _, spike, peak in sorted(pairs):
        if spike not in peak_of and peak not in taken:
            peak_of[spike] = peak
            taken.add(peak)
    agreement = adjusted_rand_score(
        truth["unit"].to_numpy()[[*peak_of]], labels[[*peak_of.values()]]
    )
    return Score(len(taken) / max(len(found), 1), len(taken) / max(len(true), 1), agreement)
