"""Medians of small groups by a sorting network, with 16 samples in the vector lanes."""

from functools import cache
from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import inlined
from dspk_dask._backends.cpu.signal.rows import LANES

LARGEST_GROUP = 96
"""Beyond this, counting is faster."""


def networks_for(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All groups' comparators, and where each group's begin. A large group has none."""
    networks = [_network(size if size <= LARGEST_GROUP else 0) for size in sizes.tolist()]
    return np.concatenate(networks), np.cumsum([0, *map(len, networks)])


@cache
def _network(n: int) -> np.ndarray:
    """Batcher's odd-even merge sort, less the comparators that cannot reach the middle."""
    pairs, merged = [], 1
    while merged < n:
        apart = merged
        while apart:
            for start in range(apart % merged, n - apart, 2 * apart):
                lows = range(start, min(start + apart, n - apart))
                pairs += [
                    (i, i + apart) for i in lows if i // (2 * merged) == (i + apart) // (2 * merged)
                ]
            apart //= 2
        merged *= 2
    needed, kept = {(n - 1) // 2, n // 2}, []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int32).reshape(-1, 2) * LANES


@inlined
def middle_values(
    rows: Any, step: int, count: int, members: Any, n: int, network: Any, wires: Any
) -> Any:
    """The two middle values at each of `count` samples. `wires` holds `n` vectors."""
    for t in range(count):
        for k in range(n):
            wires[k * LANES + t] = rows[t * step + members[k]]
    has_nan = v.iota(LANES) < 0
    for at in range(0, n * LANES, LANES):
        has_nan |= v.load(wires, at, LANES) != v.load(wires, at, LANES)
    for k in range(len(network)):
        low, high = network[k, 0], network[k, 1]
        a, b = v.load(wires, low, LANES), v.load(wires, high, LANES)
        v.store(wires, low, v.select(a < b, a, b))
        v.store(wires, high, v.select(a > b, a, b))
    nan = v.convert(v.splat(np.nan, LANES), wires)
    lower = v.select(has_nan, nan, v.load(wires, (n - 1) // 2 * LANES, LANES))
    return lower, v.load(wires, n // 2 * LANES, LANES)
