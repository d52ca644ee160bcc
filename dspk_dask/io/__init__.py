"""Recordings on disk. Each format describes its bytes, and one reader turns them into blocks."""

from dspk_dask.io.arrays import as_recording
from dspk_dask.io.opening import list_streams, open_recording
from dspk_dask.io.saving import save_recording
from dspk_dask.io.simulation import simulate

__all__ = ["as_recording", "list_streams", "open_recording", "save_recording", "simulate"]
