"""All cores for in-memory input, without the cost of a graph."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import dask
from dask.system import CPU_COUNT

T = TypeVar("T")
R = TypeVar("R")

_POOL_THREAD = "dspk-threads"


def on_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`[function(item) for item in items]`, on as many threads as Dask's own scheduler uses."""
    n_threads = dask.config.get("num_workers", None) or CPU_COUNT
    # A pool's thread that waited for the pool could wait for ever.
    if min(len(items), n_threads) < 2 or threading.current_thread().name.startswith(_POOL_THREAD):
        return [function(item) for item in items]
    return list(_pool(n_threads, os.getpid()).map(function, items))


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(n_threads, _POOL_THREAD)
