"""Writing a command's small results, and saying how the work went."""

import os
import uuid
from pathlib import Path

import numpy as np
import xarray as xr


def require_writable(path: Path, overwrite: bool) -> None:
    """Checked before the work, which may take hours."""
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another path, or pass --overwrite")
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise IsADirectoryError(f"{path} is a folder")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, so it cannot hold {path.name}")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write in {folder}")


def write_npy(path: Path, values: np.ndarray) -> None:
    """All or nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}")
    try:
        with unfinished.open("wb") as file:
            np.save(file, values)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def extent(rec: xr.DataArray) -> str:
    n_channels, n_samples = rec.shape
    rate = rec.attrs.get("sample_rate")
    length = (
        f"{n_samples:,} samples"
        if rate is None or n_samples < rate / 10
        else f"{n_samples / rate:,.1f} s"
    )
    return f"{n_channels} channels × {length}"


def pace(n_bytes: int, seconds: float) -> str:
    return f"{seconds:.2f} s ({n_bytes / seconds / 1e6:,.0f} MB/s)"
