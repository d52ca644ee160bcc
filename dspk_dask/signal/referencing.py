"""Common median and mean reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dspk_dask import _graph
from dspk_dask._backends.signal import Affine, Groups, Statistic, signal_primitives
from dspk_dask._errors import listed, warn_about_data
from dspk_dask._labels import Labels, over_datasets
from dspk_dask._labels.calibration import in_microvolts, to_microvolts
from dspk_dask._operands import small_operand
from dspk_dask._types import Block, Signal, is_narrow_integer, signal_dtype
from dspk_dask.signal.arguments import checked_signal, per_channel


@over_datasets
def reference(x: Signal, method: str = "median", *, by: Any = None, exclude: Any = None) -> Signal:
    """Subtract the `"median"` or `"mean"` across channels from every sample.

    If the channels' gains or offsets differ, the signal is calibrated to microvolts first.

    Parameters
    ----------
    by
        A channel coordinate's name, such as `"shank"`, or a label for each channel. Each group
        gets its own reference.
    exclude
        A boolean for each channel, as from `bad_channels`. These channels are referenced, but do
        not enter the reference. A NaN in any other channel spreads to its group.
    """
    if method not in ("median", "mean"):
        raise ValueError(f"method must be 'median' or 'mean', not {method!r}")
    data, labels, n_channels = checked_signal(x)
    groups = _groups(labels, n_channels, by, exclude)
    affine = Affine.shift(np.zeros(n_channels))
    calibration = (labels.of_channels(name, n_channels) for name in ("gain", "offset"))
    if any(values is not None and len(np.unique(values)) > 1 for values in calibration):
        affine, labels = Affine(*to_microvolts(labels, n_channels)), in_microvolts(labels)
    stage = _Reference(affine, groups, "mean" if method == "mean" else "median")
    return labels.without("offset").signal(_graph.map_stage(stage, data, signal_dtype(data.dtype)))


def _groups(labels: Labels, n_channels: int, by: Any, exclude: Any) -> Groups:
    if isinstance(by, str):
        if (keys := labels.of_channels(by, n_channels)) is None:
            raise ValueError(f"by={by!r}, but x has no such coordinate: pass a label per channel")
    else:
        keys = np.zeros(n_channels) if by is None else per_channel(by, "by", labels, n_channels)
    included = np.ones(n_channels, bool)
    if exclude is not None:
        if small_operand(exclude).dtype != bool:
            raise TypeError("exclude must be a boolean for each channel, not a list of channels")
        included = ~per_channel(exclude, "exclude", labels, n_channels)
    group, names = pd.factorize(np.array(keys), use_na_sentinel=False)
    groups = Groups.of(group, included)
    sizes = np.diff(groups.starts)
    if not sizes.all():
        which = "" if by is None else f" of group {listed(names[sizes == 0])}"
        raise ValueError(f"exclude leaves no channel{which} to make the reference from")
    if (alone := groups.members[groups.starts[:-1][sizes == 1]]).size:
        warn_about_data(
            f"channel {listed(labels.channel_names(n_channels)[alone])} is its own reference, "
            "and becomes zero"
        )
    return groups


@dataclass(frozen=True)
class _Reference(_graph.Stage):
    name = "reference"
    mixes_channels = True
    affine: Affine
    groups: Groups
    statistic: Statistic

    def fill(self, out: Block, window: Block, place: _graph.Place) -> None:
        subtract = signal_primitives(window).subtract_reference
        if window.dtype.kind == "f" or is_narrow_integer(window.dtype):
            subtract(window, self.affine, self.groups, self.statistic, out)
        else:  # Wide integers may share more digits than float32 holds.
            exact = window.T.astype(np.float64, order="C").T
            subtract(exact, self.affine, self.groups, self.statistic, exact)
            out[...] = exact
