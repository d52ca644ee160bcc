"""Vectors to and from memory that may end early, converted on the way."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dspk_dask._backends.cpu.vectors.core import (
    INDEX,
    Vector,
    as_vector,
    emit_cast,
    emit_masked,
    intrinsic,
)


def _emit_first_lanes(context: Any, builder: Any, count: Any, lanes: int) -> Any:
    limit = as_vector(context, builder, count, types.intp, Vector(types.int32, lanes))
    return builder.icmp_signed("<", limit.type(list(range(lanes))), limit)


@intrinsic
def read(_: Any, address: Any, offset: Any, count: Any, filler: Any) -> Any:
    """The vector `filler`, with its first `count` lanes replaced by values from memory."""
    stored = Vector(address.dtype, filler.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(stored)
        source = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        result = cgutils.alloca_once(builder, args[3].type)
        is_whole = builder.icmp_signed(">=", args[2], args[2].type(filler.lanes))
        with builder.if_else(is_whole) as (whole, partial):
            with whole:
                value = builder.load(source, typ=kind, align=1)
                builder.store(emit_cast(context, builder, value, stored, filler), result)
            with partial:
                mask = _emit_first_lanes(context, builder, args[2], filler.lanes)
                value = emit_masked(builder, "load", kind, kind, source, INDEX(1), mask, kind(None))
                value = emit_cast(context, builder, value, stored, filler)
                builder.store(builder.select(mask, value, args[3]), result)
        return builder.load(result)

    return filler(address, types.intp, types.intp, filler), emit


@intrinsic
def write(_: Any, address: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` lanes."""
    stored = Vector(address.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        value = emit_cast(context, builder, args[3], vector, stored)
        target = builder.bitcast(builder.gep(args[0], [args[1]]), value.type.as_pointer())
        is_whole = builder.icmp_signed(">=", args[2], args[2].type(vector.lanes))
        with builder.if_else(is_whole) as (whole, partial):
            with whole:
                builder.store(value, target, align=1)
            with partial:
                mask = _emit_first_lanes(context, builder, args[2], vector.lanes)
                arguments = value, target, INDEX(1), mask
                emit_masked(builder, "store", value.type, ir.VoidType(), *arguments)

    return types.void(address, types.intp, types.intp, vector), emit
