"""What kernels need beyond vectors: pointers, calls, an atomic counter, and the matrix tile."""

import platform
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from faultsim.engines.native.kernels.lanes import LANES, VECTOR_BYTES, broadcast, call

_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES

# A tile's sums, its inputs and a weight must stay in registers: 28 of AVX-512's 32, and all of AVX2's 16.
# There a vector takes two registers, so a tile of several positions goes through half of the lanes at a time.
TILE_CHANNELS, _TILE_PARTS = (8, 1) if "+avx512f" in _FEATURES else (4, 2)
TILE_POSITIONS = 3

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _cast(kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return intrinsic(lambda typer, address: (kind(types.int64), emit))


def record_at(dtype: np.dtype[Any]) -> Any:
    """A kernel function that reads an address as a record of this type."""
    return _cast(numba.from_dtype(dtype))


floats, doubles, shorts, ints, longs = (
    _cast(types.CPointer(kind))
    for kind in (types.float32, types.float64, types.uint16, types.int32, types.int64)
)


@intrinsic
def fetch_add(typer: Any, address: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and give its old value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            "add", builder.inttoptr(values[0], _I64.as_pointer()), values[1], "monotonic"
        )

    return types.int64(types.int64, types.int64), emit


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


FLUSH_TO_ZERO = 0x9FC0


@intrinsic
def swap_float_mode(typer: Any, mode: Any) -> Any:
    """Set this thread's MXCSR, and give the old one. x86 is a hundred times slower on numbers under 1e-38."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return values[0]
        old, new = cgutils.alloca_once(builder, _I32), cgutils.alloca_once_value(builder, values[0])
        for name, cell in (("stmxcsr", old), ("ldmxcsr", new)):
            shape = ir.FunctionType(ir.VoidType(), [cell.type])
            builder.call(
                cgutils.get_or_insert_function(builder.module, shape, f"llvm.x86.sse.{name}"), [cell]
            )
        return builder.load(old)

    return types.int32(types.int32), emit


def tile(channels: int, positions: int) -> Any:
    """The inner loop of every convolution and dense layer, for some output channels at some positions.

    `table` holds `depth` pairs of byte offsets, into the input and into the weights, where the channels'
    weights lie side by side. Each sum runs in the table's order, whatever the size of the tile.
    """
    parts = _TILE_PARTS if channels > 1 and positions > 1 else 1
    vector = ir.VectorType(ir.FloatType(), LANES // parts)

    def emit_part(builder: Any, values: Any, part: int) -> None:
        table, depth, weights, *origins, out, out_stride = values

        def at(kind: Any, address: Any, offset: Any, index: int) -> Any:
            start = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [offset])
            return builder.gep(builder.bitcast(start, kind.as_pointer()), [_I64(index)])

        zero = ir.Constant(vector, None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(positions)] for _ in range(channels)]
        with cgutils.for_range(builder, depth) as loop:
            entry = builder.mul(loop.index, _I64(16))
            x_offset, weight_offset = (builder.load(at(_I64, table, entry, half)) for half in (0, 1))
            xs = [builder.load(at(vector, origin, x_offset, part), align=4) for origin in origins[:positions]]
            for channel, row in enumerate(sums):
                scalar = builder.load(at(ir.FloatType(), weights, weight_offset, channel))
                weight = broadcast(builder, scalar, vector.count)
                for x, total in zip(xs, row, strict=True):
                    builder.store(call(builder, "fmuladd", weight, x, builder.load(total)), total)
        for channel, row in enumerate(sums):
            offset = builder.mul(out_stride, _I64(channel * VECTOR_BYTES))
            for position, total in enumerate(row):
                builder.store(builder.load(total), at(vector, out, offset, position * parts + part), align=4)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for part in range(parts):
            emit_part(builder, values, part)

    def typing(
        typer: Any, table: Any, depth: Any, weights: Any, x0: Any, x1: Any, x2: Any, out: Any, out_stride: Any
    ) -> Any:
        return types.void(*[types.int64] * 8), emit

    return intrinsic(typing)
