"""The vector type, and what the operations share."""

import platform
from collections.abc import Iterable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model


def _native_bytes() -> int:
    config: Any = numba.config
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 64 if "+avx512bw" in features.split(",") and config.ENABLE_AVX else 32


NATIVE_BYTES = _native_bytes()
"""64 with AVX-512, which has 32 such registers. Otherwise 32, of which AVX2 and NEON hold 16."""

MULTIPLIES_PAIRS = platform.machine().lower() in ("x86_64", "amd64")
"""Whether `multiply_pairs` is one instruction. It is exact everywhere."""

LANES = NATIVE_BYTES // 4
"""One register of float32, or two of float64."""

INDEX = ir.IntType(32)

# Numba's own annotations count the typing context among a call's arguments.
intrinsic: Any = numba.extending.intrinsic


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    @property
    def kind(self) -> int:
        """0 for floats, 1 for signed and 2 for unsigned integers: a column in the tables below."""
        if isinstance(self.element, types.Float):
            return 0
        return 1 if getattr(self.element, "signed", False) else 2


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def emit_shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(INDEX, len(order))(order))


def as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.element)
    first = builder.insert_element(context.get_value_type(wanted)(None), scalar, INDEX(0))
    return emit_shuffle(builder, first, first, [0] * wanted.lanes)


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    vector = arguments[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(result, [argument.type for argument in arguments]),
        f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}",
    )
    return builder.call(function, arguments)


def emit_masked(builder: Any, action: str, vector: Any, result: Any, *arguments: Any) -> Any:
    name = f"llvm.masked.{action}.v{vector.count}{vector.element.intrinsic_name}.p0"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_cast(context: Any, builder: Any, value: Any, given: Vector, wanted: Vector) -> Any:
    widen = wanted.element.bitwidth > getattr(given.element, "bitwidth", 1)
    if wanted.kind == 0:
        instruction = ("fpext" if widen else "fptrunc", "sitofp", "uitofp")[given.kind]
    else:
        instruction = ("fptosi", *(("sext", "zext") if widen else ("trunc", "trunc")))[given.kind]
    return getattr(builder, instruction)(value, context.get_value_type(wanted))
