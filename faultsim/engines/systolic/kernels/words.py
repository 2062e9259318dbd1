"""Vectors of 32-bit words, one for each trial, and the instructions on them that numba lacks."""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir

from faultsim.base.arrays import Array
from faultsim.engines.simd.declaring import cgutils, inlined, intrinsic, types
from faultsim.engines.simd.lanes import (
    LANES,
    REGISTER_LANES,
    VECTOR_BYTES,
    Lanes,
    as_f32,
    as_i32,
    broadcast,
    load,
    splat,
    store,
)
from faultsim.engines.simd.processor import FEATURES

# The lanes of the processor's own instruction for four products of bytes, if it has one.
if "+avx512vnni" in FEATURES:
    _DOT_LANES = 16
elif "+avxvnni" in FEATURES:
    _DOT_LANES = 8
else:
    _DOT_LANES = 0
QUAD = 4  # the channels whose bytes share a word
EACH_BYTE = 0x01010101  # times a byte, it fills a word
EVEN_BYTES = 0x00FF00FF
MULTIPLIES_BYTES = _DOT_LANES > 0
TILE_POSITIONS = 4 if "+avx512f" in FEATURES else 2  # so that a tile's sums stay in registers
QUAD_WEIGHT_BYTES = QUAD if _DOT_LANES else 2 * QUAD  # of one output channel, as `tile_weights` gives them

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_WORDS = ir.VectorType(_I32, LANES)


@inlined
def get(address: int, index: int) -> Lanes:
    return as_i32(load(address, index))


@inlined
def put(address: int, index: int, words: Lanes) -> None:
    store(address, index, as_f32(words))


@inlined
def same(word: int) -> Lanes:
    return as_i32(splat(0)) + word


def _at(builder: Any, kind: Any, address: Any, offset: Any = 0) -> Any:
    offset = _I64(offset) if isinstance(offset, int) else offset
    start = builder.gep(builder.inttoptr(address, _I8.as_pointer()), [offset])
    return builder.bitcast(start, kind.as_pointer())


def _filled(like: Any, number: int) -> Any:
    return ir.Constant(like.type, [number] * like.type.count)


def _picked(builder: Any, left: Any, right: Any, picks: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(picks))(list(picks)))


def _dot(builder: Any, total: Any, inputs: Any, weights: Any) -> Any:
    if _DOT_LANES:
        return _dot_instruction(builder, total, inputs, weights)
    weights = _as_shorts(builder, weights)
    eight = _filled(weights, 8)
    even = builder.ashr(builder.shl(weights, eight), eight)
    return _dot_by_pairs(builder, total, _even_and_odd(builder, inputs), [even, builder.ashr(weights, eight)])


def _as_shorts(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(_I16, 2 * words.type.count))


def _even_and_odd(builder: Any, words: Any) -> list[Any]:
    """The words' unsigned bytes, in 16 bits each."""
    shorts = _as_shorts(builder, words)
    return [builder.and_(shorts, _filled(shorts, 255)), builder.lshr(shorts, _filled(shorts, 8))]


def _dot_by_pairs(builder: Any, total: Any, inputs: list[Any], weights: list[Any]) -> Any:
    """As pairs of 16-bit products, which LLVM knows an instruction for on most processors."""
    count = inputs[0].type.count
    wide = ir.VectorType(_I32, count)
    for x, weight in zip(inputs, weights, strict=True):
        both = builder.mul(builder.sext(x, wide), builder.sext(weight, wide))
        even, odd = (_picked(builder, both, both, range(first, count, 2)) for first in (0, 1))
        total = builder.add(total, builder.add(even, odd))
    return total


def _dot_instruction(builder: Any, *operands: Any) -> Any:
    kind = ir.VectorType(_I32, _DOT_LANES)
    lanes = operands[0].type.count
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.x86.avx512.vpdpbusd.{32 * _DOT_LANES}"
    )
    parts = [
        builder.call(function, [_picked(builder, x, x, range(start, start + _DOT_LANES)) for x in operands])
        for start in range(0, lanes, _DOT_LANES)
    ]
    return _picked(builder, parts[0], parts[-1], range(lanes))


@intrinsic
def dot(typer: Any, total: Any, inputs: Any, weights: Any) -> Any:
    """Add the four products of each word's unsigned input bytes and signed weight bytes. Sums wrap."""
    return total(total, total, total), lambda context, builder, signature, values: _dot(builder, *values)


def _on_halves(instruction: str) -> Any:
    """An operation on both 16-bit halves of each word, with no carry between them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = (_as_shorts(builder, words) for words in values)
        return builder.bitcast(getattr(builder, instruction)(*halves), _WORDS)

    return intrinsic(lambda typer, left, right: (left(left, left), emit))


add_halves = _on_halves("add")
subtract_halves = _on_halves("sub")


@intrinsic
def rotate(typer: Any, words: Any, places: Any) -> Any:
    """Move each word's bits up by its own number of places. Those that leave at the top enter below."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(_WORDS, [_WORDS] * 3)
        shift = cgutils.get_or_insert_function(builder.module, shape, f"llvm.fshl.v{LANES}i32")
        return builder.call(shift, [values[0], *values])

    return words(words, words), emit


@intrinsic
def high_product(typer: Any, words: Any, mantissa: Any) -> Any:
    """`fixed_point.high_product` without leaving the words: even and odd lanes are multiplied apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = builder.bitcast(values[0], ir.VectorType(_I64, LANES // 2))
        half = _filled(pairs, 32)
        # Only with both shifts on each factor does LLVM choose the multiplication of 32 by 32 bits.
        factor = builder.shl(builder.bitcast(broadcast(builder, values[1]), pairs.type), half)
        even, odd = (
            builder.add(builder.mul(builder.ashr(x, half), builder.ashr(factor, half)), _filled(x, 2**30))
            for x in (builder.shl(pairs, half), pairs)
        )
        even = builder.lshr(even, _filled(even, 31))
        odd = builder.shl(odd, _filled(odd, 1))
        picks = [lane + lane % 2 * LANES for lane in range(LANES)]
        return _picked(builder, builder.bitcast(even, _WORDS), builder.bitcast(odd, _WORDS), picks)

    return words(words, types.int32), emit


def bit_transposer(count: int) -> Any:
    """Transposes 32 vectors, so that bit b of vector v becomes bit v of vector b. It writes `count`.

    Each lane is a square of 32 by 32 bits. Swapping the two off-diagonal blocks of every square of side
    2 * width, for each width, transposes it. A few rows go through several widths, to stay in registers.
    """
    kind = ir.VectorType(_I32, REGISTER_LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = values
        for start in range(0, VECTOR_BYTES, 4 * REGISTER_LANES):
            rows = {}
            for first in range(8):
                numbers = range(first, 32, 8)
                for n in numbers:
                    rows[n] = builder.load(_at(builder, kind, source, start + n * VECTOR_BYTES), align=4)
                _swap_blocks(builder, rows, numbers, (16, 8))
            for first in range(0, count, 8):
                numbers = range(first, first + 8)
                _swap_blocks(builder, rows, numbers, (4, 2, 1))
                for n in numbers:
                    builder.store(rows[n], _at(builder, kind, target, start + n * VECTOR_BYTES), align=4)

    return intrinsic(lambda typer, source, target: (types.void(types.int64, types.int64), emit))


def _swap_blocks(builder: Any, rows: dict[int, Any], numbers: range, widths: tuple[int, ...]) -> None:
    for width in widths:
        low_bits = sum(1 << bit for bit in range(32) if not bit & width)
        for n in (n for n in numbers if not n & width):
            x = rows[n]
            y = rows[n + width]
            low, high, places = (_filled(x, number) for number in (low_bits, ~low_bits, width))
            if "+avx512f" in FEATURES:  # it chooses between the bits of two vectors in one instruction
                rows[n] = builder.or_(builder.and_(x, low), builder.and_(builder.shl(y, places), high))
                rows[n + width] = builder.or_(
                    builder.and_(builder.lshr(x, places), low), builder.and_(y, high)
                )
            else:
                differ = builder.and_(builder.xor(builder.lshr(x, places), y), low)
                rows[n] = builder.xor(x, builder.shl(differ, places))
                rows[n + width] = builder.xor(y, differ)


def tile_weights(weights: Array) -> Array:
    """int8 [..., 4] as a tile reads them. With no instruction for bytes, that is as pairs of 16 bits."""
    return np.ascontiguousarray(weights) if _DOT_LANES else in_pairs(weights)


def in_pairs(weights: Array) -> Array:
    """[..., 4] in 16 bits: the weights for the even bytes of a word, and then those for the odd ones."""
    return np.ascontiguousarray(weights[..., [0, 2, 1, 3]], np.int16)


def tile(positions: int, *, in_halves: bool = False) -> Any:
    """The inner loop of every layer: the sums [position, channel] of a quad of channels.

    `sources` is int64 [position, tap], with the offset in `x` of the first of `quads` input vectors.
    `weights` is [tap, quad, channel, 4], from `tile_weights`.
    in_halves: a quad is two vectors of 16-bit numbers, its even and odd channels, with weights `in_pairs`.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        x, *tables, out = values
        with cgutils.for_range(builder, _I64(LANES // REGISTER_LANES)) as part:
            start = builder.mul(part.index, _I64(4 * REGISTER_LANES))
            ends = builder.add(x, start), builder.add(out, start)
            _tile_of_registers(builder, positions, in_halves, tables, *ends)

    return intrinsic(
        lambda typer, x, sources, taps, quads, weights, out: (types.void(*[types.int64] * 6), emit)
    )


def _tile_of_registers(
    builder: Any, positions: int, in_halves: bool, tables: list[Any], x: Any, out: Any
) -> None:
    """A tile for as many lanes as one register holds."""
    sources, taps, quads, weights = tables
    kind = ir.VectorType(_I32, REGISTER_LANES)
    sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in range(positions * QUAD)]
    next_weights = cgutils.alloca_once_value(builder, weights)
    by_bytes = MULTIPLIES_BYTES and not in_halves
    weight_words = 1 if by_bytes else 2
    quad_bytes = 2 * VECTOR_BYTES if in_halves else VECTOR_BYTES

    def operands(origin: Any) -> list[Any]:
        """A quad's inputs, as a vector for each of its words of weights."""
        vectors = [
            builder.load(_at(builder, kind, origin, n), align=4) for n in range(0, quad_bytes, VECTOR_BYTES)
        ]
        if in_halves:
            return [_as_shorts(builder, vector) for vector in vectors]
        return vectors if by_bytes else _even_and_odd(builder, *vectors)

    def added(total: Any, inputs: Any, weight: Any) -> Any:
        if by_bytes:
            return _dot_instruction(builder, total, inputs, weight)
        return _dot_by_pairs(builder, total, [inputs], [_as_shorts(builder, weight)])

    with cgutils.for_range(builder, taps) as tap:
        entries = [builder.add(builder.mul(taps, _I64(n)), tap.index) for n in range(positions)]
        starts = [builder.load(_at(builder, _I64, sources, builder.mul(n, _I64(8)))) for n in entries]
        with cgutils.for_range(builder, quads) as quad:
            origin = builder.add(x, builder.mul(quad.index, _I64(quad_bytes)))
            inputs = [operands(builder.add(origin, start)) for start in starts]
            here = builder.load(next_weights)
            for channel, word in product(range(QUAD), range(weight_words)):
                place = _at(builder, _I32, here, 4 * (channel * weight_words + word))
                weight = broadcast(builder, builder.load(place), kind.count)
                for own, total in zip(inputs, sums[channel::QUAD], strict=True):
                    builder.store(added(builder.load(total), own[word], weight), total)
            builder.store(builder.add(here, _I64(4 * QUAD * weight_words)), next_weights)
    for n, total in enumerate(sums):
        builder.store(builder.load(total), _at(builder, kind, out, n * VECTOR_BYTES), align=4)
