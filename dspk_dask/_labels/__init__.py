"""The one place that takes labels off xarray objects and puts them on results."""

from dspk_dask._labels.datasets import over_datasets
from dspk_dask._labels.signals import Labels, unlabelled, unwrap_signal

__all__ = ["Labels", "over_datasets", "unlabelled", "unwrap_signal"]
