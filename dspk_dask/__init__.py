"""Exact, flat-memory signal statistics for recordings too big for memory."""

from dspk_dask._errors import DataWarning, DeviceError, RecordingError
from dspk_dask.io import as_recording, list_streams, open_recording

__all__ = [
    "DataWarning",
    "DeviceError",
    "RecordingError",
    "as_recording",
    "list_streams",
    "open_recording",
]
