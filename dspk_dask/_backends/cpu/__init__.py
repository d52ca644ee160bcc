"""The CPU backend: Numba kernels and BLAS, one thread for each task."""

import numpy as xp

from dspk_dask._backends.cpu.transfer import download, staging, upload

__all__ = ["download", "staging", "upload", "xp"]
