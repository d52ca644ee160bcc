"""An empty store with every label, laid out so that xarray opens it."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dspk_dask._graph.source import samples_per_block
from dspk_dask.io.formats.zarr_store.chunks import ChunkFiles
from dspk_dask.io.saved_labels import SavedLabels


def create(
    path: Path, shape: tuple[int, int], dtype: np.dtype, labels: SavedLabels
) -> Callable[[np.ndarray, int], None]:
    import zarr
    from zarr.codecs import BytesCodec, TransposeCodec

    coords = {name: _storable(variable) for name, variable in labels.coords.items()}
    xr.Dataset(coords=coords, attrs=labels.header()).to_zarr(
        path, mode="w-", zarr_format=3, consolidated=False, write_empty_chunks=True
    )
    name = labels.name or ""
    if not name.isidentifier() or name.startswith("__") or name in {"channel", "time", *coords}:
        name = "signal" if "signal" not in coords else "recorded_signal"
    frame_bytes = shape[0] * dtype.itemsize
    length = min(samples_per_block(frame_bytes), shape[1])
    zarr.create_array(
        path,
        name=name,
        shape=shape,
        dtype=dtype,
        chunks=(shape[0], length),
        filters=[TransposeCodec(order=(1, 0))],
        serializer=BytesCodec(endian="little"),
        compressors=None,
        fill_value=_unlikely(dtype),
        dimension_names=("channel", "time"),
        attributes=dict(labels.attrs),
    )
    with warnings.catch_warnings():
        # Zarr 3 calls this an extension, and xarray warns where it is missing.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)

    chunks = ChunkFiles(path / name / "c" / "0", length)
    chunks.folder.mkdir(parents=True)
    with (chunks.folder / str((shape[1] - 1) // length)).open("xb") as last:
        last.truncate(length * frame_bytes)
    return chunks.write


def _storable(variable: xr.Variable) -> xr.Variable:
    if variable.dtype.kind == "U":
        return variable.astype(object)  # Zarr 3 specifies only strings of variable length.
    if variable.dtype.kind in "iu":
        variable = variable.copy(deep=False)
        variable.encoding["fill_value"] = _unlikely(variable.dtype)
    return variable


def _unlikely(dtype: np.dtype) -> Any:
    """What other readers show for a lost chunk. It should not pass for data, as 0 would."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return np.nan if dtype.kind == "f" else False
