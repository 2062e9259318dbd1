"""Elementwise operators, casts, reductions and softmax."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape
from faultsim.graph.builder import INF, require
from faultsim.importers.lowering import functions, movement
from faultsim.importers.lowering.values import Batch, Value, promoted, without

Operand = Value | float
_GUARD = 1e-4  # a floor between 0 and this keeps a divisor or a logarithm finite, and activates nothing


def real(x: Value) -> Value:
    """`x` for the graph's arithmetic, which is in floats. Narrow integers are quantised, and have none."""
    if x.varies and dtypes.is_wide_integer(x.dtype):
        return cast(x, "float32")
    require(not x.varies or "int" not in x.dtype, f"arithmetic on {x.dtype} activations is not supported")
    return x


def _counts(x: Value) -> bool:
    """Whether it varies, and holds tokens, positions or counts."""
    return x.varies and dtypes.is_wide_integer(x.dtype)


def unary(x: Value, fn: str, a: float = 0.0, b: float = 0.0) -> Value:
    if _counts(x):
        result = unary(real(x), fn, a, b)
        x.net.builder.mark_activation(result.emit(), None)  # a clipped index is no neuron
        return stored(result, x.dtype)

    def function(array: Array) -> Array:
        return functions.UNARY[fn](array, a, b)

    result = x.net.derive(
        [x], x.shape, x.batch, lambda: x.net.builder.unary(real(x).emit(), fn, a, b), function
    )
    return functions.followed(result, [x], function)


def ceil(x: Value) -> Value:
    return unary(unary(unary(x, "neg"), "floor"), "neg")


def clip(x: Value, low: float | None, high: float | None) -> Value:
    """Ends at the largest float, which is how some exporters say "none", count as infinite."""
    low = -INF if low is None else float(low)
    high = INF if high is None else float(high)
    low, high = (math.copysign(INF, end) if abs(end) > 3.4e38 else end for end in (low, high))
    if 0 < low <= _GUARD and high == INF:
        return binary(x, low, "max")
    return unary(x, "clip", low, high)


def binary(left: Operand, right: Operand, fn: str) -> Value:
    """One of the builder's binary functions, with broadcasting. At least one operand is a value."""
    net = next(one.net for one in (left, right) if isinstance(one, Value))
    operands = [real(one) if isinstance(one, Value) else net.plain(one) for one in (left, right)]
    shape = movement.broadcast_shape(*(one.shape for one in operands))
    batch = movement.common_batch(operands, shape)

    def emit() -> str:
        dropped = batch.axis if batch and shape[batch.axis] == net.size else None
        x, y = (broadcastable(one, len(shape), batch, dropped) for one in operands)
        return net.builder.binary(x, y, fn)

    # A Python number takes the type of the tensor that it meets.
    typed = [one for one in (left, right) if isinstance(one, Value)]
    if fn == "mask":
        typed = typed[:1]
    dtype = "bool" if fn == "greater" else promoted(typed)
    if dtypes.is_wide_integer(dtype) and any(one.varies for one in operands):
        result = net.derive(operands, shape, batch, emit, dtype="float32")
        return cast(result, dtype) if fn in ("div", "pow") else stored(result, dtype)
    result = net.derive(operands, shape, batch, emit, functions.BINARY[fn], dtype=dtype)
    return functions.followed(result, operands, functions.BINARY[fn])


def combine(operands: Iterable[Value], fn: str) -> Value:
    """A binary function over any number of operands, from the left."""
    return functools.reduce(lambda x, y: binary(x, y, fn), operands)


def broadcastable(x: Value, rank: int, batch: Batch | None, dropped: int | None) -> str:
    """An operand's tensor, to broadcast into one pattern's result of this rank, less the axis `dropped`."""
    x = movement.one_share(x, rank, batch)
    axis = None if dropped is None else dropped + x.rank - rank
    return x.shaped(without(x.local, axis))


def invert(x: Value) -> Value:
    """Logical not."""
    return binary(0.5, x, "greater")


def compare(x: Operand, y: Operand, relation: str) -> Value:
    """The relation is "gt", "lt", "ge", "le", "eq" or "ne". As in IEEE 754, only "ne" holds for NaN."""
    if relation in ("gt", "lt"):
        return binary(x, y, "greater") if relation == "gt" else binary(y, x, "greater")
    if relation == "ne":
        return invert(compare(x, y, "eq"))
    against = [compare(x, y, one) for one in {"ge": ["lt"], "le": ["gt"], "eq": ["lt", "gt"]}[relation]]
    against += [is_nan(one) for one in (x, y) if isinstance(one, Value) and one.varies]
    return invert(combine(against, "max"))


def is_nan(x: Value) -> Value:
    return invert(binary(binary(x, -1.0, "greater"), binary(1.0, x, "greater"), "max"))


def where(condition: Value, x: Value, y: Value) -> Value:
    """NaN or infinity on the side that is not taken has no effect."""
    if condition.plain and x.plain and y.plain:
        arrays = [one.numbers() for one in (condition, x, y)]
        condition.net.spend(movement.broadcast_shape(*(array.shape for array in arrays)))
        return condition.net.plain(np.where(*arrays))
    if x.floating or y.floating:  # masked, a constant varies too, and its type would count as much
        x, y = (replace(one, dtype=promoted([x, y])) if one.plain else one for one in (x, y))
    return binary(binary(x, condition, "mask"), binary(y, invert(condition), "mask"), "add")


def cast(x: Value, dtype: str) -> Value:
    """Floats of every width are computed in float32, so between them only the recorded type changes."""
    net = x.net
    if dtype == x.dtype or (x.origins and "float" in dtype):
        return replace(x, dtype=dtype)
    if not x.varies:
        net.spend(x.shape)
        return net.plain(x.numbers().astype(dtype))
    if dtype == "bool":
        return compare(x, 0.0, "ne")
    if dtypes.is_wide_integer(dtype) and x.floating:  # towards zero
        return stored(binary(unary(unary(x, "abs"), "floor"), _sign(x), "mul"), dtype)
    if dtypes.is_wide_integer(dtype) or (x.dtype == "bool" and "int" in dtype):
        return stored(cast(x, "float32"), dtype)
    require("float" in dtype, f"casting an activation to {dtype} is not supported: use int32, or quantise it")

    def emit() -> str:
        if "int" in x.dtype:
            return net.builder.dequantize(x.emit(), 1.0, 0)
        return net.builder.reshape(x.emit(), x.own_shape)

    return functions.followed(net.derive([x], x.shape, x.batch, emit, dtype=dtype), [x], lambda array: array)


def _sign(x: Value) -> Value:
    """1 or -1. Unlike the function "sign", it is no layer of neurons."""
    return binary(binary(binary(0.0, x, "greater"), x.net.plain(np.array(-2, np.float32)), "mul"), 1.0, "add")


def stored(whole: Value, dtype: str) -> Value:
    """Floats that are whole numbers, in an integer type."""
    builder = whole.net.builder
    return whole.net.derive(
        [whole], whole.shape, whole.batch, lambda: builder.quantize(whole.emit(), 1.0, 0, dtype), dtype=dtype
    )


def cumulative_sum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """Each round adds the sums so far, moved on by twice as many places as in the round before."""
    if _counts(x):
        return stored(cumulative_sum(real(x), axis, exclusive=exclusive, reverse=reverse), x.dtype)
    x = x.apart([x.axis(axis)])
    length = x.shape[axis]

    def moved(values: Value, by: int) -> Value:
        return movement.pad(values, axis, -by, by) if reverse else movement.pad(values, axis, by, -by)

    x = moved(x, 1) if exclusive else x
    for step in range((length - 1).bit_length()):
        x = binary(x, moved(x, 2**step), "add")
    return x


def reduce(x: Value, fn: str, axes: Sequence[int] | None, *, keepdims: bool) -> Value:
    """The "sum", "mean", "max" or "min" over some axes, or over all."""
    if _counts(x):
        return cast(reduce(real(x), fn, axes, keepdims=keepdims), x.dtype)
    if fn == "min":
        return unary(reduce(unary(x, "neg"), "max", axes, keepdims=keepdims), "neg")
    over = tuple(sorted({x.axis(axis) for axis in axes})) if axes else tuple(range(x.rank))
    if not over:
        return x
    x = real(x).apart(over)
    shape: Shape = tuple(1 if i in over else n for i, n in enumerate(x.shape) if keepdims or i not in over)
    batch = x.batch
    if batch and not keepdims:
        batch = Batch(batch.axis - sum(axis < batch.axis for axis in over), batch.inner)

    def emit() -> str:
        return x.net.builder.reduce(x.emit(), fn, [x.own(axis) for axis in over], keepdims=keepdims)

    return x.net.derive([x], shape, batch, emit, lambda array: getattr(array, fn)(axis=over))


def norm(x: Value, order: float, axes: Sequence[int] | None, *, keepdims: bool) -> Value:
    require(order in (1, 2), f"only norms of order 1 and 2 are supported, not {order}")
    total = reduce(unary(x, "abs") if order == 1 else binary(x, x, "mul"), "sum", axes, keepdims=keepdims)
    return total if order == 1 else unary(total, "sqrt")


def log_sum_exp(x: Value, axes: Sequence[int] | None, *, keepdims: bool) -> Value:
    top = reduce(x, "max", axes, keepdims=True)
    total = reduce(unary(binary(x, top, "sub"), "exp"), "sum", axes, keepdims=keepdims)
    return binary(unary(total, "log"), movement.reshape(top, total.shape), "add")


def softmax(x: Value, axis: int, *, log: bool = False) -> Value:
    axis = x.axis(axis)
    x = real(x).apart([axis])

    def fold(array: Array) -> Array:
        logs = array - np.logaddexp.reduce(array, axis, keepdims=True)
        return logs if log else np.exp(logs)

    return x.net.derive(
        [x], x.shape, x.batch, lambda: x.net.builder.softmax(x.emit(), x.own(axis), log=log), fold
    )
