"""The mergeable state of a softmax."""

from typing import NamedTuple, Self

import numpy as np

from dspk_dask._backends import backend_of
from dspk_dask._backends.probabilities import (
    finite_or_zero,
    probability_primitives,
    shifts_and_factors,
)
from dspk_dask._types import Block


class LogSumExp(NamedTuple):
    """A sum of exponentials, held as `total · exp(peak · scale)` so that it cannot overflow."""

    peak: Block
    total: Block
    scale: float

    @classmethod
    def of(cls, scores: Block, scale: float) -> Self:
        if scores.size == 0:
            total = backend_of(scores).xp.zeros((*scores.shape[:-1], 1))
            return cls(total - np.inf, total, scale)
        return cls(*probability_primitives(scores).exponential_sums(scores, scale), scale)

    @np.errstate(all="ignore")
    def merge(self, other: Self) -> Self:
        xp = backend_of(self.peak).xp
        peak = xp.maximum(self.peak, other.peak)
        a, b = (
            state.total * xp.exp((state.peak - finite_or_zero(peak)) * self.scale)
            for state in (self, other)
        )
        return type(self)(peak, a + b, self.scale)

    @np.errstate(all="ignore")
    def value(self, dtype: np.dtype) -> Block:
        xp = backend_of(self.peak).xp
        value = xp.where(
            xp.isfinite(self.peak), self.peak * self.scale + xp.log(self.total), self.peak
        )
        return value.astype(dtype)

    def normaliser(self) -> Block:
        """The shift and the factor that turn scores into probabilities, along the last axis."""
        xp = backend_of(self.peak).xp
        return xp.concatenate(shifts_and_factors(self.peak, self.total), axis=-1)


@np.errstate(all="ignore")
def normaliser_from(logsumexp: Block, scale: float, dtype: np.dtype) -> Block:
    """The shift is rounded to the scores' type, and the factor makes up for that."""
    xp = backend_of(logsumexp).xp
    exact = logsumexp.astype(np.float64) / scale
    shift = finite_or_zero(exact.astype(dtype)).astype(np.float64)
    factor = xp.where(exact == -np.inf, 0.0, xp.exp((shift - exact) * scale))
    return xp.concatenate([shift, xp.where(exact == np.inf, np.nan, factor)], axis=-1)
