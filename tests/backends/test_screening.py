"""The 16-bit screen of k-means gives exactly the labels of the float kernel."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dspk_dask._backends.cpu import vectors
from dspk_dask._backends.cpu.cluster import assign, assigning, screening


def blobs(rng, shape, centres):
    return centres[rng.integers(len(centres), size=shape[0])] + rng.standard_normal(shape)


def on_boundaries(rng, shape, centres):
    """Between two centres, from exactly on the boundary to just beyond the screen's margin."""
    a, b = centres[rng.integers(len(centres), size=(2, shape[0]))]
    share = 0.5 + rng.choice([-1, 0, 1], (shape[0], 1)) * 10 ** rng.uniform(-8, -2, (shape[0], 1))
    return np.where(rng.random((shape[0], 1)) < 0.4, a + share * (b - a), a)


def with_outliers(rng, shape, centres):
    return blobs(rng, shape, centres) * rng.pareto(3, (shape[0], 1))


def on_a_grid(rng, shape, centres):
    centres[:] = rng.integers(2, size=centres.shape)
    centres[-1] = centres[0]
    return rng.integers(2, size=shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [blobs, on_boundaries, with_outliers, on_a_grid])
@pytest.mark.parametrize(("n_features", "k"), [(8, 70), (33, 17), (301, 19)])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-7, 0), (1e9, 0), (1, 3000)])
def test_no_label_changes(dtype, make, n_features, k, unit, offset, monkeypatch):
    monkeypatch.setattr(vectors, "MULTIPLIES_PAIRS", True)
    rng = np.random.default_rng(k)
    centres = 2 * rng.standard_normal((k, n_features))
    points = make(rng, (5003, n_features), centres)
    points, centres = ((x * unit + offset).astype(dtype) for x in (points, centres))
    assert screening.screen_for(points, assigning.plain_rows(centres, dtype)) is not None
    screened = assign(points, centres, None)
    monkeypatch.setattr(assigning, "screen_for", lambda *_: None)
    for ours, plain in zip(screened, assign(points, centres, None), strict=True):
        np.testing.assert_array_equal(ours, plain)
    nearest = cdist(points, centres, "sqeuclidean").min(axis=1)
    np.testing.assert_allclose(screened[1], nearest, rtol=1e-5)


@pytest.mark.parametrize("row", [0, 1234])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_a_point_without_a_finite_distance_is_at_infinity(row, bad):
    points = np.random.default_rng(0).standard_normal((2000, 32), np.float32)
    centres = points[100:120].copy()
    points[row, 5] = bad
    labels, squared, _ = assign(points, centres, None)
    assert (labels[row], squared[row]) == (0, np.inf)
    others = np.arange(2000) != row
    np.testing.assert_array_equal(labels[others], cdist(points[others], centres).argmin(axis=1))
