"""Libraries that only some formats need."""

import importlib
from typing import Any

from dspk_dask._errors import RecordingError


class MissingLibraryError(RecordingError, ImportError):
    pass


def library(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingLibraryError(
            f"{purpose} needs {name}, which cannot be imported ({error}). "
            "Install it with: pip install 'dspk-dask[formats]'"
        ) from error
