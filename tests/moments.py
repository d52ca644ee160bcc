"""Exact references for moments."""

from fractions import Fraction

import numpy as np


def full_scale(shape, dtype, seed=0):
    """Integers over their whole range, or floats about zero."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random.integers(low, high, shape, dtype.newbyteorder("="), endpoint=True).astype(dtype)


def error_of(covariance, x):
    """The largest error relative to sqrt(cᵢᵢ · cⱼⱼ), against exact or extended arithmetic."""
    if x.dtype.kind == "f":
        centred = x.astype(np.longdouble) - x[:, :1]
        centred -= centred.mean(axis=1, keepdims=True)
        true = (centred @ centred.T / x.shape[1]).astype(float)
    else:
        whole, n = x.astype(object), x.shape[1]
        sums = whole.sum(axis=1)
        true = ((n * whole @ whole.T - np.outer(sums, sums)) * Fraction(1, n * n)).astype(float)
    spread = np.sqrt(true.diagonal())
    return (abs(covariance - true) / np.outer(spread, spread)).max()
