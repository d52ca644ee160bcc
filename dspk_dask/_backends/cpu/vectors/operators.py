"""Python's operators on vectors. Importing this registers them."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable

from dspk_dask._backends.cpu.vectors.core import Vector, as_vector


def _define_operator(
    symbol: Callable[..., Any], emit: Callable[[Any, Vector, Any, Any], Any], *, mask: bool = False
) -> None:
    def result_type(a: Any, b: Any) -> Vector | None:
        if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
            return Vector(types.boolean, a.lanes) if mask else a
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = signature.args
        return emit(builder, a, args[0], as_vector(context, builder, args[1], b, a))

    type_callable(symbol)(lambda _: result_type)
    for right in (Vector, types.Number):
        lower_builtin(symbol, Vector, right)(lower)


def _define_arithmetic(name: str, *instructions: str | None) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        flags = {"flags": ("contract",)} if vector.kind == 0 else {}  # a * b + c may fuse
        return getattr(builder, str(instructions[vector.kind]))(a, b, **flags)

    for prefix in ("", "i"):
        _define_operator(getattr(operator, f"__{prefix}{name}__"), emit)


def _define_comparison(symbol: Callable[..., Any], relation: str) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        of_floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        compare = (of_floats, builder.icmp_signed, builder.icmp_unsigned)[vector.kind]
        return compare(relation, a, b)

    _define_operator(symbol, emit, mask=True)


_define_arithmetic("add", "fadd", "add", "add")
_define_arithmetic("sub", "fsub", "sub", "sub")
_define_arithmetic("mul", "fmul", "mul", "mul")
_define_arithmetic("truediv", "fdiv", None, None)
_define_arithmetic("and", None, "and_", "and_")
_define_arithmetic("or", None, "or_", "or_")
_define_arithmetic("xor", None, "xor", "xor")
_define_arithmetic("lshift", None, "shl", "shl")
_define_arithmetic("rshift", None, "ashr", "lshr")
_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")
_define_comparison(operator.eq, "==")
_define_comparison(operator.ne, "!=")
