"""The strongest directions of a covariance matrix."""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

_FEWEST_FOR_LANCZOS = 256
_MOST_RESTARTS = 50


def strongest(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, descending, and their vectors as rows.

    As in scikit-learn, each vector's largest entry is positive.
    """
    size, found = len(covariance), None
    if size >= max(_FEWEST_FOR_LANCZOS, 20 * count):
        found = _by_lanczos(covariance, count)
    if found is None and 4 * count < size:
        found = linalg.eigh(covariance, subset_by_index=(size - count, size - 1))
    values, vectors = found or np.linalg.eigh(covariance)
    values, vectors = values[::-1][:count], vectors.T[::-1][:count]
    largest = vectors[np.arange(count), abs(vectors).argmax(axis=1)]
    return np.maximum(values, 0), vectors * np.sign(largest)[:, None]


def _by_lanczos(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Much less work than a dense solver's, or None if it cannot be trusted."""
    size, scale = len(covariance), covariance.diagonal().max()
    if scale == 0:
        return None
    matrix = np.asfortranarray(covariance.T)
    operator = LinearOperator(matrix.shape, lambda v: blas.dsymv(1 / scale, matrix, v), dtype=float)
    start = np.random.default_rng(0).normal(size=size)
    try:
        values, vectors = eigsh(
            operator, count, which="LA", v0=start, maxiter=_MOST_RESTARTS, tol=1e-12
        )
    except ArpackError:
        return None
    values *= scale
    # With fewer directions than asked for, ARPACK makes up the rest at random.
    if values[0] < 1e-9 * values[-1] or not _is_rest_weaker(matrix, values, vectors):
        return None
    return values, vectors


def _is_rest_weaker(matrix: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> bool:
    """Lanczos can miss a copy of a repeated eigenvalue; then this matrix has no Cholesky factor."""
    gap = blas.dsyrk(1.0, vectors * np.sqrt(values), beta=-1.0, c=matrix, lower=True)
    gap[np.diag_indices_from(gap)] += values[0] + 1e-10 * values[-1]
    return lapack.dpotrf(gap, lower=True, overwrite_a=True, clean=False)[1] == 0
