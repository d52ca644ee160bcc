"""The files that a lazy array reads, however deep in its graph they lie."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from dspk_dask._types import Array
from dspk_dask.io.memmaps import mapped_files

_CONTAINERS = (dict, list, tuple, set, frozenset, partial, CellType, MethodType)
# Other objects may lead anywhere: from a future, for one, to every graph that its client knows.
_PACKAGES = {"dask", "dspk_dask", "xarray", "zarr"}
_SAVED_NAME = re.compile(r"[.](bin|zarr)\b", re.I)


def require_not_input(x: Array, targets: list[Path]) -> None:
    existing = [target for target in targets if target.exists()]
    for source in set(_paths_in(x)) if existing else ():
        for target in existing:
            if _lies_in(source, target):
                raise ValueError(
                    f"{target} is an input of this recording, and is never overwritten, even with "
                    "overwrite=True. Save to another path"
                )


def _lies_in(source: Path, target: Path) -> bool:
    for path in (source, *Path(os.path.realpath(source)).parents):
        with suppress(OSError):
            if path.samefile(target):
                return True
    return False


def _paths_in(root: Any) -> Iterator[Path]:
    pending, seen = [root], set()
    while pending:
        item = pending.pop()
        if isinstance(item, int | float | type) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Path):
            yield item
        elif isinstance(item, str):
            if _SAVED_NAME.search(item) and item.isprintable():
                yield Path(item)
        elif isinstance(item, np.ndarray):
            yield from mapped_files(item)
        elif isinstance(item, FunctionType):
            pending += item.__closure__ or ()
        elif isinstance(item, _CONTAINERS) or type(item).__module__.partition(".")[0] in _PACKAGES:
            pending += gc.get_referents(item)
