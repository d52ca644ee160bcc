"""Distances and a Lloyd step on a GPU, beside PyTorch in true float32."""

import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import dspk_dask as dk
from benchmarks.distances import points
from benchmarks.gpu_harness import race_on_gpu
from benchmarks.harness import Line
from benchmarks.kmeans import blobs

STEPS = 20


def run(folder: Path) -> Iterator[Line]:
    try:
        import torch
    except ImportError:
        print("PyTorch is not installed, so distances and k-means were not timed.", file=sys.stderr)
        return
    torch.set_float32_matmul_precision("highest")

    x, y = (dk.to_device(points(16_000, seed=seed)) for seed in (0, 1))
    a, b = torch.from_dlpack(x), torch.from_dlpack(y)
    for p in (2, 1):
        yield _compared(
            f"minkowski, p = {p}, 16,000 × 16,000 × 64 float32",
            lambda p=p: dk.pairwise_distances(x, y, metric="minkowski", p=p),
            lambda p=p: torch.cdist(a, b, p),
        )
    yield _compared(
        "nearest, 16,000 × 16,000 × 64, k = 10",
        lambda: dk.nearest(x, y, k=10)[0],
        lambda: torch.cdist(a, b).topk(10, largest=False).values,
    )

    host = blobs(5_000_000, 32, 64)
    data, model = dk.to_device(host), dk.KMeans(64, init=host[:64], max_iter=STEPS, tol=0)
    yield _compared(
        f"{STEPS} Lloyd steps, 5,000,000 × 32, k = 64",
        lambda: model.fit(data).cluster_centers_,
        lambda: _lloyd(torch, torch.from_dlpack(data), 64),
        tolerance=0.1,  # Rounding moves points between overlapping clusters, and steps compound it.
    )


def _compared(
    job: str, ours: Callable[[], Any], theirs: Callable[[], Any], tolerance: float = 0.01
) -> Line:
    def agree(results: Mapping[str, Any]) -> None:
        found, expected = (result[:64].tolist() for result in results.values())
        np.testing.assert_allclose(found, expected, atol=tolerance)

    return Line(job, "PyTorch", *race_on_gpu({"ours": ours, "theirs": theirs}, agree).values(), 1)


def _lloyd(torch: Any, x: Any, k: int) -> Any:
    centres = x[:k]
    for _ in range(STEPS):
        labels = torch.cdist(x, centres).argmin(dim=1)
        sums = torch.zeros_like(centres).index_add_(0, labels, x)
        centres = sums / torch.bincount(labels, minlength=k)[:, None]
    return centres
