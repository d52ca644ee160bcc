"""Whitening matrices, and whitened signals."""

from dspk_dask.whitening.matrix import whitening_matrix
from dspk_dask.whitening.signals import whiten

__all__ = ["whiten", "whitening_matrix"]
