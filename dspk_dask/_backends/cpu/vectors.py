"""SIMD values for Numba kernels, in target-independent LLVM IR. All of our IR is here.

A vector has any element type and lane count; LLVM maps it to the registers that the CPU has.
Vectors take `+ - * / & | ^ << >>` with a like vector or a scalar on the right, and integers wrap.
`<`, `<=`, `>` and `>=` give a mask for `select`. Memory is reached through `pointer(array)`, which
checks nothing and does not keep the array alive: the caller must own it.

Numba does not notice edits to this file: delete the `__pycache__` beside it afterwards.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INDEX = ir.IntType(32)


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


def _shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(order))(order))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.element)
    first = builder.insert_element(context.get_value_type(wanted)(None), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * wanted.lanes)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    vector = arguments[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(result, [argument.type for argument in arguments]),
        f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}",
    )
    return builder.call(function, arguments)


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of an array's first element; index it with `[]`, `load` and `store`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, address: Any, offset: Any) -> Any:
    return address(address, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, offset: Any, lanes: Any) -> Any:
    vector = Vector(address.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wanted = context.get_value_type(vector)
        return builder.load(builder.gep(args[0], [args[1]]), typ=wanted, align=1)

    return vector(address, types.intp, lanes), emit


@intrinsic
def store(_: Any, address: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], target, align=1)

    if address.dtype == vector.element:
        return types.void(address, types.intp, vector), emit
    return None


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """A vector with `scalar`, in its own type, in every lane."""
    vector = Vector(types.unliteral(scalar), lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], scalar, vector)

    return vector(scalar, lanes), emit


@intrinsic(prefer_literal=True)
def repeat(_: Any, vector: Any, times: Any) -> Any:
    """The whole vector, `times` times over."""
    order = list(range(vector.lanes)) * times.literal_value
    result = Vector(vector.element, len(order))
    return result(vector, times), lambda _, b, __, args: _shuffle(b, args[0], args[0], order)


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    """`a[0], b[0], a[1], b[1]…`"""
    order = [lane // 2 + a.lanes * (lane % 2) for lane in range(2 * a.lanes)]
    result = Vector(a.element, len(order))
    return result(a, a), lambda _, builder, __, args: _shuffle(builder, args[0], args[1], order)


@intrinsic
def convert(_: Any, vector: Any, element: Any) -> Any:
    """Each lane as another type, given as `np.int32` or as `array.dtype`."""
    result = Vector(element.dtype, vector.lanes)
    widen = result.element.bitwidth > vector.element.bitwidth
    if result.kind == 0:
        instruction = ("fpext" if widen else "fptrunc", "sitofp", "uitofp")[vector.kind]
    else:
        instruction = ("fptosi", *(("sext", "zext") if widen else ("trunc", "trunc")))[vector.kind]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], context.get_value_type(result))

    return result(vector, element), emit


@intrinsic
def reinterpret(_: Any, vector: Any, element: Any) -> Any:
    """The same bits as lanes of another type."""
    result = Vector(element.dtype, vector.lanes * vector.element.bitwidth // element.dtype.bitwidth)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, element), emit


@intrinsic
def multiply_pairs(_: Any, a: Any, b: Any) -> Any:
    """`a[2i]·b[2i] + a[2i+1]·b[2i+1]` in int32, for int16 lanes: one instruction on x86."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), a.lanes)
        products = builder.mul(*(builder.sext(operand, wide) for operand in args))
        even, odd = (_shuffle(builder, products, products, range(k, a.lanes, 2)) for k in (0, 1))
        return builder.add(even, odd)

    return Vector(types.int32, a.lanes // 2)(a, a), emit


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rest = _as_vector(context, builder, args[2], otherwise, chosen)
        return builder.select(args[0], args[1], rest)

    return chosen(mask, chosen, otherwise), emit


def _lanewise(*names: str | None) -> Any:
    """An LLVM intrinsic of two vectors, by its float, signed and unsigned names."""

    def typed(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            right = _as_vector(context, builder, args[1], b, a)
            return _call(builder, str(names[a.kind]), args[0].type, args[0], right)

        return a(a, b), emit

    return intrinsic(typed)


minimum = _lanewise("minnum", "smin", "umin")
maximum = _lanewise("maxnum", "smax", "umax")
saturating_subtract = _lanewise(None, "ssub.sat", "usub.sat")


def _define_operator(
    symbol: Callable[..., Any], emit: Callable[[Any, Vector, Any, Any], Any], *, mask: bool = False
) -> None:
    def result_type(a: Any, b: Any) -> Vector | None:
        if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
            return Vector(types.boolean, a.lanes) if mask else a
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = signature.args
        return emit(builder, a, args[0], _as_vector(context, builder, args[1], b, a))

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
        compare = (builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)[vector.kind]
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
