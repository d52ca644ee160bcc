"""Device memory, which is host memory here."""

import ctypes
import math

import numpy as np

from cupy import _traffic
from cupy.cuda import runtime
from tests.gpu.emulator import UNWRITTEN


class OutOfMemoryError(MemoryError):
    pass


def allocate(shape, dtype, order="C"):
    """An array full of the word that the emulator refuses to read, as a pool's memory is dirty."""
    runtime.require_device()
    nbytes = math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize
    if nbytes > runtime.MEMORY_BYTES:
        raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
    words = np.full(max(nbytes + 3, 0) // 4, UNWRITTEN, np.uint32)
    return np.ndarray(shape, dtype, words, order=order)


def alloc_pinned_memory(size):
    buffer = np.empty(size, np.uint8)
    runtime.pin(buffer)
    return buffer


class MemoryPointer:
    def __init__(self, values):
        self._values = values
        self.ptr = values.ctypes.data if values.size else 0

    def rest(self):
        """The bytes from here to the end of the allocation, which they keep alive."""
        owner = self._values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        allocation = owner.ravel("K").view(np.uint8)
        return allocation[self._values.ctypes.data - allocation.ctypes.data :]

    def copy_from_host_async(self, mem, size, stream=None):
        ends = (runtime.pointerGetAttributes(mem + offset) for offset in (0, size - 1))
        if size > len(self.rest()) or any(end.type != runtime.memoryTypeHost for end in ends):
            raise runtime.CUDARuntimeError("cudaErrorInvalidValue: not pinned, or too long")
        _traffic.record(_traffic.uploads, size)
        ctypes.memmove(self.ptr, mem, size)
