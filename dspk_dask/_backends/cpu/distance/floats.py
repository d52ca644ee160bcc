"""Vector functions that depend on the layout of a float."""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from dspk_dask._backends.cpu import vectors as v

UNSURE = -1.0
"""In place of a distance whose sum of powers left the range of its type."""


def ranks(values: Any) -> Any:
    """Unsigned integers in the order of floats that are not negative, with NaN last."""
    raise NotImplementedError("only for kernels")


def larger(a: Any, b: Any) -> Any:
    """The maximum of floats that are not negative. Unlike `vectors.maximum`, it keeps NaN."""
    raise NotImplementedError("only for kernels")


def unless_out_of_range(total: Any, distance: Any) -> Any:
    """`distance`, or `UNSURE` where `total` overflowed or may have lost terms to underflow."""
    raise NotImplementedError("only for kernels")


def power(base: Any, exponent: float) -> Any:
    """`base ** exponent` for `base >= 0` and `exponent > 0`. Subnormal numbers count as zero."""
    raise NotImplementedError("only for kernels")


def _compiled_as(function: Any) -> Any:
    """Decorates a function of Numba's argument types that gives the code for those types."""
    return overload(function, jit_options={"forceinline": True}, strict=False)


def _types_of(vector: Any) -> tuple[Any, Any]:
    return (np.float32, np.int32) if vector.element.bitwidth == 32 else (np.float64, np.int64)


@_compiled_as(ranks)
def _ranks(values: Any) -> Any:
    unsigned = np.uint32 if values.element.bitwidth == 32 else np.uint64
    return lambda values: v.reinterpret(values, unsigned)


@_compiled_as(larger)
def _larger(a: Any, b: Any) -> Any:
    real = _types_of(a)[0]
    return lambda a, b: v.reinterpret(v.maximum(ranks(a), ranks(b)), real)


@_compiled_as(unless_out_of_range)
def _unless_out_of_range(total: Any, distance: Any) -> Any:
    limits = np.finfo(_types_of(total)[0])
    least, most = float(limits.tiny / limits.eps**2), float(limits.max)

    def checked(total: Any, distance: Any) -> Any:
        return v.select((total >= least) & (total <= most), distance, UNSURE)

    return checked


@_compiled_as(power)
def _power(base: Any, exponent: Any) -> Any:
    real, whole = _types_of(base)
    limits, lanes = np.finfo(real), base.lanes
    digits, bias, tiny = limits.nmant, limits.maxexp - 1, float(limits.tiny)
    root_half = int(real(math.sqrt(0.5)).view(whole))
    log_terms, exp_terms = (4, 7) if real is np.float32 else (10, 13)
    log_series = tuple(2 / math.log(2) / (2 * n + 1) for n in reversed(range(log_terms)))
    exp_series = tuple(math.log(2) ** n / math.factorial(n) for n in reversed(range(exp_terms)))

    def by_series(base: Any, exponent: Any) -> Any:
        # base = mantissa · 2^octave, with the mantissa within a factor of √2 of 1.
        bits = v.reinterpret(base, whole)
        octave = (bits - root_half) >> digits
        mantissa = v.reinterpret(bits - (octave << digits), real)
        ratio = (mantissa - 1) / (mantissa + 1)
        series = v.splat(real(log_series[0]), lanes)
        for coefficient in log_series[1:]:
            series = series * (ratio * ratio) + coefficient
        log = (series * ratio + v.convert(v.convert(octave, np.int32), real)) * exponent

        log = v.select(log < bias + 1, v.select(log > -bias, log, -bias), bias + 1)
        rounded = v.rint(log)
        series = v.splat(real(exp_series[0]), lanes)
        for coefficient in exp_series[1:]:
            series = series * (log - rounded) + coefficient
        scale = (v.convert(v.convert(rounded, np.int32), whole) + bias) << digits
        return v.select(base >= tiny, series * v.reinterpret(scale, real), base * 0)

    return by_series
