"""From a recording to clusters of spikes, with a picture of their templates.

    python examples/pipeline.py run_g0_t0.imec0.ap.bin
    python examples/pipeline.py tetrode.raw --n-channels 4 --sample-rate 15000 --clusters 4

Without a path, it simulates a recording.
"""

import argparse

import dspk_dask as dk

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?")
parser.add_argument("--n-channels", type=int, help="for a headerless file")
parser.add_argument("--sample-rate", type=float, help="for a headerless file")
parser.add_argument("--clusters", type=int, default=6)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()
if options.path is None:
    options.path = "simulated.bin"
    dk.simulate(options.path, n_channels=16, seconds=10, n_units=options.clusters, overwrite=True)

rec = dk.open_recording(
    options.path,
    n_channels=options.n_channels,
    sample_rate=options.sample_rate,
    device=options.device,
)
if "sample_shift" in rec.coords:
    rec = dk.phase_shift(rec)
clean = dk.bandpass(rec, 300, min(6000, 0.4 * rec.sample_rate))
if len(rec) > 8:  # With fewer channels, a spike is on most of them and would enter the median.
    clean = dk.reference(clean)
white = dk.whiten(clean, neighbors=32 if "x" in rec.coords else None)

region = white.isel(channel=slice(0, 32))  # Cluster a long probe region by region.
peaks = dk.detect_peaks(region, threshold=6)
if peaks.sizes["peak"] < max(10, options.clusters):
    raise SystemExit(f"Only {peaks.sizes['peak']} spikes: too few to cluster")
clips = dk.snippets(region, peaks)
scores = dk.PCA(10).fit_transform(clips.stack(feature=("site", "lag"))).persist()
labels = dk.KMeans(options.clusters, random_state=0).fit_predict(scores)

# Templates of the signal before whitening show the spikes as they were recorded.
clips = dk.snippets(clean.isel(channel=slice(0, 32)), peaks)
templates = dk.reduce_by_label(clips, labels, "mean", n_labels=options.clusters, dim="peak")
templates = dk.to_host(templates).compute()
dk.plot.templates(templates).figure.savefig("templates.png")
print(f"{peaks.sizes['peak']} spikes in {options.clusters} clusters: see templates.png")
