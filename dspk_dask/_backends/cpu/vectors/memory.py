"""Pointers, and vectors to and from memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dspk_dask._backends.cpu.vectors.core import INDEX, Vector, emit_masked, intrinsic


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


@intrinsic
def load_where(_: Any, address: Any, offset: Any, mask: Any) -> Any:
    """Lanes outside the mask are 0, and their memory is not touched."""
    vector = Vector(address.dtype, mask.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wanted, source = context.get_value_type(vector), builder.gep(args[0], [args[1]])
        return emit_masked(builder, "load", wanted, wanted, source, INDEX(1), args[2], wanted(None))

    return vector(address, types.intp, mask), emit


@intrinsic
def store_where(_: Any, address: Any, offset: Any, vector: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        arguments = [args[2], builder.gep(args[0], [args[1]]), INDEX(1), args[3]]
        emit_masked(builder, "store", args[2].type, ir.VoidType(), *arguments)

    if address.dtype == vector.element:
        return types.void(address, types.intp, vector, mask), emit
    return None


@intrinsic
def prefetch(_: Any, address: Any, offset: Any) -> Any:
    """Ask for a cache line. The address need not be valid."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [target.type, INDEX, INDEX, INDEX])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [target, INDEX(0), INDEX(3), INDEX(1)])  # read, keep, data

    return types.void(address, types.intp), emit
