"""The CPU backend: Numba kernels and BLAS, one thread for each task."""

import platform

import numpy as xp

from dspk_dask._backends.cpu.blas_gram import centred_sums, certified_integer_sums
from dspk_dask._backends.cpu.integer_gram import multiply_add_sums
from dspk_dask._backends.cpu.transfer import download, staging, upload

# Both are exact, but only x86 multiplies and adds 16-bit pairs in one instruction.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
integer_sums = multiply_add_sums if _IS_X86 else certified_integer_sums

__all__ = ["centred_sums", "download", "integer_sums", "staging", "upload", "xp"]
