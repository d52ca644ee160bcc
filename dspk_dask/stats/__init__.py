"""First and second moments of a signal."""

from dspk_dask.stats.centred import correlation, covariance
from dspk_dask.stats.moment_object import Moments, moments
from dspk_dask.stats.products import gram
from dspk_dask.stats.uncentred import SecondMomentAccumulator, second_moment

__all__ = [
    "Moments",
    "SecondMomentAccumulator",
    "correlation",
    "covariance",
    "gram",
    "moments",
    "second_moment",
]
