"""Second-order sections: designed, checked, and measured for how long they ring."""

import math
from typing import Any

import numpy as np

from dspk_dask._numbers import positive_number

# What may be left of a full-scale step, beside a signal of one count, is 1e-4 of that signal.
_NEGLIGIBLE = {4: 1e-9, 8: 1e-13}
_LONGEST_SIMULATED = 2**22
_HIGHEST_ORDER = 64
_LOWEST_SHARE = 1e-7


def checked_frequency(value: Any, name: str, rate: float) -> float:
    frequency = positive_number(value, name)
    if frequency >= rate / 2:
        raise ValueError(
            f"{name}={frequency:g} Hz is at or above the Nyquist frequency, which is "
            f"{rate / 2:g} Hz at a sample rate of {rate:g} Hz: choose a lower one"
        )
    return frequency


def butterworth(order: int, hertz: list[float], kind: str, rate: float) -> np.ndarray:
    from scipy.signal import butter  # Slow to import, and workers do without it.

    if order > _HIGHEST_ORDER:
        raise ValueError(
            f"order={order} is too high to design accurately: use {_HIGHEST_ORDER} at most"
        )
    if min(hertz) < _LOWEST_SHARE * rate:
        raise ValueError(
            f"{min(hertz):g} Hz is too small a share of the sample rate, {rate:g} Hz, for an "
            "accurate filter: low-pass and take every n-th sample first"
        )
    return butter(order, hertz if len(hertz) > 1 else hertz[0], kind, fs=rate, output="sos")


def checked_sections(sos: np.ndarray) -> np.ndarray:
    sections = np.atleast_2d(sos)
    if sections.ndim != 2 or sections.shape[1] != 6 or not len(sections):
        raise ValueError(f"sos has shape {sos.shape}, not (section, 6): design with output='sos'")
    if sections.dtype.kind not in "iuf" or not np.isfinite(sections).all():
        raise ValueError("sos must hold finite real numbers")
    if (sections[:, 3] != 1).any():
        raise ValueError("sos[:, 3] must be all ones: divide each section by it")
    sections = np.array(sections, np.float64, order="C")
    if (radius := _pole_radius(sections)) >= 1:
        raise ValueError(
            f"the filter is unstable: it has a pole at radius {radius:.9g}, not below 1"
        )
    return sections


def dc_gain(sections: np.ndarray) -> float:
    return float(np.prod(sections[:, :3].sum(axis=1) / sections[:, 3:].sum(axis=1)))


def ringing_samples(sections: np.ndarray, dtype: np.dtype) -> int:
    """After this many samples, all the rest of the impulse response is negligible in `dtype`."""
    from scipy.signal import sosfilt

    negligible = _NEGLIGIBLE[dtype.itemsize]
    radius = max(_pole_radius(sections), 0.5)
    length = math.ceil(math.log(negligible * (1 - radius)) / math.log(radius)) + 2 * len(sections)
    while length <= _LONGEST_SIMULATED:
        impulse = np.zeros(2 * length)
        impulse[0] = 1
        response = np.abs(sosfilt(sections, impulse))
        rest = np.cumsum(response[::-1])
        needed = int(np.count_nonzero(rest > negligible * math.sqrt(np.square(response).sum())))
        if needed <= length:
            return needed
        length *= 2  # Repeated poles ring for longer than their radius says.
    return length


def _pole_radius(sections: np.ndarray) -> float:
    return max(float(np.abs(np.roots(section[3:])).max()) for section in sections)
