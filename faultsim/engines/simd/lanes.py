"""A SIMD vector for numba: one value for each of the 16 patterns, or trials, of a block.

Arithmetic, comparisons and bit operators work on vectors, and on a vector with a scalar. LLVM maps them to
whatever the processor has. Memory is reached by address, and indexed in whole vectors.
"""

from itertools import combinations_with_replacement
from typing import Any

from llvmlite import ir

from faultsim.engines.simd.declaring import OnFirstUse, cgutils, inlined, intrinsic, types
from faultsim.engines.simd.processor import FEATURES

LANES = 16
VECTOR_BYTES = 4 * LANES
REGISTER_LANES = LANES if "+avx512f" in FEATURES else LANES // 2

Lanes = Any
"""A vector, in kernel annotations."""

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)

_vector_type = OnFirstUse("faultsim.engines.simd.vector_type")


def vector(element: Any) -> Any:
    """numba's type for a vector of these elements."""
    return _vector_type.Vector(element, LANES)


def _floats() -> Any:
    return vector(types.float32)


def _mask() -> Any:
    return vector(types.boolean)


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """The instructions that fill a vector with one scalar."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, ir.IntType(32)(0)), empty, zeros)


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """The instruction that calls one of LLVM's own functions on float vectors."""
    kind = vectors[0].type
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}"
    shape = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}"), vectors
    )


def operands(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, list[Any]]:
    """The element type, and the values with any scalars spread over the lanes."""
    element = vector_among(kinds).element
    return element, [
        value
        if isinstance(kind, _vector_type.Vector)
        else broadcast(builder, context.cast(builder, value, kind, element))
        for kind, value in zip(kinds, values, strict=True)
    ]


def vector_among(kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, _vector_type.Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _slot(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(
        builder.inttoptr(address, FLOAT_VECTOR.as_pointer()), [index], source_etype=FLOAT_VECTOR
    )


@intrinsic
def load(typer: Any, address: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_slot(builder, *values), align=4, typ=FLOAT_VECTOR)

    return _floats()(types.int64, types.int64), emit


@intrinsic
def store(typer: Any, address: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _slot(builder, *values[:2]), align=4)

    return types.void(types.int64, types.int64, _floats()), emit


@intrinsic
def transpose(typer: Any, square: Any) -> Any:
    """Turn a square of vectors, in place. It goes by blocks whose rows are the processor's own registers."""
    side = REGISTER_LANES
    row_type = ir.VectorType(ir.FloatType(), side)
    blocks = LANES // side

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.inttoptr(values[0], row_type.as_pointer())

        def slots(down: int, across: int) -> list[Any]:
            places = ((down * side + row) * blocks + across for row in range(side))
            return [builder.gep(start, [values[0].type(n)], source_etype=row_type) for n in places]

        def turned(down: int, across: int) -> list[Any]:
            return _turned(builder, [builder.load(one, align=4, typ=row_type) for one in slots(down, across)])

        for down, across in combinations_with_replacement(range(blocks), 2):
            moved = {(across, down): turned(down, across), (down, across): turned(across, down)}
            for place, rows in moved.items():
                for slot, row in zip(slots(*place), rows, strict=True):
                    builder.store(row, slot, align=4)

    return types.void(types.int64), emit


def _turned(builder: Any, rows: list[Any]) -> list[Any]:
    """Swapping the two off-diagonal blocks of every square of side 2 * width, for each width, transposes."""
    side = len(rows)
    picks = ir.VectorType(ir.IntType(32), side)
    for width in (2**power for power in range(side.bit_length() - 1)):
        upper = picks([side + n - width if n & width else n for n in range(side)])
        lower = picks([side + n if n & width else n + width for n in range(side)])
        for n in (n for n in range(side) if not n & width):
            pair = rows[n], rows[n + width]
            rows[n] = builder.shuffle_vector(*pair, upper)
            rows[n + width] = builder.shuffle_vector(*pair, lower)
    return rows


@intrinsic
def splat(typer: Any, scalar: Any) -> Any:
    return _floats()(types.float32), lambda context, builder, signature, values: broadcast(builder, values[0])


@intrinsic
def where(typer: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *operands(context, builder, signature.args[1:], values[1:])[1])

    return vector_among([chosen, other])(_mask(), chosen, other), emit


@intrinsic
def bitmask(typer: Any, mask: Any) -> Any:
    """An integer whose bit n is lane n of a comparison."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_mask()), emit


@intrinsic
def lanes_of(typer: Any, bits: Any) -> Any:
    """The inverse of `bitmask`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(
            builder.trunc(values[0], ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES)
        )

    return _mask()(types.int64), emit


def _function(name: str) -> Any:
    return intrinsic(lambda typer, x: (x(x), lambda context, builder, signature, v: call(builder, name, *v)))


absolute, sqrt, floor, trunc, rint, log = map(_function, ("fabs", "sqrt", "floor", "trunc", "rint", "log"))
sin, cos = map(_function, ("sin", "cos"))


@intrinsic
def power(typer: Any, base: Any, exponent: Any) -> Any:
    return _floats()(_floats(), _floats()), lambda context, builder, signature, values: call(
        builder, "pow", *values
    )


def _conversion(name: str, *, same_bits: bool = False) -> Any:
    """Converts values, which must fit, or with `same_bits` reads the same bits as another type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = signature.args[0].element
        element = signature.return_type.element
        wider = element.bitwidth > source.bitwidth
        instruction = {
            (True, True): "fpext" if wider else "fptrunc",
            (True, False): "fptosi",
            (False, True): "sitofp",
            (False, False): "sext" if wider else "trunc",
        }[isinstance(source, types.Float), isinstance(element, types.Float)]
        target = context.get_value_type(signature.return_type)
        return getattr(builder, "bitcast" if same_bits else instruction)(values[0], target)

    return intrinsic(lambda typer, x: (vector(getattr(types, name))(x), emit))


_ELEMENTS = ("float32", "float64", "int32", "int64")
to_f32, to_f64, to_i32, to_i64 = (_conversion(element) for element in _ELEMENTS)
as_f32, as_f64, as_i32, as_i64 = (_conversion(element, same_bits=True) for element in _ELEMENTS)


@inlined
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    x = where(x < low, low, x)
    return where(x > high, high, x)


@inlined
def round_away(x: Lanes) -> Lanes:
    """To the nearest whole number, with halves away from zero."""
    whole = trunc(x)
    return whole + trunc((x - whole) * 2)
