"""From a ground-truth recording of SpikeInterface's to clusters, with the same settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import dspk_dask as dk
from benchmarks.harness import Line, race
from dspk_dask.cli.demo.scoring import Score, score

RATE, SECONDS, COMPONENTS = 30_000, 30, 10
THRESHOLD, RADIUS, EXCLUDE_MS, BEFORE, AFTER = 6, 50, 1.0, 20, 41
SCORE_MARGIN = 0.01


def run(folder: Path) -> Iterator[Line]:
    for n_channels, n_units in ((32, 10), (64, 20)):
        yield from _compare(folder / "truth.bin", n_channels, n_units)


def ground_truth(path: Path, n_channels: int, n_units: int) -> tuple[np.ndarray, xr.Dataset]:
    import spikeinterface.full as si

    sizes = {"num_channels": n_channels, "num_units": n_units}
    rec, sorting = si.generate_ground_truth_recording([SECONDS], RATE, seed=0, **sizes)
    np.rint(rec.get_traces() / 0.195).astype(np.int16).tofile(path)
    spikes, channel_of = sorting.to_spike_vector(), rec.templates.min(axis=1).argmin(axis=1)
    columns = {"sample_index": spikes["sample_index"], "unit": spikes["unit_index"]}
    columns["channel_index"] = channel_of[spikes["unit_index"]]
    return rec.get_channel_locations(), xr.Dataset({k: ("peak", v) for k, v in columns.items()})


def ours(path: Path, positions: np.ndarray, n_units: int) -> tuple[xr.Dataset, np.ndarray]:
    rec = dk.open_recording(path, n_channels=len(positions), sample_rate=RATE, probe=positions)
    white = dk.whiten(dk.reference(dk.bandpass(rec, 300, 6000)), radius=100)
    peaks = dk.detect_peaks(white, threshold=THRESHOLD, radius=RADIUS, exclude_ms=EXCLUDE_MS)
    clips = dk.snippets(white, peaks, before=BEFORE, after=AFTER).persist()
    scores = dk.PCA(COMPONENTS).fit_transform(clips.stack(feature=("site", "lag"))).compute()
    return peaks, dk.KMeans(n_units, random_state=0).fit_predict(scores).to_numpy()


def theirs(path: Path, positions: np.ndarray, n_units: int) -> tuple[xr.Dataset, np.ndarray]:
    """Detection and cutting share one pass, which is SpikeInterface's fastest way."""
    import spikeinterface.full as si
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from spikeinterface.core.node_pipeline import ExtractDenseWaveforms, run_node_pipeline
    from spikeinterface.sortingcomponents.peak_detection import detect_peak_methods

    rec = si.read_binary(path, RATE, "int16", num_channels=len(positions))
    rec.set_dummy_probe_from_locations(positions)
    clean = si.common_reference(si.bandpass_filter(rec, 300, 6000, dtype="float32"))
    white = si.whiten(clean, mode="local", radius_um=100, seed=0)
    jobs = {"n_jobs": os.cpu_count(), "progress_bar": False}
    noise = si.get_noise_levels(white, False, random_slices_kwargs={"seed": 0}, **jobs)
    rule = {"detect_threshold": THRESHOLD, "radius_um": RADIUS, "exclude_sweep_ms": EXCLUDE_MS}
    detect = detect_peak_methods["locally_exclusive"](white, noise_levels=noise, **rule)
    span = {"ms_before": 1000 * (BEFORE + 0.01) / RATE, "ms_after": 1000 * (AFTER + 0.01) / RATE}
    cut = ExtractDenseWaveforms(white, parents=[detect], return_output=True, **span)
    peaks, clips = run_node_pipeline(white, [detect, cut], jobs)
    scores = PCA(COMPONENTS, random_state=0).fit_transform(clips.reshape(len(clips), -1))
    table = xr.Dataset({name: ("peak", peaks[name]) for name in ("sample_index", "channel_index")})
    return table, KMeans(n_units, random_state=0).fit_predict(scores)


def _compare(path: Path, n_channels: int, n_units: int) -> Iterator[Line]:
    positions, truth = ground_truth(path, n_channels, n_units)
    rec = dk.open_recording(path, n_channels=n_channels, sample_rate=RATE, probe=positions)
    marks: dict[str, Score] = {}

    def mark(results: Mapping[str, Any]) -> None:
        marks.update({name: score(*result, truth, rec) for name, result in results.items()})

    job, peer = f"{SECONDS} s × {n_channels}", "SpikeInterface + scikit-learn"
    arguments = path, positions, n_units
    times = race({"ours": lambda: ours(*arguments), peer: lambda: theirs(*arguments)}, mark)
    yield Line(f"file → clusters, {job}", peer, times["ours"], times[peer], 5)
    for name, our_mark, their_mark in zip(Score._fields, *marks.values(), strict=True):
        yield Line(
            f"its {name.replace('_', ' ')}", peer, our_mark, their_mark, SCORE_MARGIN, unit="score"
        )
