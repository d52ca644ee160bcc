"""The table of formats. A new one is a module with `recognises` and `streams`, and a line here."""

from pathlib import Path
from typing import Protocol

from dspk_dask.io.description import Stream
from dspk_dask.io.formats import sidecar, spikeglx, zarr_store


class Format(Protocol):
    """A self-describing format. Its module imports its library on first use."""

    def recognises(self, path: Path) -> bool:
        """Whether this file or folder looks like the format. It does not read samples."""

    def streams(self, path: Path) -> list[Stream]:
        """Every stream of every segment, or a `RecordingError` that names the file."""


# The first that recognises a path reads it. A file that none recognises is headerless.
FORMATS: dict[str, Format] = {"saved": sidecar, "zarr": zarr_store, "spikeglx": spikeglx}
HEADERLESS = "binary"


def format_of(path: Path, requested: str | None) -> str:
    if requested is None:
        return next(
            (name for name, module in FORMATS.items() if module.recognises(path)), HEADERLESS
        )
    if requested not in (names := [HEADERLESS, *FORMATS]):
        raise ValueError(f"format must be one of {names}, not {requested!r}")
    return requested
