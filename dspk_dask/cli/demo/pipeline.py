"""From a file to clusters of spikes."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import dspk_dask as dk
from dspk_dask import _graph

_NEIGHBORS = 16
_SHOWN_SAMPLES = slice(30_000, 31_500)


class Found(NamedTuple):
    """All on the host."""

    raw: xr.DataArray
    white: xr.DataArray
    covariance: xr.DataArray
    whitening: xr.DataArray
    peaks: xr.Dataset
    labels: np.ndarray
    templates: xr.DataArray


def timed_covariance(device: Any, path: Path) -> float:
    rec = dk.open_recording(path, device=device)
    dk.covariance(rec[:, :1000]).compute()  # Compiling is not throughput.
    start = time.perf_counter()
    dk.to_host(dk.covariance(rec)).compute()
    return time.perf_counter() - start


def sort_spikes(device: Any, path: Path, n_units: int) -> Found:
    rec = dk.open_recording(path, device=device)
    clean = dk.reference(dk.bandpass(rec, 300, 6000))
    moments = dk.moments(clean)
    white = dk.whiten(clean, moments=moments, neighbors=_NEIGHBORS)

    peaks = dk.detect_peaks(white, threshold=6, exclude_ms=0.5)
    clips = dk.snippets(white, peaks, before=10, after=20).persist()
    scores = dk.PCA(n_units).fit_transform(clips.stack(feature=("site", "lag"))).persist()
    labels = dk.KMeans(n_units, random_state=0).fit_predict(scores)
    templates = dk.reduce_by_label(clips, labels, "mean", n_labels=n_units, dim="peak")

    lazy = rec[:, _SHOWN_SAMPLES], white[:, _SHOWN_SAMPLES], labels, templates
    raw, white, labels, templates = _graph.compute(*map(dk.to_host, lazy), label="Templates")
    covariance = moments.covariance()
    whitening = dk.whitening_matrix(covariance, neighbors=_NEIGHBORS)
    return Found(raw, white, covariance, whitening, peaks, np.asarray(labels), templates)
