"""Checked access to files: samples that must not change, and headers that must be small."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, Self

import numpy as np

from dspk_dask._errors import RecordingError
from dspk_dask._limits import MAX_HEADER_BYTES, MAX_HEADER_DEPTH


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's complaints into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a damaged file provokes, here or in a library, into an error that names it."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # The results are checked instead.
            yield
    except (RecordingError, Warning):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, RecursionError):
            cause = f"it is nested more than {MAX_HEADER_DEPTH} deep"
        raise RecordingError(
            f"{path} cannot be read as {kind}: {cause or type(error).__name__:.400}"
        ) from error


@dataclass(frozen=True)
class PinnedFile:
    """A file as it was when the recording was opened. Tasks refuse any other version of it."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> Self:
        with reading(path):
            status = path.stat()
        return cls(path.resolve(), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self) -> Iterator[FileIO]:
        """A handle of the caller's own, so that its position is not shared between threads."""
        with reading(self.path), FileIO(self.path) as handle:
            self._require_unchanged(handle)
            yield handle
            self._require_unchanged(handle)

    def _require_unchanged(self, handle: FileIO) -> None:
        status = os.fstat(handle.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            raise RecordingError(
                f"{self.path} has changed since it was opened (it had {self.size:,} bytes and has "
                f"{status.st_size:,}). Open it again"
            )


def read_exactly(handle: FileIO, offset: int, out: np.ndarray) -> None:
    """Fill a C-ordered array with the bytes at `offset`."""
    handle.seek(offset)
    rest = out.data.cast("B")
    while rest:
        count = handle.readinto(rest)
        if not count:
            raise RecordingError(f"{handle.name} was cut short: it ends at byte {handle.tell():,}")
        rest = rest[count:]


def require_small(path: Path) -> None:
    with reading(path):
        if (size := path.stat().st_size) > MAX_HEADER_BYTES:
            raise RecordingError(
                f"{path} has {size:,} bytes, too many for a header or a probe; the limit is "
                f"{MAX_HEADER_BYTES // 2**20} MiB. Check that it is the right file"
            )


def read_header(path: Path) -> str:
    """The text of a header or probe file."""
    require_small(path)
    with reading(path):
        return decoded(path.read_bytes())


def decoded(content: bytes) -> str:
    """Text in any encoding that Windows editors save."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def read_json(path: Path) -> Any:
    with parsing(path, "JSON"):
        content = json.loads(read_header(path))
    level = [content]
    for _ in range(MAX_HEADER_DEPTH + 1):
        level = [each for each in level if isinstance(each, dict | list)]
        if not level:
            return content
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
    raise RecordingError(f"{path} is nested more than {MAX_HEADER_DEPTH} deep, which no header is")


def sibling(path: Path, suffix: str) -> Path:
    """The file of the same name with another extension, in either case."""
    lower, upper = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    return upper if not lower.exists() and upper.exists() else lower


def files_below(folder: Path) -> Iterator[Path]:
    """Every file at any depth, except hidden ones (such as macOS's `._` copies) and Zarr chunks."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not (name[0] == "." or name.endswith(".zarr"))]
        yield from (Path(parent, name) for name in names if name[0] != ".")


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts `t2` before `t10`."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
