"""The exceptions and warnings that users can catch."""

import sys
import warnings
from collections.abc import Collection
from types import FrameType


class RecordingError(ValueError):
    """A file cannot be read as asked."""


class DeviceError(RuntimeError):
    """There is no usable GPU, or data arrays are on different devices."""


class DataWarning(UserWarning):
    """The data are usable but suspect."""


def warn_about_data(message: str) -> None:
    """Issue a `DataWarning` that points at the user's line, however deep the call."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("dspk_dask."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


def listed(names: Collection[object], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(str(name) for name in list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
