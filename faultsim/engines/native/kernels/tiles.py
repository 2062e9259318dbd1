"""The inner loop of every convolution and dense layer: some output channels at some positions.

The loop reads a table of byte offsets, in pairs: into the input, and into the weights, where the channels'
weights lie side by side. Each sum runs in the table's order, whatever the size of the tile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from faultsim.engines.simd.declaring import cgutils, intrinsic, types
from faultsim.engines.simd.lanes import LANES, broadcast, call
from faultsim.engines.simd.processor import FEATURES

# A tile's sums, its inputs and a weight must stay in registers: 28 of AVX-512's 32, and all of AVX2's 16.
# There a vector takes two registers, so a tile of several positions goes through half of the lanes at a time.
TILE_CHANNELS, _PARTS = (8, 1) if "+avx512f" in FEATURES else (4, 2)
TILE_POSITIONS = 3
DENSE_CHANNELS = TILE_CHANNELS * TILE_POSITIONS // _PARTS  # as many sums, for a layer with one position

# How many 8-bit products one instruction adds to each 32-bit lane, or 0 where there is none for it.
if ("+avx512vnni" if _PARTS == 1 else "+avxvnni") in FEATURES:
    DOT_TERMS = 4
elif ("+avx512bw" if _PARTS == 1 else "+avx2") in FEATURES:
    DOT_TERMS = 2
else:
    DOT_TERMS = 0

# How sums are stored: plus each channel's addend, or as int32 in place of or on top of what is there.
WITH_ADDEND, AS_INTEGERS, ADD_INTEGERS = range(3)

_I16, _I32, _I64 = map(ir.IntType, (16, 32, 64))


def _multiply_add(builder: Any, total: Any, x: Any, weight: Any) -> Any:
    return call(builder, "fmuladd", weight, x, total)


def _dot(builder: Any, total: Any, x: Any, weight: Any) -> Any:
    """Four unsigned bytes of x times four signed ones, or two 16-bit numbers times two."""
    kind = total.type
    if DOT_TERMS == 4:
        name = f"avx512.vpdpbusd.{32 * kind.count}"
        operands = [total, x, weight]
    else:
        name = "avx512.pmaddw.d.512" if kind.count == LANES else "avx2.pmadd.wd"
        operands = [builder.bitcast(one, ir.VectorType(_I16, 2 * kind.count)) for one in (x, weight)]
    shape = ir.FunctionType(kind, [one.type for one in operands])
    result = builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.x86.{name}"), operands)
    return result if DOT_TERMS == 4 else builder.add(total, result)


def float_tile(channels: int, positions: int) -> Any:
    return _tile(
        channels, positions, ir.FloatType(), _multiply_add, _PARTS if min(channels, positions) > 1 else 1
    )


def dot_tile(positions: int) -> Any:
    return _tile(TILE_CHANNELS, positions, _I32, _dot, _PARTS)


def _tile(channels: int, positions: int, scalar: Any, accumulate: Callable[..., Any], parts: int) -> Any:
    """A kernel function of (table, depth, weights, places, source, target, stride, valid, addends, mode).

    `places` has a pair of byte offsets for each position: into `source`, and into `target`, whose channels
    lie `stride` bytes apart. Only the first `valid` channels are stored.
    """
    vector = ir.VectorType(scalar, LANES // parts)
    whole = ir.VectorType(_I32, LANES // parts)

    def emit_part(builder: Any, values: Any, part: int) -> None:
        table, depth, weights, places, source, target, stride, valid, addends, mode = values

        def at(kind: Any, address: Any, offset: Any, index: int) -> Any:
            start = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [offset])
            return builder.gep(builder.bitcast(start, kind.as_pointer()), [_I64(index)])

        def spread(address: Any, offset: Any, channel: int) -> Any:
            return broadcast(builder, builder.load(at(scalar, address, offset, channel)), vector.count)

        def starts(origin: Any, half: int) -> list[Any]:
            offsets = (builder.load(at(_I64, places, _I64(0), 2 * n + half)) for n in range(positions))
            return [builder.add(origin, offset) for offset in offsets]

        def store(finish: Callable[[Any, Any, int], Any]) -> None:
            outs = starts(target, 1)
            done = builder.append_basic_block()
            for channel, row in enumerate(sums):
                for out, total in zip(outs, row, strict=True):
                    slot = at(vector, out, builder.mul(stride, _I64(channel)), part)
                    builder.store(finish(builder.load(total), slot, channel), slot, align=4)
                more = builder.append_basic_block()
                builder.cbranch(builder.icmp_signed(">", valid, _I64(channel + 1)), more, done)
                builder.position_at_end(more)
            builder.branch(done)
            builder.position_at_end(done)

        def with_addend(total: Any, slot: Any, channel: int) -> Any:
            return (builder.add if scalar == _I32 else builder.fadd)(total, spread(addends, _I64(0), channel))

        def as_integers(total: Any, slot: Any, channel: int) -> Any:
            return builder.bitcast(builder.fptosi(total, whole), vector)

        def add_integers(total: Any, slot: Any, channel: int) -> Any:
            before = builder.bitcast(builder.load(slot, align=4), whole)
            return builder.bitcast(builder.add(before, builder.fptosi(total, whole)), vector)

        zero = ir.Constant(vector, None)
        origins = starts(source, 0)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(positions)] for _ in range(channels)]
        with cgutils.for_range(builder, depth) as loop:
            entry = builder.mul(loop.index, _I64(16))
            x_offset, weight_offset = (builder.load(at(_I64, table, entry, half)) for half in (0, 1))
            xs = [builder.load(at(vector, origin, x_offset, part), align=4) for origin in origins]
            for channel, row in enumerate(sums):
                weight = spread(weights, weight_offset, channel)
                for x, total in zip(xs, row, strict=True):
                    builder.store(accumulate(builder, builder.load(total), x, weight), total)
        if scalar == _I32:
            store(with_addend)
            return
        for number, finish in enumerate((with_addend, as_integers, add_integers)):
            with builder.if_then(builder.icmp_signed("==", mode, _I64(number))):
                store(finish)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for part in range(parts):
            emit_part(builder, cgutils.unpack_tuple(builder, values[0]), part)

    return intrinsic(lambda typer, arguments: (types.void(types.UniTuple(types.int64, 10)), emit))
