"""One device, whose work is always finished by the time the call returns."""

import time

from cupy import _traffic
from cupy.cuda import cublas, device, nvrtc, runtime
from cupy.cuda.device import Device
from cupy.cuda.memory import MemoryPointer, alloc_pinned_memory, allocate
from cupy.cuda.runtime import require_device

__all__ = [
    "Device",
    "MemoryPointer",
    "alloc_pinned_memory",
    "allocate",
    "cublas",
    "device",
    "nvrtc",
    "require_device",
    "runtime",
]


class Stream:
    ptr = 0

    def synchronize(self):
        _traffic.waits.append("synchronize")


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._timed, self._moment = not disable_timing, None

    def record(self, stream=None):
        self._moment = time.perf_counter() if self._timed else None

    def synchronize(self):
        _traffic.waits.append("synchronize")


def get_current_stream(device_id=-1):
    return Stream()


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event._moment - start_event._moment)
