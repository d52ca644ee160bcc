"""`matmul` beside NumPy's and Dask's."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

import dspk_dask as dk
from benchmarks.harness import Line, race

SQUARE = (2048, 2048), (2048, 2048)
MIXING = (384, 384), (384, 60_000)
BATCHED = (20_000, 16, 16), (20_000, 16, 16)


def run(folder: Path) -> Iterator[Line]:
    for shapes, dtype in ((SQUARE, "f4"), (SQUARE, "f8"), (MIXING, "f4"), (BATCHED, "f4")):
        a, b = (_noise(shape, dtype) for shape in shapes)
        yield _against_numpy(a, b, np.matmul, "numpy.matmul", 1.1)._replace(at_most=True)
    yield _against_numpy(
        _noise(MIXING[0], "f4"), _noise(MIXING[1], "i2"), np.matmul, "numpy.matmul"
    )

    # NumPy's own int16 product wraps. It is timed too, as the faster of its two.
    a, b = _noise((768, 768), "i2", 20_000), _noise((768, 768), "i2", 20_000)
    yield _against_numpy(a, b, _in_int64, "numpy.matmul in int64", 5)
    yield _against_numpy(a, b, np.matmul, "numpy.matmul, which wraps", 5)
    a, b = _noise((64, 100_000), "i2"), _noise((64, 100_000), "i2").T
    yield _against_numpy(a, b, _in_int64, "numpy.matmul in int64", 5)
    a, b = (_noise(shape, "i2") for shape in BATCHED)
    yield _against_numpy(a, b, _in_int64, "numpy.matmul in int64")

    x = da.from_array(_noise((384, 120_000), "f4"), (96, 30_000))
    contenders = {"ours": dk.matmul(x, x[::-1].T).compute, "dask": (x @ x[::-1].T).compute}
    times = race(contenders, _agree)
    yield Line("384 × 120,000 × 384 float32, chunked", "dask.array.matmul", *times.values())


def _noise(shape: tuple[int, ...], dtype: str, spread: float = 30) -> np.ndarray:
    values = np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) * spread
    return values.clip(-32768, 32767).astype(dtype)


def _in_int64(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.matmul(a, b, dtype=np.int64)


def _agree(results: Mapping[str, np.ndarray]) -> None:
    ours, theirs = results.values()
    if ours.dtype.kind == "i":
        np.testing.assert_array_equal(ours.astype(theirs.dtype), theirs)
    else:
        assert abs(ours - theirs).max() <= 1e-5 * abs(theirs).max()


def _against_numpy(
    a: np.ndarray, b: np.ndarray, peer: Any, against: str, target: float | None = None
) -> Line:
    times = race({"ours": lambda: dk.matmul(a, b), "numpy": lambda: peer(a, b)}, _agree)
    sizes = " × ".join(f"{size:,}" for size in (*a.shape[-2:], b.shape[-1]))
    count = f"{len(a):,} of " if a.ndim > 2 else ""
    types = a.dtype if a.dtype == b.dtype else f"{a.dtype} by {b.dtype}"
    return Line(f"{count}{sizes} {types}", against, *times.values(), target)
