"""One pass over the points, to their mean and strongest directions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dspk_dask import _graph
from dspk_dask._backends.distance import distance_dtype
from dspk_dask._estimators import refuse_underflow
from dspk_dask._graph.pieces import row_pieces
from dspk_dask._graph.threads import on_threads
from dspk_dask._types import Array, is_cupy
from dspk_dask.decomposition import eigen
from dspk_dask.stats import moments

# Merging moments holds about this many float64 matrices at once.
_MATRICES_HELD = 4


class Spectrum(NamedTuple):
    n: int
    mean: np.ndarray
    feature_variances: np.ndarray
    directions: eigen.Directions


def spectrum_of(x: Array, count_for: Callable[[float], int]) -> Spectrum:
    """`count_for(n)` is how many directions to find for `n` points, or raises."""
    (n, n_features), count = x.shape, count_for(x.shape[0])
    # Few, wide points take no more memory than their moments, and far less work.
    is_wide = n * distance_dtype(x.dtype).itemsize <= _MATRICES_HELD * 8 * n_features
    if is_wide and eigen.are_few(count, n_features) and not is_cupy(x):
        (x,) = _graph.compute(x, label="PCA") if _graph.is_lazy(x) else (x,)
        if found := _from_points(x, count):
            return found
    state = moments(x.T)
    count, covariance = count_for(state.count), state.covariance(ddof=1)
    variances = covariance.diagonal().copy()
    if not (is_finite := np.isfinite(variances)).all():
        raise ValueError(
            f"X contains NaN or infinity, as in feature {np.argmin(is_finite)}: drop or fill such "
            "points first. If it is finite, its variance overflows float64: scale X down"
        )
    refuse_underflow(state.mean, variances.max())
    return Spectrum(state.count, state.mean, variances, eigen.of_covariance(covariance, count))


def _from_points(x: np.ndarray, count: int) -> Spectrum | None:
    """None where only the moments will do."""
    n, dtype, pieces = len(x), distance_dtype(x.dtype), row_pieces(x, 0)
    centred = np.empty(x.shape, dtype)

    def subtract(origin: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Fill `centred`, and give the features' sums and sums of squares."""

        def of_piece(rows: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                part = np.subtract(source[rows], origin, out=centred[rows])
                groups = [part[start : start + 32] for start in range(0, len(part), 32)]
                sums = [
                    (group.sum(axis=0), np.einsum("ij,ij->j", group, group)) for group in groups
                ]
                return np.sum(sums, axis=0, dtype=float)

        with np.errstate(all="ignore"):
            return np.sum(on_threads(of_piece, pieces), axis=0)

    # The second step removes what a large offset would have rounded off the mean.
    origin = x[0].astype(dtype)
    remainder = (subtract(origin, x)[0] / n).astype(dtype)
    sums, squares = subtract(remainder, centred)
    if not 1e-20 < squares.sum() < 1e30:  # Or NaN.
        return None
    directions = eigen.of_centred(centred, count)
    mean = origin + (remainder + sums / n)
    return directions and Spectrum(n, mean, squares / (n - 1), directions)
