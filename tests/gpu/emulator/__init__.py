"""Runs CUDA C++ on the CPU, one fiber per thread, and stops at the first fault.

`device.h` makes CUDA compile with g++, `runtime.cpp` schedules the threads, and `memory.h`
judges each access. None of it says anything about speed, streams or the last bit of a float.
"""

import ctypes
import math
import subprocess
import threading
from functools import cache
from pathlib import Path

from tests.gpu.emulator.build import UNWRITTEN, CompileError, kernel_library, runtime_library

__all__ = ["UNWRITTEN", "CompileError", "EmulatedKernel", "KernelFault"]

_MOST_BLOCKS = (2**31 - 1, 65_535, 65_535)
_MOST_THREADS = (1024, 1024, 64)
_one_launch_at_a_time = threading.Lock()


class KernelFault(Exception):
    """The kernel did something that is undefined, or refused, on a GPU."""


class _Report(ctypes.Structure):
    _fields_ = (("code_offset", ctypes.c_size_t), ("text", ctypes.c_char * 512))


@cache
def _runtime():
    return ctypes.CDLL(runtime_library(), ctypes.RTLD_GLOBAL)


def _dim3(sizes, limits):
    sizes = (*sizes, 1, 1)[: max(len(sizes), 3)]
    if len(sizes) > 3 or not all(0 < n <= most for n, most in zip(sizes, limits, strict=True)):
        raise KernelFault(f"launch: CUDA refuses the shape {sizes}")
    return (ctypes.c_uint * 3)(*sizes)


class EmulatedKernel:
    """One instantiation. Its parameters are scalars and the `View`s of `types.cuh`."""

    def __init__(self, source, name_expression):
        self.name, self._runtime = name_expression, _runtime()
        self._path = kernel_library(source, name_expression)
        self._kernel = ctypes.CDLL(self._path).simt_kernel

    def launch(self, grid, block, arguments, shared_bytes=0):
        """Run to the end. Each argument is given as its bytes."""
        if math.prod(block) > 1024:
            raise KernelFault(f"launch: CUDA refuses a block of {block} threads")
        count, report = len(arguments), _Report()
        with _one_launch_at_a_time:
            self._runtime.simt_launch(
                self._kernel,
                _dim3(grid, _MOST_BLOCKS),
                _dim3(block, _MOST_THREADS),
                ctypes.c_size_t(shared_bytes),
                (ctypes.c_char_p * count)(*arguments),
                (ctypes.c_size_t * count)(*map(len, arguments)),
                ctypes.c_size_t(count),
                ctypes.byref(report),
            )
        if report.text:
            raise KernelFault(f"{report.text.decode()} in {self.name}{self._place(report)}")

    def _place(self, report):
        if not report.code_offset:
            return ""
        command = ["addr2line", "--inlines", "-e", self._path, hex(report.code_offset)]
        lines = subprocess.check_output(command, text=True).splitlines()
        return " at " + " from ".join(Path(line.split(" (")[0]).name for line in lines)
