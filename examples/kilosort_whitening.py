"""Kilosort4's whitening matrix and preprocessed data, without Kilosort.

python examples/kilosort_whitening.py [RECORDING]
"""

import sys

import numpy as np

import dspk_dask as dk

if len(sys.argv) > 1:
    rec = dk.open_recording(sys.argv[1])
else:
    rec, _ = dk.simulate("simulated.bin", n_channels=48, seconds=6, n_units=12, overwrite=True)

matrix = dk.kilosort.whitening_matrix(rec)  # Reads one batch in 25.
np.save("whitening_mat.npy", matrix)

white = dk.kilosort.preprocess(rec, whitening=matrix)
dk.save_recording(white, "preprocessed.bin", dtype="int16", scale=200, overwrite=True)

shapes = dk.kilosort.templates(rec, whitening=matrix)
print(
    f"Wrote preprocessed.bin, and learned {len(shapes.wTEMP)} templates from {shapes.n_clips} clips"
)
