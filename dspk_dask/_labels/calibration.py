"""What a signal's labels say about microvolts."""

import numpy as np

from dspk_dask._errors import listed
from dspk_dask._labels.signals import Labels


def to_microvolts(labels: Labels, n_channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's `gain` and `offset`, for microvolts = value × gain + offset."""
    if "gain_2" in labels.variables or str(labels.units).endswith("^2"):
        raise ValueError(
            "this is a matrix of products, not a signal: use covariance(x, calibrated=True), or "
            "multiply by gain and gain_2"
        )
    gain = labels.of_channels("gain", n_channels)
    if gain is None and labels.units != "uV":
        raise ValueError(
            "the signal has no 'gain' coordinate, so microvolts are unknown: pass gain= to "
            "open_recording, or use assign_coords(gain=...)"
        )
    offset = labels.of_channels("offset", n_channels)
    gain = np.ones(n_channels) if gain is None else gain.astype(np.float64)
    offset = np.zeros(n_channels) if offset is None else offset.astype(np.float64)
    if (unknown := ~np.isfinite(gain + offset)).any():
        raise ValueError(
            f"channel {listed(labels.channel_names(n_channels)[unknown])} has no finite gain and "
            "offset, so its microvolts are unknown: drop it, or give it a gain"
        )
    return gain, offset


def in_microvolts(labels: Labels) -> Labels:
    """The labels once `to_microvolts` has been applied."""
    return labels.without("gain", "offset").with_attrs(units="uV")
