"""The kernels of spike detection."""

from dspk_dask._backends.cuda.catalogue import entry
from dspk_dask._backends.cuda.catalogue.signal import CONVERSIONS, READ

RUN_SAMPLES = 8
"""Samples of one channel that a thread takes."""

KERNELS = {
    "mark_peaks": entry("spikes/peaks.cu", READ),
    "cut": entry("spikes/peaks.cu", CONVERSIONS),
}
