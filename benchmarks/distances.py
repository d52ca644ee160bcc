"""Distance matrices and nearest neighbours."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

import dspk_dask as dk
from benchmarks.harness import Line, race
from benchmarks.memory import flat_memory

TARGETS = {
    "euclidean": 2,
    "sqeuclidean": 2,
    "cityblock": 6,
    "cosine": 2,
    "chebyshev": 2,
    "hamming": 2,
    "minkowski": 50,
}

_PEAK_MEMORY = """
import sys, dask, dask.array as da, dspk_dask as dk
rng = da.random.default_rng(0)
x, y = (
    rng.random((rows, 64), chunks=(50_000, 64), dtype="float32")
    for rows in map(int, sys.argv[1].split(","))
)
dask.compute(*(part.max() for part in dk.nearest(x, y, k=5)))
"""


def points(n: int, n_features: int = 64, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((n, n_features), np.float32)


def run(folder: Path) -> Iterator[Line]:
    for metric in TARGETS:
        yield matrix(metric)
    yield one_set()
    for k in (1, 10):
        yield from neighbors(k)
    yield flat_memory("nearest, 2,000,000 in x", _PEAK_MEMORY, "200000,500", "2000000,500")
    yield flat_memory("nearest, 2,000,000 in y", _PEAK_MEMORY, "500,200000", "500,2000000")


def _all_close(results: Mapping[str, Any]) -> None:
    for result in results.values():
        np.testing.assert_allclose(result[::16], results["ours"][::16], rtol=1e-4)


def matrix(metric: str) -> Line:
    x, y = points(4000), points(4000, seed=1)
    options: dict[str, Any] = {"metric": metric} | ({"p": 3} if metric == "minkowski" else {})
    peers = {
        "SciPy": lambda: cdist(x, y, **options),
        "scikit-learn": lambda: pairwise_distances(x, y, **options),
        "scikit-learn, n_jobs=-1": lambda: pairwise_distances(x, y, n_jobs=-1, **options),
    }
    if metric == "minkowski":  # All three are SciPy's loop, which takes many seconds a run.
        del peers["SciPy"], peers["scikit-learn"]
    ours = {"ours": lambda: dk.pairwise_distances(x, y, **options)}
    times = race(ours | peers, _all_close, repeats=1 if metric == "minkowski" else 3)
    fastest = min(peers, key=times.__getitem__)
    job = f"{metric}{', p = 3' if 'p' in options else ''}, 4000 × 4000 × 64 float32"
    return Line(job, fastest, times["ours"], times[fastest], TARGETS[metric])


def one_set() -> Line:
    x = points(4000, 512)

    def agree(results: Mapping[str, Any]) -> None:
        _all_close(results)
        np.testing.assert_allclose(results["ours"][:99, :99], squareform(pdist(x[:99])), rtol=1e-5)

    times = race(
        {"ours": lambda: dk.pairwise_distances(x), "both": lambda: dk.pairwise_distances(x, x)},
        agree,
    )
    return Line("euclidean without y, 4000 × 512", "ours with y = x", times["ours"], times["both"])


def neighbors(k: int) -> Iterator[Line]:
    import faiss

    x, y = points(100_000), points(4000, seed=1)
    brute = NearestNeighbors(n_neighbors=k, algorithm="brute", n_jobs=-1)

    def agree(results: Mapping[str, Any]) -> None:
        for _, indices in results.values():
            assert np.mean(indices == results["ours"][1]) > 0.999

    times = race(
        {
            "ours": lambda: dk.nearest(x, y, k=k),
            "scikit-learn": lambda: brute.fit(y).kneighbors(x),
            "FAISS": lambda: faiss.knn(x, y, k),
        },
        agree,
    )
    job = f"nearest, 100,000 × 4000 × 64, k = {k}"
    yield Line(job, "scikit-learn", times["ours"], times["scikit-learn"], 1.5)
    yield Line(job, "FAISS", times["ours"], times["FAISS"])
