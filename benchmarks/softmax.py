"""Softmax, for long and short slices in both layouts."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import scipy.special

import dspk_dask as dk
from benchmarks.harness import Line, race
from benchmarks.segments import memory_along_time

SHAPES = [((20_000, 1000), 1), ((20_000_000,), 0), ((1_000_000, 20), 1), ((50_000, 400), 0)]


def against_scipy() -> Iterator[Line]:
    scores = np.random.default_rng(0).standard_normal(20_000_000, np.float32)
    for shape, axis in SHAPES:
        x = scores.reshape(shape)
        contenders = {"ours": dk.softmax, "SciPy": scipy.special.softmax}
        times = race({name: partial(f, x, axis=axis) for name, f in contenders.items()}, _agree)
        job = f"softmax, {' × '.join(f'{size:,}' for size in shape)} float32, axis {axis}"
        yield Line(job, "SciPy", times["ours"], times["SciPy"], 2)


def _agree(results: Mapping[str, np.ndarray]) -> None:
    ours, theirs = (result.ravel()[::7] for result in results.values())
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def run(folder: Path) -> Iterator[Line]:
    yield from against_scipy()
    yield memory_along_time("softmax", folder)
