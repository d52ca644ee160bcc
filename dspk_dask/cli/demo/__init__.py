"""`dspk-dask demo`: the whole pipeline on a simulated recording, scored against its true spikes."""

import time
from collections.abc import Iterator
from pathlib import Path

import dspk_dask as dk
from dspk_dask.cli.demo.figure import draw
from dspk_dask.cli.demo.pipeline import sort_spikes, timed_covariance
from dspk_dask.cli.demo.scoring import score
from dspk_dask.cli.results import extent, pace
from dspk_dask.cli.workers import Pool

N_CHANNELS, SECONDS, N_UNITS = 32, 60, 10


def run_demo(pool: Pool, folder: Path) -> Iterator[str]:
    path = folder / "simulated.bin"
    options = {"n_channels": N_CHANNELS, "seconds": SECONDS, "n_units": N_UNITS}
    rec, truth = dk.simulate(path, overwrite=True, **options)
    yield f"Simulated {extent(rec)}, with {truth.sizes['peak']:,} spikes of {N_UNITS} units."
    yield f"Running on {pool}. The first run also compiles the kernels."
    yield f"Exact covariance in {pace(rec.nbytes, pool.run(timed_covariance, path))}."

    start = time.perf_counter()
    found = pool.run(sort_spikes, path, N_UNITS)
    seconds = time.perf_counter() - start
    yield f"Filter → reference → whiten → detect → PCA → k-means → templates in {seconds:.1f} s."
    marks = score(found.peaks, found.labels, truth, rec)
    yield f"Found {found.peaks.sizes['peak']:,} spikes: {marks}."
    draw(found, str(marks)).savefig(folder / "demo.png", dpi=110)
    yield f"Figure: {folder / 'demo.png'}"
