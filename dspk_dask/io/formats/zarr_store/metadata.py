"""The arrays of a store, as they were when it was opened.

Their metadata is read here, within the limits on headers. A consolidated copy may be out of date,
so it is not used.
"""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from dspk_dask._errors import RecordingError
from dspk_dask.io.files import PinnedFile, changed, reading
from dspk_dask.io.headers import read_json

_METADATA = ("zarr.json", ".zarray", ".zgroup")
MOST_PINNED_CHUNKS = 100_000
"""Opening looks at the date of each chunk, which would take too long for more."""


class Node(NamedTuple):
    """A group or an array."""

    file: PinnedFile
    version: int
    attrs: dict[str, Any]
    array: Any
    """A Zarr array, or None for a group."""


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA)


def read_node(folder: Path) -> Node:
    import zarr
    from zarr.storage import LocalStore, StorePath

    path = next(folder / name for name in _METADATA if (folder / name).is_file())
    file, content = PinnedFile.at(path), read_json(path)
    if path.name != "zarr.json":
        if "pickle" in str([content.get("filters"), content.get("compressor")]):
            raise RecordingError(f"{folder} holds pickled objects, which are never read")
        attrs = folder / ".zattrs"
        content["attributes"] = read_json(attrs) if attrs.is_file() else {}
    array = None
    if "shape" in content:
        array = zarr.Array.from_dict(StorePath(LocalStore(folder, read_only=True)), content)
    return Node(file, content["zarr_format"], dict(content.get("attributes") or {}), array)


@dataclass(frozen=True)
class PinnedArray:
    """No chunk may be newer than the newest at opening. Unlike a list of dates, that is small."""

    folder: Path
    metadata: PinnedFile
    newest_ns: int | None

    @classmethod
    def at(cls, folder: Path, node: Node) -> Self:
        sizes = zip(node.array.shape, node.array.shards or node.array.chunks, strict=True)
        is_listed = math.prod(-(-size // chunk) for size, chunk in sizes) <= MOST_PINNED_CHUNKS
        folder = folder.resolve()
        with reading(folder):
            newest = max(folder.stat().st_mtime_ns, *_dates_below(folder)) if is_listed else None
        return cls(folder, node.file, newest)

    def require_unchanged(self, chunks: Iterable[Path]) -> None:
        """A chunk that was removed, or replaced by an older file, shows in its folder's date."""
        if self.newest_ns is None:
            return
        depth = len(self.folder.parts)
        paths = {
            path for each in chunks for path in (each, *each.parents[: len(each.parts) - depth])
        }
        for path in sorted(paths, reverse=True):
            with reading(path), suppress(FileNotFoundError):
                if path.stat().st_mtime_ns > self.newest_ns:
                    raise changed(path)


def _dates_below(folder: str | Path) -> Iterator[int]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # A broken link is a missing chunk.
                yield entry.stat().st_mtime_ns
            if entry.is_dir(follow_symlinks=False):
                yield from _dates_below(entry.path)
