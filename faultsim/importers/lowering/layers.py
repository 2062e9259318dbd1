"""Products, normalisations and attention."""

import math
from collections.abc import Sequence

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.graph import Param
from faultsim.graph.builder import INF, require
from faultsim.importers.lowering import arithmetic, movement
from faultsim.importers.lowering.arithmetic import binary, real
from faultsim.importers.lowering.values import Batch, MixesPatterns, Value

_FOLDED_PRODUCTS = 2**32


def is_stored(x: Value) -> bool:
    """Whether an operator can hold `x` as its own weight, with no tensor between."""
    return x.tensor is None


def vector(x: Value) -> Param:
    return movement.reshape(x, [-1]).as_param()


def _product(x: Array, y: Array) -> Array:
    limits.check(x.size * y.size // x.shape[-1], _FOLDED_PRODUCTS, "products of constants")
    return np.matmul(x.astype(np.float32), y.astype(np.float32))


def linear(x: Value, weight: Value, bias: Value | None = None, *, input_zero: int | None = None) -> Value:
    """x @ weight.T + bias. With `input_zero`, `x` holds stored integers, and the result int32 sums."""
    if not x.varies or not is_stored(weight) or weight.rank != 2:
        out = _matmul(x, movement.swap(weight) if weight.rank > 1 else weight)
        return out if bias is None else binary(out, bias, "add")
    units = weight.shape[0]
    if bias is not None and not (is_stored(bias) and bias.shape == (units,)):
        if is_stored(bias) and bias.shape == (1, units) and x.rank > 1:
            return linear(x, weight, movement.reshape(bias, [units]))
        return binary(linear(x, weight), bias, "add")
    require(x.shape[-1:] == weight.shape[1:], f"weights {weight.shape} cannot take the shape {x.shape}")
    x = (real(x) if input_zero is None else x).apart([x.rank - 1])

    def emit() -> str:
        return x.net.builder.dense(
            x.emit(), weight.as_param(), vector(bias) if bias else None, input_zero=input_zero or 0
        )

    dtype = x.dtype if input_zero is None else "int32"
    return x.net.derive([x], (*x.shape[:-1], units), x.batch, emit, dtype=dtype)


def matmul(x: Value, y: Value) -> Value:
    """numpy's product. With a stored matrix on either side, it is a dense layer."""
    if x.varies and is_stored(y) and y.rank == 2:
        return linear(x, movement.swap(y))
    if y.varies and is_stored(x) and x.rank == 2:
        return linear(y, x) if y.rank == 1 else movement.swap(linear(movement.swap(y), x))
    return _matmul(x, y)


def _matmul(x: Value, y: Value) -> Value:
    require(min(x.rank, y.rank) > 0, "cannot multiply a scalar as a matrix")
    if y.rank == 1:
        return movement.squeeze(matmul(x, movement.unsqueeze(y, [1])), [-1])
    if x.rank == 1:
        return movement.squeeze(matmul(movement.unsqueeze(x, [0]), y), [-2])
    require(x.shape[-1] == y.shape[-2], f"cannot multiply the shapes {x.shape} and {y.shape}")
    x = real(x).apart([x.rank - 1])
    y = real(y).apart([y.rank - 2])
    net = x.net
    shape = (*movement.broadcast_shape(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    batch = movement.common_batch([x, y], shape)
    stacked: Batch | None = batch if batch and batch.axis < len(shape) - 2 else None
    if net.size > 1 and not stacked and x.varies and y.varies:
        raise MixesPatterns

    def emit() -> str:
        dropped = stacked.axis if stacked and shape[stacked.axis] == net.size else None
        return net.builder.matmul(
            *(arithmetic.broadcastable(one, len(shape), stacked, dropped) for one in (x, y))
        )

    return net.derive([x, y], shape, batch, emit, _product)


def batch_norm(x: Value, scale: Value, bias: Value, mean: Value, var: Value, *, eps: float) -> Value:
    """With stored statistics, along axis 1."""
    x = real(x).apart([x.axis(1)])
    builder = x.net.builder
    params = [vector(one) for one in (scale, bias, mean, var)]
    if x.dropped == 0:
        return x.net.derive([x], x.shape, x.batch, lambda: builder.batchnorm(x.emit(), *params, eps=eps))
    order = [1, 0, *range(2, x.rank)]

    def emit() -> str:
        channels_first = builder.transpose(x.shaped(x.local), order)
        return builder.transpose(builder.batchnorm(channels_first, *params, eps=eps), order)

    return x.net.derive([x], x.shape, x.batch, emit)


def normalize(x: Value, axis: int, *, eps: float) -> Value:
    """Zero mean and unit variance over `axis` and the axes after it."""
    over = tuple(range(x.axis(axis), x.rank))
    x = real(x).apart(over)

    def fold(array: Array) -> Array:
        return (array - array.mean(over, keepdims=True)) / np.sqrt(array.var(over, keepdims=True) + eps)

    return x.net.derive(
        [x], x.shape, x.batch, lambda: x.net.builder.normalize(x.emit(), x.own(over[0]), eps=eps), fold
    )


def affine(x: Value, scale: Value | None, bias: Value | None) -> Value:
    x = x if scale is None else binary(x, scale, "mul")
    return x if bias is None else binary(x, bias, "add")


def per_channel(values: Value, x: Value) -> Value:
    """One number for each channel, shaped to broadcast along axis 1 of `x`."""
    return movement.reshape(values, (-1, *(1,) * (x.rank - 2)))


def group_norm(x: Value, groups: int, scale: Value | None, bias: Value | None, *, eps: float) -> Value:
    require(x.rank > 1 and x.shape[1] % groups == 0, f"cannot split the shape {x.shape} into {groups} groups")
    out = movement.reshape(normalize(movement.reshape(x, (x.shape[0], groups, -1)), 2, eps=eps), x.shape)
    return affine(out, scale and per_channel(scale, x), bias and per_channel(bias, x))


def rms_norm(x: Value, axes: Sequence[int], scale: Value | None, *, eps: float) -> Value:
    power = arithmetic.reduce(binary(x, x, "mul"), "mean", axes, keepdims=True)
    return affine(binary(x, arithmetic.unary(binary(power, eps, "add"), "sqrt"), "div"), scale, None)


def attention(
    query: Value, key: Value, value: Value, mask: Value | None, *, causal: bool, scale: float | None
) -> Value:
    """Scaled dot-product attention on [..., heads, length, width]. A boolean mask says what may be seen.

    A query that may see nothing gives 0.
    """
    key = for_each_head(key, query)
    value = for_each_head(value, query)
    return matmul(attention_weights(scaled_scores(query, key, scale), mask, causal=causal), value)


def for_each_head(x: Value, query: Value) -> Value:
    """Keys or values, repeated where a group of the query's heads shares each one."""
    if query.rank > 3 and 1 < x.shape[-3] < query.shape[-3]:
        return movement.take(x, -3, movement.positions(query, -3) // (query.shape[-3] // x.shape[-3]))
    return x


def scaled_scores(query: Value, key: Value, scale: float | None = None) -> Value:
    factor = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    return binary(matmul(query, movement.swap(key)), factor, "mul")


def attention_weights(scores: Value, mask: Value | None, *, causal: bool) -> Value:
    """The softmax of scores [..., query, key] over the keys that each query may see."""
    net = scores.net
    masks = [] if mask is None else [mask]
    if causal:
        masks.append(causal_mask(scores))
    ends = [net.plain(np.array(end, scores.dtype)) for end in (0, -INF)]
    biases = [arithmetic.where(one, *ends) if one.dtype == "bool" else one for one in masks]
    return _masked_softmax(scores, arithmetic.combine(biases, "add") if biases else None)


def causal_mask(scores: Value) -> Value:
    """bool [query, key]: each query sees the keys up to its own position."""
    scores.net.spend(scores.shape[-2:])
    return scores.net.plain(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool))


def _masked_softmax(scores: Value, bias: Value | None) -> Value:
    if bias is None or (bias.array is not None and (np.atleast_1d(bias.array) > -INF).any(axis=-1).all()):
        return arithmetic.softmax(affine(scores, None, bias), -1)
    largest = arithmetic.reduce(movement.with_rank(bias, scores.rank), "max", [-1], keepdims=True)
    sees = arithmetic.compare(largest, -INF, "gt")
    return binary(arithmetic.softmax(affine(scores, None, binary(bias, sees, "mask")), -1), sees, "mask")
