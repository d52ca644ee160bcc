import os
import weakref
from types import SimpleNamespace

from cupy import _traffic

memoryTypeUnregistered, memoryTypeHost = 0, 1
MEMORY_BYTES = 8 * 2**30

_pinned_ranges = {}


class CUDARuntimeError(RuntimeError):
    pass


def require_device():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")


def getDeviceCount():
    require_device()
    return 1


def getDevice():
    require_device()
    return 0


def getDeviceProperties(device):
    return {"name": b"emulator (no GPU)", "totalGlobalMem": MEMORY_BYTES, "major": 8, "minor": 0}


def driverGetVersion():
    return 13_000


def runtimeGetVersion():
    return 13_000


def memGetInfo():
    return MEMORY_BYTES, MEMORY_BYTES


def deviceSynchronize():
    _traffic.waits.append("synchronize")


def pin(buffer):
    start = buffer.ctypes.data
    _pinned_ranges[start] = range(start, start + buffer.nbytes)
    weakref.finalize(buffer, _pinned_ranges.pop, start)


def pointerGetAttributes(ptr):
    pinned = any(ptr in addresses for addresses in _pinned_ranges.copy().values())
    return SimpleNamespace(type=memoryTypeHost if pinned else memoryTypeUnregistered)
