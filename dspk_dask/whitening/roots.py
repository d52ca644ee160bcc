"""Inverse square roots of a covariance, whole or around each channel."""

from collections.abc import Callable

import numpy as np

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


def zca(covariance: np.ndarray, gains: Gains) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    matrix = (directions * gains(variances)) @ directions.T
    return (matrix + matrix.T) / 2


def pca(covariance: np.ndarray, gains: Gains) -> np.ndarray:
    """The strongest component first, each with its largest weight positive."""
    variances, directions = np.linalg.eigh(covariance)
    rows = (directions * gains(variances)).T[::-1]
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1)[:, None], axis=1)
    return rows * np.sign(largest)


def local_zca(covariance: np.ndarray, table: np.ndarray, gains: Gains) -> np.ndarray:
    """Row `c` is that channel's row of the ZCA matrix of its neighbours alone."""
    matrix = np.zeros_like(covariance)
    sizes = (table != NONE).sum(axis=1)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        for channels in np.array_split(alike, -(-len(alike) * size**2 // _ELEMENTS_AT_ONCE)):
            near = table[channels][table[channels] != NONE].reshape(-1, size)
            variances, directions = np.linalg.eigh(covariance[near[:, :, None], near[:, None, :]])
            own = directions[near == channels[:, None]]
            rows = np.einsum("cjk,ck->cj", directions, own * gains(variances))
            matrix[channels[:, None], near] = rows
    return matrix
