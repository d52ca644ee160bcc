"""The mean or median across channels, subtracted at each sample.

A median is found by counting the values below a guess, and refining the guess.
"""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import aligned_empty, inlined, kernel
from dspk_dask._backends.cpu.signal.rows import (
    LANES,
    as_table,
    load_rows,
    padded_width,
    readable,
    writable,
)
from dspk_dask._backends.signal import Affine, Groups, Statistic

_TILE = 16
_MEAN, _MEDIAN, _LOWER_MEDIAN = range(3)
_CODES = {"mean": _MEAN, "median": _MEDIAN, "lower median": _LOWER_MEDIAN}
_INTERPOLATED_GUESSES = 6


def subtract_reference(
    block: np.ndarray, affine: Affine, groups: Groups, statistic: Statistic, out: np.ndarray
) -> None:
    scratch = aligned_empty(padded_width(len(block)) + LANES, out.dtype)
    levels = np.empty(len(groups.starts) - 1, out.dtype)
    tables = tuple(table.copy() for table in groups)
    arguments = as_table(affine), tables, _CODES[statistic], scratch, levels
    _subtract(readable(block), block.shape[1], *arguments, *writable(out))


@kernel
def _subtract(
    x: Any,
    n_samples: int,
    affine: Any,
    groups: Any,
    statistic: int,
    scratch: Any,
    levels: Any,
    out: Any,
    step: int,
) -> None:
    for start in range(np.intp(0), n_samples, _TILE):
        count, rows = min(_TILE, n_samples - start), v.advance(v.pointer(out), start * step)
        load_rows(x, start, count, affine, rows, step)
        _subtract_in_place(rows, count, step, groups, statistic, scratch, levels)


@kernel
def _subtract_in_place(
    rows: Any, count: int, step: int, groups: Any, statistic: int, scratch: Any, levels: Any
) -> None:
    of_channel, starts, members = groups
    n_channels, n_groups, values = len(of_channel), len(levels), v.pointer(scratch)
    is_whole_row = n_groups == 1 and len(members) == n_channels
    for t in range(count):
        row = v.advance(rows, t * step)
        for c in range(0, n_channels, LANES):
            v.prefetch(row, count * step + c)
        for group in range(n_groups):
            n = starts[group + 1] - starts[group]
            if not is_whole_row:
                chosen = v.advance(v.pointer(members), starts[group])
                for k in range(n):
                    values[k] = row[chosen[k]]
            levels[group] = _level(row if is_whole_row else values, n, statistic)
        if n_groups == 1:
            level = levels[0]
            for c in range(n_channels):
                row[c] -= level
        else:
            for c in range(n_channels):
                row[c] -= v.pointer(levels)[of_channel[c]]


@inlined
def _level(values: Any, n: int, statistic: int) -> float:
    whole = (n - 1) // LANES * LANES
    present = v.iota(LANES) < n - whole
    last = v.load_where(values, whole, present)
    if statistic == _MEAN:
        exact = v.convert(last, np.float64)
        for at in range(0, whole, LANES):
            exact += v.convert(v.load(values, at, LANES), np.float64)
        return v.total(exact) / n

    sums, squares = last, last * last
    for at in range(0, whole, LANES):
        some = v.load(values, at, LANES)
        sums, squares = sums + some, some * some + squares
    mean, square = v.total(sums) / n, v.total(squares) / n
    if square != square:  # Infinities cannot cancel in a sum of squares, so a value is NaN.
        return np.nan
    # The gap between sorted normal values, near their middle.
    gap = 2.5 * np.sqrt(max(square - mean * mean, 0.0)) / n
    lower, upper = _middle(values, whole, v.select(present, last, np.nan), n, mean, gap)
    return lower if statistic == _LOWER_MEDIAN or n % 2 else lower / 2 + upper / 2


@inlined
def _middle(values: Any, whole: int, last: Any, n: int, guess: float, gap: float) -> Any:
    """The value of rank `(n + 1) // 2`, counted from 1, and the next. Both are in `low..high`."""
    wanted = (n + 1) // 2
    low, high, n_under, n_to_high = -np.inf, np.inf, 0, n
    turn = 0
    while low < high:
        threshold = v.convert(v.splat(guess, LANES), values)
        if not low <= v.lane(threshold, 0) < high:
            threshold = v.convert(v.splat(low, LANES), values)
        count, below, above = _partition(values, whole, last, threshold)
        if count == wanted:
            return below, above
        if count < wanted:
            low, n_under, guess = above, count, above + (wanted - count - 0.5) * gap
        else:
            high, n_to_high, guess = below, count, below - (count - wanted - 0.5) * gap
        turn += 1
        if high - low < np.inf:
            share = (wanted - n_under - 0.5) / (n_to_high - n_under - 1)
            guess = low + (high - low) * (share if turn < _INTERPOLATED_GUESSES else 0.5)
        elif turn > 2:
            gap *= 2
    return low, high


@inlined
def _partition(values: Any, whole: int, last: Any, threshold: Any) -> Any:
    """How many values are at most the threshold, the largest of them, and the least other."""
    infinity = v.convert(v.splat(np.inf, LANES), values)
    count = v.count(last <= threshold)
    below, above = (
        v.select(last <= threshold, last, -np.inf),
        v.select(last > threshold, last, np.inf),
    )
    for at in range(0, whole, LANES):
        some = v.load(values, at, LANES)
        is_under = some <= threshold
        count += v.count(is_under)
        under, over = v.select(is_under, some, -np.inf), v.select(is_under, infinity, some)
        below, above = v.select(under > below, under, below), v.select(over < above, over, above)
    return count, np.float64(v.largest(below)), np.float64(v.smallest(above))
