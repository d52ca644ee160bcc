"""HD-EMG: covariance during contractions and at rest, and each trial's amplitude map.

The signal is made here. For a real one, use `dk.open_recording(path, probe="electrodes.tsv")`.
"""

import numpy as np

import dspk_dask as dk

RATE, SECONDS = 2048, 40
begins = RATE * np.arange(2, SECONDS, 4)
ends = begins + 2 * RATE
is_active = np.zeros(RATE * SECONDS, bool)
for begin, end in zip(begins, ends, strict=True):
    is_active[begin:end] = True

random = np.random.default_rng(0)
grid = 8000.0 * np.argwhere(np.ones((8, 8)))  # In µm.
over_muscle = np.exp(-np.sum((grid - grid[26]) ** 2, axis=1) / 15_000**2)
muscle = 400 * np.outer(over_muscle, is_active * random.standard_normal(is_active.size))
mains = 100 * np.sin(2 * np.pi * 50 * np.arange(is_active.size) / RATE)
counts = (muscle + mains + random.normal(0, 10, muscle.shape)).astype(np.int16)
rec = dk.as_recording(counts, sample_rate=RATE, probe=grid, chunks=10 * RATE)

emg = dk.notch(dk.bandpass(rec, 20, 450), 50)
active, rest = (dk.covariance(emg, where=mask).compute() for mask in (is_active, ~is_active))
print(f"Power in contractions is {np.trace(active) / np.trace(rest):.0f} times that at rest")
dk.plot.covariance(active).figure.savefig("covariance.png")

amplitude = dk.segmented_reduce(emg, (begins, ends), "std").compute()  # (channel, segment)
print("The strongest channel of each trial:", amplitude.idxmax("channel").values.astype(int))
