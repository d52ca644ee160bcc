"""Ten times the work on two small workers, two workers against one, and a day-long graph."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client, LocalCluster

import dspk_dask as dk
from benchmarks.conditioning import CHANNELS, RATE, opened
from benchmarks.harness import Line, race
from benchmarks.memory import peak_megabytes
from benchmarks.recordings import noise_file
from benchmarks.workloads import OPERATIONS, consume, whitening_chain

SAMPLES = 10 * 32_768

_DAY_LONG_GRAPH = """
import sys, time, numpy as np, dspk_dask as dk, scipy.signal
start = time.perf_counter()
rec = dk.open_recording(sys.argv[1], n_channels=384, sample_rate=30_000)
clean = dk.reference(dk.bandpass(dk.phase_shift(rec, np.linspace(0, 0.9, 384)), 300, 6000))
white = dk.mix_channels(clean, np.tri(384))
open(sys.argv[1] + ".seconds", "w").write(str(time.perf_counter() - start))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(folder: Path) -> Iterator[Line]:
    yield from _day_long_graph(folder / "day.bin")
    short = noise_file(folder / "short.bin", SAMPLES, CHANNELS)
    long = noise_file(folder / "long.bin", 10 * SAMPLES, CHANNELS)
    options = {"threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1"}
    options |= {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        for name, operation in OPERATIONS.items():
            yield from _ten_times(client, name, operation, short, long)
            assert set(client.nthreads()) == workers, f"a worker restarted in {name}"
            assert not any(client.run(_spilled_bytes).values()), f"a worker spilled in {name}"
        yield from _two_against_one(client, opened(short), long)
        yield _cost_of_a_task(short)
    yield _wide(noise_file(folder / "wide.bin", SAMPLES // 4, 4 * CHANNELS))


def _spilled_bytes(dask_worker: Any) -> float:
    return sum(n for key, n in dask_worker.data.cumulative_metrics.items() if "disk-write" in key)


def _take_peak() -> float:
    """The peak resident memory since the last call. Linux only."""
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kilobytes) * 1024 / 1e6


def _ten_times(
    client: Client, name: str, operation: Callable[[Any, Path], Any], short: Path, long: Path
) -> Iterator[Line]:
    def cost(path: Path) -> Cost:
        client.run(_take_peak)
        start = time.perf_counter()
        consume(operation(opened(path), path.with_name("out.bin")))
        return Cost(time.perf_counter() - start, max(client.run(_take_peak).values()))

    cost(short)
    little, much = cost(short), cost(long)
    against = "a tenth of the work"
    yield Line(name, against, much.seconds, little.seconds, 12, at_most=True)
    yield Line(
        f"{name}, a worker's peak", against, much[1], little[1], 1.25, at_most=True, unit="MB"
    )


def _two_against_one(client: Client, part: Any, path: Path) -> Iterator[Line]:
    """One cluster serves both, since a second would take its idle time from the busy cores."""
    jobs = {
        "covariance": dk.covariance(opened(path)),
        "whitening chain": whitening_chain(opened(path), dk.moments(part)),
    }
    schedulers = {"two": client.get, "one": partial(client.get, workers=[min(client.nthreads())])}
    for name, lazy in jobs.items():
        contenders = {side: partial(_consume_on, get, lazy) for side, get in schedulers.items()}
        times = race(contenders, lambda results: np.testing.assert_array_equal(*results.values()))
        yield Line(f"{name} on two workers", "one worker", times["two"], times["one"], 1.7)


def _consume_on(scheduler: Callable[..., Any], lazy: Any) -> Any:
    with dask.config.set(scheduler=scheduler):
        return consume(lazy)


def _cost_of_a_task(path: Path) -> Line:
    """The scheduler runs in this process, so its processor time is ours."""
    rec = dk.open_recording(path, n_channels=4, sample_rate=RATE, chunks=64)[:, : 64 * 3000]
    start, clock = time.process_time(), time.perf_counter()
    dk.covariance(rec).compute()
    each = (time.process_time() - start) / 3000, (time.perf_counter() - clock) / 3000
    job = "the scheduler's and client's processor time for each tiny block"
    return Line(job, "the wall time for each", *each, at_most=True)


def _day_long_graph(path: Path) -> Iterator[Line]:
    with path.open("wb") as file:
        file.truncate(24 * 3600 * RATE * CHANNELS * 2)
    peak = peak_megabytes(_DAY_LONG_GRAPH, path)
    job = "building the chain for 24 h × 384"
    yield Line(job, "5 s", float(Path(f"{path}.seconds").read_text()), 5, 1, at_most=True)
    yield Line(f"{job}, peak memory", "500 MB", peak, 500, 1, at_most=True, unit="MB")


def _wide(path: Path) -> Line:
    def whiten(n_channels: int) -> Callable[[], Any]:
        sites = np.c_[np.zeros(n_channels), 10.0 * np.arange(n_channels)]
        rec = dk.open_recording(path, n_channels=n_channels, sample_rate=RATE, probe=sites)
        return lambda: whitening_chain(rec).data.std().compute()

    def agree(spreads: Any) -> None:
        np.testing.assert_allclose(list(spreads.values()), 1, rtol=0.01)

    times = race({"wide": whiten(4 * CHANNELS), "usual": whiten(CHANNELS)}, agree, repeats=1)
    return Line("whitening 1,536 channels", "the same bytes as 384", *times.values(), at_most=True)
