"""What kernels need beyond vectors: pointers, calls, and memory that threads share."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from faultsim.engines.simd.declaring import cgutils, intrinsic, numpy_support, types

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


def _cast(kind: Callable[[], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda typer, address: (kind()(types.int64), emit))


def record_at(dtype: np.dtype[Any]) -> Any:
    """A kernel function that reads an address as a record of this type."""
    return _cast(lambda: numpy_support.from_dtype(dtype))


def _pointer_to(element: str) -> Any:
    return _cast(lambda: types.CPointer(getattr(types, element)))


floats, doubles, ints, longs = map(_pointer_to, ("float32", "float64", "int32", "int64"))
unsigned_bytes, shorts, unsigned_shorts = map(_pointer_to, ("uint8", "int16", "uint16"))


@intrinsic
def fetch_add(typer: Any, address: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and give its old value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            "add", builder.inttoptr(values[0], _I64.as_pointer()), values[1], "monotonic"
        )

    return types.int64(types.int64, types.int64), emit


@intrinsic
def set_bits(typer: Any, address: Any, bits: Any) -> Any:
    """Set bits of a byte that threads share."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        byte = ir.IntType(8)
        builder.atomic_rmw(
            "or", builder.inttoptr(values[0], byte.as_pointer()), builder.trunc(values[1], byte), "monotonic"
        )

    return types.void(types.int64, types.int64), emit


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.cttz(
        values[0], cgutils.true_bit
    )


@intrinsic
def bit_count(typer: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def peek(typer: Any, address: Any) -> Any:
    """Read an int64 that another thread may change."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], _I64.as_pointer()), "monotonic", 8, typ=_I64)

    return types.int64(types.int64), emit


@intrinsic
def invoke(typer: Any, address: Any, *arguments: Any) -> Any:
    """Call a routine. What comes back means something only if the routine returns an integer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1])
        shape = ir.FunctionType(_I64, [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], shape.as_pointer()), given)

    return types.int64(types.int64, types.StarArgTuple.from_types(arguments)), emit


# x86's MXCSR: every exception masked (0x1F80), and subnormal results (0x8000) and inputs (0x40) taken as 0.
FLUSH_TO_ZERO = 0x9FC0


@intrinsic
def swap_float_mode(typer: Any, mode: Any) -> Any:
    """Set this thread's MXCSR, and give the old one. x86 is a hundred times slower on numbers under 1e-38."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return values[0]
        old = cgutils.alloca_once(builder, _I32)
        new = cgutils.alloca_once_value(builder, values[0])
        for name, cell in (("stmxcsr", old), ("ldmxcsr", new)):
            shape = ir.FunctionType(ir.VoidType(), [cell.type])
            builder.call(
                cgutils.get_or_insert_function(builder.module, shape, f"llvm.x86.sse.{name}"), [cell]
            )
        return builder.load(old)

    return types.int32(types.int32), emit
