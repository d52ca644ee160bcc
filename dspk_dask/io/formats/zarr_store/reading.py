"""Each two-dimensional variable of a store is a stream."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Description, Layout, Samples, Stream
from dspk_dask.io.files import PinnedFile, parsing, read_json
from dspk_dask.io.formats.zarr_store.chunks import ChunkedSamples, ChunkFiles
from dspk_dask.io.formats.zarr_store.labels import stored_labels
from dspk_dask.io.saved_labels import FORMAT_NAME, SavedLabels, require_known_version
from dspk_dask.io.tables import channel_axis, require_signal

_METADATA = ("zarr.json", ".zarray", ".zgroup")
_KIND = "a Zarr recording"


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA)


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".zarr" or (path.is_dir() and is_store(path))


def streams(path: Path, n_channels: int | None = None) -> list[Stream]:
    import zarr

    path.stat()
    if not is_store(path):
        raise RecordingError(f"{path} is not a whole Zarr store: it has no zarr.json")
    with parsing(path, _KIND):
        _check_metadata(path)
        root = zarr.open(path, mode="r")
        if isinstance(root, zarr.Array):
            return [Stream("signal", partial(_describe_bare, path, root, n_channels))]
        if root.attrs.get("format") == FORMAT_NAME:
            require_known_version(path, root.attrs)
        arrays = dict(sorted(root.arrays()))
    signals = [name for name, array in arrays.items() if array.ndim == 2]
    if not signals:
        raise RecordingError(f"{path} holds no two-dimensional array")
    return [
        Stream(name, partial(_describe, path, dict(root.attrs), arrays, name, n_channels))
        for name in signals
    ]


def _check_metadata(path: Path) -> None:
    """Apply the limits on headers, and refuse objects, which Zarr 2 may hold as pickles."""
    for pattern in ("zarr.json", ".z*", "*/zarr.json", "*/.z*"):
        for file in path.glob(pattern):
            content = read_json(file)
            codecs = [*(content.get("filters") or ()), content.get("compressor")]
            if file.name == ".zarray" and "pickle" in str(codecs):
                raise RecordingError(f"{file.parent} holds pickled objects, which are never read")


def _describe_bare(folder: Path, array: Any, n_channels: int | None) -> Description:
    with parsing(folder, _KIND):
        axis = _named_axis(array)
        axis = channel_axis(folder, array.shape, n_channels) if axis is None else axis
        samples = _samples(folder, array, axis, whole=False)
        attrs = {key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"}
        return _in_chunks(SavedLabels({}, attrs).describe(samples), array, axis)


def _describe(
    path: Path,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any],
    name: str,
    n_channels: int | None,
) -> Description:
    array = arrays[name]
    if not all(_dims(each) is not None for each in arrays.values()):
        return _describe_bare(path / name, array, n_channels)
    ours = header.get("format") == FORMAT_NAME
    with parsing(path, _KIND):
        axis = _named_axis(array)
        axis = channel_axis(path, array.shape, n_channels) if axis is None else axis
        samples = _samples(path / name, array, axis, whole=ours)
        for key, label in arrays.items():
            if ours and label.ndim < 2:
                _require_chunks(path / key, label, [slice(0, size) for size in label.shape])
        if not ours and {"scale_factor", "add_offset"} & set(array.attrs):
            raise ValueError(f"{name!r} is packed. Open it with xarray, and use as_recording")
        description = stored_labels(path, name, axis, header).describe(samples)
        return description if ours else _in_chunks(description, array, axis)


def _in_chunks(description: Description, array: Any, axis: int) -> Description:
    return replace(description, chunk_length=array.chunks[0 if axis else -1])


def _dims(array: Any) -> Any:
    named = getattr(array.metadata, "dimension_names", None)
    return named or array.attrs.get("_ARRAY_DIMENSIONS", None if array.ndim else ())


def _named_axis(array: Any) -> int | None:
    dims = list(_dims(array) or ())
    if len(dims) != 2:
        return None
    if "time" in dims:
        return 1 - dims.index("time")
    return dims.index("channel") if "channel" in dims else None


def _samples(folder: Path, array: Any, axis: int, whole: bool) -> Samples:
    shape = require_signal(folder, array.shape[::-1] if axis else array.shape, array.dtype)
    metadata = PinnedFile.at(next(folder / n for n in _METADATA if (folder / n).is_file()))
    dtype = array.dtype.newbyteorder("=")
    if whole and not axis and _holds_plain_frames(array):
        chunks = ChunkFiles(metadata.path.parent / "c" / "0", array.chunks[1])
        return ChunkedSamples(metadata, chunks, shape, dtype)
    return DecodedSamples(metadata, shape, dtype, "interleaved" if axis else "planar", whole)


def _holds_plain_frames(array: Any) -> bool:
    codecs = [codec.to_dict() for codec in getattr(array.metadata, "codecs", ())]
    return (
        [codec["name"] for codec in codecs] == ["transpose", "bytes"]
        and tuple(codecs[0]["configuration"]["order"]) == (1, 0)
        and codecs[1].get("configuration", {}).get("endian", sys.byteorder) == sys.byteorder
        and array.chunks[0] == array.shape[0]
        and array.metadata.encode_chunk_key((0, 0)) == "c/0/0"
    )


def _require_chunks(folder: Path, array: Any, window: Any) -> None:
    """Zarr takes a missing chunk for fill values, but our own stores leave none out."""
    spans = zip(window, array.shards or array.chunks, strict=True)
    for chunk in product(*(range(s.start // n, -(-s.stop // n)) for s, n in spans)):
        if not (file := folder / array.metadata.encode_chunk_key(chunk)).is_file():
            raise RecordingError(f"the chunk {file} is missing, so the store is not whole")


@dataclass(frozen=True)
class DecodedSamples:
    metadata: PinnedFile
    shape: tuple[int, int]
    dtype: np.dtype
    layout: Layout
    whole: bool
    """Whether every chunk must exist."""

    def read_into(self, out: np.ndarray, start: int) -> None:
        import zarr

        folder = self.metadata.path.parent
        window = (slice(0, len(out)), slice(start, start + out.shape[1]))
        if self.layout == "interleaved":
            out, window = out.T, (window[1], window[0])
        with self.metadata.opened(), parsing(folder, _KIND):
            array = zarr.open_array(folder, mode="r")
            if self.whole:
                _require_chunks(folder, array, window)
            out[...] = array[window[-array.ndim :]]
