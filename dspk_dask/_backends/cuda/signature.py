"""A kernel's parameters, read from its declaration, and arguments converted to fit them.

CuPy passes whatever it is given: a Python int as 8 bytes, a view as a bare pointer.
"""

import operator
import re
from typing import Any, NamedTuple

import numpy as np

from dspk_dask._backends.cuda.device import cupy, require_current_device

_DECLARATION = (
    r"(?:template\s*<(?P<template>[^<>]*)>\s*)?__global__\s+void\s+"
    r"(?:__launch_bounds__\([^{{;]*?\)\s*)?{name}\s*\((?P<parameters>[^()]*)\)"
)
_VIEW = re.compile(r"View<\s*(?:const\s+)?(\w+)\s*,\s*(\w+)\s*>\s*(\w+)")
_SCALAR = re.compile(r"(?:const\s+)?(\w+)\s+(\w+)")
_TYPE_NAME = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


class Scalar(NamedTuple):
    name: str
    dtype: np.dtype

    def convert(self, value: Any) -> np.generic:
        if not isinstance(value, int | float | np.number | np.bool_):
            raise TypeError(f"{self.name} must be a host scalar, not {type(value).__name__}")
        if self.dtype.kind not in "iu":
            return self.dtype.type(value)
        limits = np.iinfo(self.dtype)
        if not isinstance(value, int | np.integer) or not limits.min <= value <= limits.max:
            raise TypeError(f"{self.name} must fit {self.dtype}, and {value!r} does not")
        return self.dtype.type(operator.index(value))


class View(NamedTuple):
    name: str
    dtype: np.dtype
    axes: int

    def convert(self, array: Any) -> np.ndarray:
        """The bytes of the `View` in `types.cuh`. CuPy passes a one-element array by value."""
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"{self.name} must be a CuPy array, not {type(array).__name__}")
        if (array.dtype, array.ndim) != (self.dtype, self.axes):
            raise TypeError(
                f"{self.name} must be {self.axes}-dimensional {self.dtype}, "
                f"not {array.ndim}-dimensional {array.dtype}"
            )
        require_current_device(array)
        address, size = array.data.ptr, self.dtype.itemsize
        if any(offset % size for offset in (address, *array.strides)):
            raise TypeError(f"{self.name} is not aligned to its {size}-byte elements: copy it")
        strides = (stride // size for stride in array.strides)
        fields = np.array([address, *array.shape, *strides], np.int64)
        return fields.view(f"V{fields.nbytes}")


def parameters_of(
    source: str, name: str, template_arguments: tuple[str, ...]
) -> list[Scalar | View]:
    declaration = re.search(_DECLARATION.format(name=name), re.sub(r"//.*", "", source))
    if declaration is None:
        raise LookupError(f"the source declares no __global__ function named {name}")
    template_names = [part.split()[-1] for part in _split_at_commas(declaration["template"] or "")]
    bound = dict(zip(template_names, template_arguments, strict=True))
    return [_parameter(text, bound) for text in _split_at_commas(declaration["parameters"])]


def _split_at_commas(text: str) -> list[str]:
    outside_brackets = r",(?![^<]*>)"
    return [part.strip() for part in re.split(outside_brackets, text) if part.strip()]


def _parameter(text: str, bound: dict[str, str]) -> Scalar | View:
    if match := _VIEW.fullmatch(text) or _SCALAR.fullmatch(text):
        type_name = bound.get(match[1], match[1])
        if _TYPE_NAME.fullmatch(type_name):
            if match.re is _SCALAR:
                return Scalar(match[2], np.dtype(type_name))
            return View(match[3], np.dtype(type_name), int(bound.get(match[2], match[2])))
    raise TypeError(f"the parameter '{text}' must be a scalar or a View of a type in types.cuh")
