"""Exact, flat-memory signal statistics for recordings too big for memory."""

from dspk_dask._errors import DataWarning, DeviceError, RecordingError

__all__ = ["DataWarning", "DeviceError", "RecordingError"]
