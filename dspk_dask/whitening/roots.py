"""Inverse square roots of a covariance, whole or around each channel."""

from collections.abc import Callable

import numpy as np

from dspk_dask._backends.cpu.threads import single_threaded_blas
from dspk_dask.signal.sites import NONE

Gains = Callable[[np.ndarray], np.ndarray]
"""From `(..., eigenvalue)`, in rising order, to the gain along each direction."""

_ELEMENTS_AT_ONCE = 2**22


class ResolvedGains:
    """1 / spread, and 0 for directions below `rcond` times the strongest."""

    def __init__(self, rcond: float) -> None:
        self.rcond, self.most_lost = rcond, 0
        """The most directions of one matrix that were zeroed although they are no mere rounding."""

    def __call__(self, variances: np.ndarray) -> np.ndarray:
        least = np.maximum(self.rcond * variances[..., -1:], 0)
        is_resolved = variances > least
        # Rounding scatters null directions to both sides of zero, or leaves them far smaller.
        is_real = variances > np.maximum(-10 * variances[..., :1], least / 1000)
        self.most_lost = max(self.most_lost, int((is_real & ~is_resolved).sum(axis=-1).max()))
        return is_resolved / np.sqrt(np.where(is_resolved, variances, 1))


# BLAS's threads gain little on matrices of this size, and crawl when the cores are busy.
@single_threaded_blas
def zca(covariance: np.ndarray, gains: Gains) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    matrix = (directions * gains(variances)) @ directions.T
    return (matrix + matrix.T) / 2


@single_threaded_blas
def pca(covariance: np.ndarray, gains: Gains) -> np.ndarray:
    """The strongest component first, each with its largest weight positive."""
    variances, directions = np.linalg.eigh(covariance)
    rows = (directions * gains(variances)).T[::-1]
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1)[:, None], axis=1)
    return rows * np.sign(largest)


@single_threaded_blas
def local_zca(covariance: np.ndarray, table: np.ndarray, gains: Gains) -> np.ndarray:
    """Row `c` is that channel's row of the ZCA matrix of its neighbours alone."""
    matrix = np.zeros_like(covariance)
    sets, set_of = np.unique(np.sort(table, axis=1), axis=0, return_inverse=True)
    set_of, sizes = set_of.ravel(), (sets != NONE).sum(axis=1)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        n_parts = min(-(-len(alike) * size**2 // _ELEMENTS_AT_ONCE), len(alike))
        for some in np.array_split(alike, n_parts):
            near = sets[some, -size:]
            variances, directions = np.linalg.eigh(covariance[near[:, :, None], near[:, None, :]])
            roots = (directions * gains(variances)[:, None]) @ directions.swapaxes(1, 2)
            owners, places = np.nonzero(set_of[near] == some[:, None])
            matrix[near[owners, places][:, None], near[owners]] = roots[owners, places]
    return matrix
