"""A strict stand-in for CuPy, for testing without a GPU.

NumPy does the arithmetic, `api.txt` (recorded from CuPy) says which names and arguments exist,
and kernels run in the emulator. Whatever is not modelled is missing, so using it fails the test.
"""

import sys
from types import ModuleType

import numpy as np

from cupy import _functions, cuda
from cupy._array import ndarray
from cupy._creation import array, asanyarray, asarray, asnumpy, empty, empty_like
from cupy._functions import ufunc
from cupy._raw import RawModule

__all__ = [
    "RawModule",
    "array",
    "asanyarray",
    "asarray",
    "asnumpy",
    "cuda",
    "empty",
    "empty_like",
    "ndarray",
    "ufunc",
]
__version__ = "14.2.0+stand.in"


def get_array_module(*arrays):
    return sys.modules[__name__] if any(isinstance(x, ndarray) for x in arrays) else np


def _submodule(path):
    module = sys.modules[f"cupy.{path}"] = ModuleType(f"cupy.{path}")
    vars(module).update(_functions.namespace(path))
    return module


globals().update(_functions.namespace("") | globals())
linalg, fft, lib = _submodule("linalg"), _submodule("fft"), _submodule("lib")
lib.stride_tricks = _submodule("lib.stride_tricks")
_functions.add_methods()

# distributed's own way of moving CuPy arrays needs a driver. Without it, they are pickled.
sys.modules["distributed.protocol.cupy"] = ModuleType("distributed.protocol.cupy")
