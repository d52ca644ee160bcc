"""What distances should be, from SciPy in float64."""

import numpy as np
from scipy.spatial.distance import cdist

METRICS = [
    {"metric": "euclidean"},
    {"metric": "sqeuclidean"},
    {"metric": "manhattan"},
    {"metric": "cosine"},
    {"metric": "chebyshev"},
    {"metric": "minkowski", "p": 3},
    {"metric": "minkowski", "p": 1.7},
    {"metric": "hamming"},
]


def name_of(options):
    return "-".join(map(str, options.values()))


def points(n, n_features, dtype=np.float32, seed=0):
    """Some values repeat, so that Hamming distances vary."""
    rng = np.random.default_rng(seed)
    shape, dtype = (n, n_features), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        values = rng.normal(size=shape)
    else:
        limits = np.iinfo(dtype)
        values = rng.integers(max(limits.min, -(2**52)), min(limits.max, 2**52), shape)
    return np.where(rng.random(shape) < 0.2, 1, values).astype(dtype)


def expected_distances(x, y, metric="euclidean", **options):
    x, y = np.asarray(x, float), np.asarray(y, float)
    expected = cdist(x, y, "cityblock" if metric == "manhattan" else metric, **options)
    if metric == "cosine":
        expected[~x.any(axis=1)] = expected[:, ~y.any(axis=1)] = 1
    return expected


def assert_promised(actual, expected, metric="euclidean", **_):
    is_single = actual.dtype == np.float32
    if metric == "cosine":
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 if is_single else 1e-14)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-5 if is_single else 1e-12)


def smallest(matrix, k):
    """The nearest `k` of each row: ties to the lower index, NaN last."""
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, order, axis=1), order
