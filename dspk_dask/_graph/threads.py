"""All cores for in-memory input, without the cost of a graph."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import dask
from dask.system import CPU_COUNT

T = TypeVar("T")
R = TypeVar("R")


def on_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`[function(item) for item in items]`, on as many threads as Dask's own scheduler uses.

    The caller works too, so it is not woken for every result, and never waits for a busy pool.
    """
    n_threads = dask.config.get("num_workers", None) or CPU_COUNT
    if min(len(items), n_threads) < 2:
        return [function(item) for item in items]
    waiting, results = deque(enumerate(items)), dict[int, R]()
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while True:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[place] = function(item)
            except BaseException as error:
                errors[place] = error
                waiting.clear()

    pool = _pool(n_threads - 1, os.getpid())
    helpers = [pool.submit(work) for _ in range(min(len(items), n_threads) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]  # The same as a loop would raise.
    return [results[place] for place in range(len(items))]


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(n_threads, "dspk-threads")
