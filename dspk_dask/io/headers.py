"""Headers and probe files, which must be small, as text or JSON."""

import codecs
import json
from pathlib import Path
from typing import Any

from dspk_dask._errors import RecordingError
from dspk_dask._limits import MAX_HEADER_BYTES, MAX_HEADER_DEPTH
from dspk_dask.io.files import parsing, reading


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
