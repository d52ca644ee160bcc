"""Small signals, and plain statements of what should be done to them."""

import json

import numpy as np
import scipy.signal

import dspk_dask as dk

RATE = 30_000


def noise(shape, dtype=np.float32, spread=30, offset=0, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) * spread + offset).astype(dtype)


def correlated(n_channels, n_samples, dtype=np.float32, seed=0):
    distance = np.abs(np.subtract.outer(np.arange(n_channels), np.arange(n_channels)))
    return (0.6**distance @ noise((n_channels, n_samples), float, seed=seed) + 100).astype(dtype)


def line_probe(n_channels, pitch=20):
    return np.c_[np.zeros(n_channels), pitch * np.arange(n_channels)]


def recording(x, chunks="auto", *, on_file=None, device="cpu", **coords):
    """A labelled recording on a line probe; in a file if `on_file` names a folder."""
    options = {"sample_rate": RATE, "probe": line_probe(len(x)), "chunks": chunks}
    if on_file is None:
        rec = dk.as_recording(x, **options)
    else:
        x.T.tofile(path := on_file / "signal.bin")
        rec = dk.open_recording(path, n_channels=len(x), dtype=x.dtype, device=device, **options)
    return rec.assign_coords({name: ("channel", values) for name, values in coords.items()})


def butter(edges, kind="bandpass", order=5, rate=RATE):
    return scipy.signal.butter(order, edges, kind, fs=rate, output="sos")


def assert_filtered(result, x, sos):
    """The promise: 1e-4 of each channel's standard deviation, plus one unit in the last place."""
    result, true = np.asarray(result), scipy.signal.sosfiltfilt(sos, x.astype(float))
    allowed = 1e-4 * true.std(axis=-1, keepdims=True) + np.spacing(np.abs(result))
    assert (np.abs(result - true) / allowed).max() <= 1


def peaks_by_loop(x, levels, threshold, sign, is_near, reach):
    """`(sample, channel)` rows, straight from the definition."""
    scores = {"neg": -1.0 * x, "pos": 1.0 * x, "both": np.abs(1.0 * x)}[sign].T * (1 / levels)
    found = []
    for t, c in np.argwhere(scores > threshold):
        first = max(t - reach, 0)
        around = np.where(is_near[c], scores[first : t + reach + 1], -np.inf)
        if np.unravel_index(around.argmax(), around.shape) == (t - first, c):
            found.append((t, c))
    return np.array(found).reshape(-1, 2)


def as_rows(peaks):
    return np.c_[peaks.sample_index, peaks.channel_index]


def kilosort_case(public_data, name, **options):
    """A recording, its Kilosort settings, all of its parameters, and its folder."""
    folder = public_data / "kilosort4" / name
    params = json.loads((folder / "params.json").read_text())
    x, y = np.load(folder / "positions.npy").T
    probe = {"chanMap": np.load(folder / "chan_map.npy"), "xc": x, "yc": y}
    options |= {"n_channels": params["n_chan_bin"], "sample_rate": params["fs"], "probe": probe}
    settings = {key: params[key] for key in ("batch_size", "nt", "highpass_cutoff")}
    return dk.open_recording(folder / "raw.bin", **options), settings, params, folder


def assert_near(result, expected, share=1e-5):
    """Within a share of the largest expected value."""
    np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())
