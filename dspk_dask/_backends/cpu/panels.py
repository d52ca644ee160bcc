"""Products of 16-bit integers with the CPU's multiply-add of pairs.

A split of `SPLIT` samples is packed into panels of 16 channels, each laid out as
`[pair of samples][channel][2]`. Panels are multiplied in tiles of int32 sums.
"""

from typing import Any

import numpy as np

from dspk_dask._backends.cpu import vectors as v
from dspk_dask._backends.cpu.jit import inlined, kernel

SPLIT = 512
WIDTH = 16
TILE_ROWS = v.NATIVE_BYTES // 8  # eight registers of sums
STEP = 2 * WIDTH  # one pair of samples of one panel
PANEL = STEP * (SPLIT // 2 + 1)  # the spare cache line keeps panels out of each other's L1 sets
BYTE_PAIRS = 128  # 256 samples × 255 × 32768 < 2³¹


@kernel
def pack(
    x: Any, strides: Any, n_channels: int, n_samples: int, start: int, flip: Any, panels: Any
) -> None:
    """Pack `x ^ flip` for the split that begins at `start`. A last odd sample is paired with 0.

    Lanes beyond the last channel are left undefined.
    """
    across, along = strides
    count = min(SPLIT, n_samples - start)
    x = v.advance(x, start * along)
    n_panels = -(-n_channels // WIDTH)
    pairs = 0
    if across == 1 and along > 0:
        # Whole vectors read past a sample's last channel, so they stop short of the array's end.
        overrun = -((n_channels - n_panels * WIDTH) // along)
        pairs = max(min(count, n_samples - start - overrun), 0) // 2
        for pair in range(pairs):
            for panel in range(n_panels):
                at = 2 * pair * along + panel * WIDTH
                both = v.interleave(v.load(x, at, WIDTH), v.load(x, at + along, WIDTH))
                v.store(panels, panel * PANEL + pair * STEP, both ^ flip)
    elif along == 1:
        pairs = count // 2
        for channel in range(n_channels):
            to = _lane(channel)
            for pair in range(pairs):
                v.store(panels, to + pair * STEP, v.load(x, channel * across + 2 * pair, 2) ^ flip)
    for channel in range(n_channels):
        for t in range(2 * pairs, count + count % 2):
            value = x[channel * across + t * along] ^ flip if t < count else 0
            panels[_lane(channel) + t // 2 * STEP + t % 2] = value


@inlined
def _lane(channel: int) -> int:
    return channel // WIDTH * PANEL + channel % WIDTH * 2


@kernel
def take_byte(panels: Any, n_panels: int, pairs: int, high: bool, out: Any) -> None:
    """Each value's signed high byte or unsigned low byte."""
    for panel in range(n_panels):
        for at in range(panel * PANEL, panel * PANEL + pairs * STEP, STEP):
            values = v.load(panels, at, STEP)
            v.store(out, at, values >> 8 if high else values & 255)


@kernel
def multiply(
    rows: Any, n_rows: int, columns: Any, first: int, last: int, scale: int, totals: Any
) -> None:
    """Add `n_rows` channels × one panel, over pairs `first:last`, shifted left by `scale` bits.

    `totals` is `[row][16]` in int64. The caller vouches that every sum fits int32.
    """
    for row in range(0, n_rows, TILE_ROWS):
        left = v.advance(rows, _lane(row))
        zero = v.splat(np.int32(0), WIDTH)
        upper = lower = zero, zero, zero, zero
        for at in range(first * STEP, last * STEP, STEP):
            panel = v.load(columns, at, STEP)
            upper = _four_rows(upper, left, at, panel)
            if TILE_ROWS > 4:
                lower = _four_rows(lower, left, at + 8, panel)
        _flush(totals, row, upper, scale)
        if TILE_ROWS > 4:
            _flush(totals, row + 4, lower, scale)


@inlined
def _four_rows(sums: Any, left: Any, at: int, panel: Any) -> Any:
    a, b, c, d = sums
    a, b = a + _product(left, at, panel), b + _product(left, at + 2, panel)
    return a, b, c + _product(left, at + 4, panel), d + _product(left, at + 6, panel)


@inlined
def _product(left: Any, at: int, panel: Any) -> Any:
    pair = v.repeat(v.reinterpret(v.load(left, at, 2), np.int32), WIDTH)
    return v.multiply_pairs(v.reinterpret(pair, np.int16), panel)


@inlined
def _flush(totals: Any, row: int, sums: Any, scale: int) -> None:
    _flush_row(totals, row * WIDTH, sums[0], scale)
    _flush_row(totals, (row + 1) * WIDTH, sums[1], scale)
    _flush_row(totals, (row + 2) * WIDTH, sums[2], scale)
    _flush_row(totals, (row + 3) * WIDTH, sums[3], scale)


@inlined
def _flush_row(totals: Any, at: int, sums: Any, scale: int) -> None:
    v.store(totals, at, v.load(totals, at, WIDTH) + (v.convert(sums, np.int64) << scale))
