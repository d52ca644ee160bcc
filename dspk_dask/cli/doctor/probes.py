"""Questions for each worker about its software, hardware and files."""

import hashlib
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from dspk_dask._backends import backend_named, on_host
from dspk_dask._types import Block, is_cupy
from dspk_dask.cli.workers import why_no_gpu

MUST_MATCH = ("Python", "dspk-dask", "dask", "distributed", "numpy")
_OTHERS = ("numba", "scipy", "xarray", "scikit-learn", "cupy-cuda12x", "cupy-cuda13x", "dask-cuda")
_SAMPLED_BYTES = 2**16


def versions() -> dict[str, str]:
    found = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name in (*MUST_MATCH[1:], *_OTHERS):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def hardware(with_gpu: bool) -> str:
    text = f"{CPU_COUNT} cores ({platform.machine()}), {MEMORY_LIMIT / 1e9:.0f} GB"
    if not with_gpu or why_no_gpu():
        return text
    runtime = backend_named("gpu").xp.cuda.runtime
    gpu = runtime.getDeviceProperties(runtime.getDevice())
    return f"{text}, {gpu['name'].decode()} with {gpu['totalGlobalMem'] / 1e9:.0f} GB"


def fingerprint(path: Path) -> str | OSError:
    """The sizes, times and first bytes of a file, or of a folder's files. Tasks check the same."""
    digest = hashlib.sha256()
    try:
        for file in sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]:
            with file.open("rb") as handle:
                status = file.stat()
                digest.update(f"{file!r} {status.st_size} {status.st_mtime_ns}".encode())
                digest.update(handle.read(_SAMPLED_BYTES))
    except OSError as error:
        return error
    return digest.hexdigest()


def _test_values() -> np.ndarray:
    """Interleaved and with a column left out, like a block of a recording."""
    return np.arange(1024 * 385).astype(np.int16).reshape(1024, 385).T[:384]


def test_block() -> Block:
    return backend_named("gpu").upload(_test_values())


def is_test_block(block: Block) -> bool:
    return is_cupy(block) and np.array_equal(on_host(block), _test_values())
