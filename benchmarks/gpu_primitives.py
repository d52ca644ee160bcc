"""Scans, sums and softmax beside the GPU's own copy; distances and k-means beside PyTorch."""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import softmax

import dspk_dask as dk
from benchmarks.gpu_harness import race_on_gpu
from benchmarks.harness import Line

LLOYD_STEPS = 20


def run(folder: Path) -> Iterator[Line]:
    yield from against_a_copy((4096, 16_384))
    if importlib.util.find_spec("torch"):
        yield from _against_pytorch()
    else:
        print("PyTorch is not installed, so distances and k-means were not timed.", file=sys.stderr)


def against_a_copy(shape: tuple[int, int]) -> Iterator[Line]:
    host = np.random.default_rng(0).random(shape, np.float32)
    x, first = dk.to_device(host), host[0].astype(np.float64)
    # A copy reads and writes every element, and a sum only reads it.
    for job, function, expected, share in (
        ("sum", dk.reduce, first.sum(), 0.5),
        ("scan", dk.scan, first.cumsum(), 1),
        ("softmax", dk.softmax, softmax(first), 1),
    ):
        times = race_on_gpu(
            {"ours": lambda function=function: function(x), "copy": x.copy},
            lambda results, expected=expected: np.testing.assert_allclose(
                results["ours"][0].get(), expected, rtol=1e-5
            ),
        )
        job = f"{job}, {shape[0]:,} × {shape[1]:,} float32"
        yield Line(job, "copying as many bytes", times["ours"], share * times["copy"], 0.7)


def _against_pytorch() -> Iterator[Line]:
    import torch

    torch.set_float32_matmul_precision("highest")
    random = np.random.default_rng(0)
    x, y = (dk.to_device(random.standard_normal((16_000, 64), np.float32)) for _ in range(2))
    tensors = [torch.from_dlpack(points) for points in (x, y)]
    times = race_on_gpu(
        {"ours": lambda: dk.pairwise_distances(x, y), "torch": lambda: torch.cdist(*tensors)},
        lambda results: np.testing.assert_allclose(
            results["ours"][:100].get(), results["torch"][:100].cpu(), rtol=1e-4
        ),
    )
    yield Line("16,000 × 16,000 × 64 float32, euclidean", "torch.cdist", *times.values(), 1)

    # Noise has no clusters, so neither side converges early.
    host = random.standard_normal((500_000, 32), np.float32)
    points = dk.to_device(host)
    tensor = torch.from_dlpack(points)
    ours = dk.KMeans(64, init=host[:64], max_iter=LLOYD_STEPS, tol=0)

    def lloyd() -> np.ndarray:
        centres = tensor[:64]
        for _ in range(LLOYD_STEPS):
            labels = torch.cdist(tensor, centres).argmin(dim=1)
            sums = torch.zeros_like(centres).index_add_(0, labels, tensor)
            centres = sums / torch.bincount(labels, minlength=64)[:, None]
        return centres.cpu().numpy()

    times = race_on_gpu(
        {"ours": lambda: ours.fit(points).cluster_centers_, "torch": lloyd},
        lambda results: np.testing.assert_allclose(*results.values(), atol=0.1),
    )
    yield Line(f"{LLOYD_STEPS} Lloyd steps, 500,000 × 32, k = 64", "PyTorch", *times.values(), 1)
