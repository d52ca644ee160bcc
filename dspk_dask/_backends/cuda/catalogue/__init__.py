"""Every kernel, and the template arguments with which it may be launched.

Each family of primitives has one module here, holding its tuning constants and its `KERNELS`.
A line in `KERNELS` is all that a kernel needs to be compiled, emulated and launched.
"""

import importlib
import itertools
import pkgutil
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

import numpy as np

NARROW_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")
NARROW_FLOATS = ("float16", "float32")
WIDE_TYPES = ("int32", "uint32", "int64", "uint64", "float64")


class Entry(NamedTuple):
    file: str
    instantiations: tuple[tuple[str, ...], ...]
    example: str
    """Code like that which is generated at run time, for the instantiations that name it."""


def entry(file: str, *choices: Iterable[object], example: str = "") -> Entry:
    """A kernel with every combination of the choices for its template parameters.

    A choice that is a tuple fills several neighbouring parameters.
    """
    return Entry(file, tuple(map(spelled, itertools.product(*choices))), example)


def spelled(arguments: Iterable[object]) -> tuple[str, ...]:
    """Template arguments as C++ spells them."""
    words: list[str] = []
    for argument in arguments:
        if isinstance(argument, tuple):
            words += spelled(argument)
        elif isinstance(argument, bool | np.bool_):
            words.append(str(argument).lower())
        else:
            words.append(str(np.dtype(argument) if isinstance(argument, type) else argument))
    return tuple(words)


def families() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def family_module(family: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{family}")
