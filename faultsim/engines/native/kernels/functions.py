"""Elementwise functions of vectors. All of them pass NaN on, as IEEE arithmetic and torch do."""

import math

from faultsim.engines.native.kernels.records import Binary, Unary
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import (
    Lanes,
    absolute,
    as_f32,
    clamp,
    cos,
    floor,
    log,
    power,
    rint,
    sin,
    splat,
    sqrt,
    to_i32,
    where,
)


@inlined
def maximum(x: Lanes, y: Lanes) -> Lanes:
    return where((y > x) | (y != y), y, x)


@inlined
def exp(x: Lanes) -> Lanes:
    """2**n times a Taylor series of the rest, to within 2 units in the last place."""
    x = clamp(x, -104.0, 89.0)
    n = where(x == x, rint(x * 1.4426950408889634), 0)
    rest = x - n * 0.693359375 + n * 2.1219444005469057e-4
    series = splat(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1, 1):
        series = series * rest + 1 / factorial
    half = to_i32(n) >> 1  # in two factors, as 2**128 is no float32
    # 2**k is the float32 with k + 127 in its exponent field, which starts at bit 23.
    return series * as_f32(half + 127 << 23) * as_f32(to_i32(n) - half + 127 << 23)


@helper
def _sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - x))


@helper
def _tanh(x: Lanes) -> Lanes:
    square = x * x
    small = x * (1 + square * (square * (2 / 15 + square * (square * (62 / 2835) - 17 / 315)) - 1 / 3))
    return where(square < 0.0625, small, 2 * _sigmoid(2 * x) - 1)


@helper
def _erf(x: Lanes) -> Lanes:
    """Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * absolute(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (t * 1.061405429 - 1.453152027))))
    size = 1 - series * exp(0 - x * x)
    return where(x < 0, 0 - size, size)


@helper
def unary(fn: int, x: Lanes, a: float, b: float) -> Lanes:
    if fn == Unary.clip:
        return clamp(x, a, b)
    if fn == Unary.sigmoid:
        return _sigmoid(x)
    if fn == Unary.tanh:
        return _tanh(x)
    if fn == Unary.leaky_relu:
        return where(x < 0, x * a, x)
    if fn == Unary.silu:
        return x * _sigmoid(x)
    if fn == Unary.gelu:
        return x * (0.5 + 0.5 * _erf(x * math.sqrt(0.5)))
    if fn == Unary.gelu_tanh:
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    if fn == Unary.hard_swish:
        return x * clamp(x / 6 + 0.5, 0.0, 1.0)
    if fn == Unary.hard_sigmoid:
        return clamp(x * a + b, 0.0, 1.0)
    if fn == Unary.elu:
        return b * where(x > 0, x, a * (exp(x) - 1))
    if fn == Unary.softplus:
        return where(x > 20, x, log(1 + exp(x)))
    if fn == Unary.sign:
        return where(x > 0, 1, where(x < 0, -1, x))
    if fn == Unary.abs:
        return absolute(x)
    if fn == Unary.neg:
        return 0 - x
    if fn == Unary.exp:
        return exp(x)
    if fn == Unary.log:
        return log(x)
    if fn == Unary.sqrt:
        return sqrt(x)
    if fn == Unary.erf:
        return _erf(x)
    if fn == Unary.sin:
        return sin(x)
    if fn == Unary.cos:
        return cos(x)
    return rint(x) if fn == Unary.round else floor(x)


@inlined
def binary(fn: int, x: Lanes, y: Lanes) -> Lanes:
    if fn == Binary.mul:
        return x * y
    if fn == Binary.add:
        return x + y
    if fn == Binary.sub:
        return x - y
    if fn == Binary.div:
        return x / y
    if fn == Binary.max:
        return maximum(x, y)
    if fn == Binary.min:
        return where((y < x) | (y != y), y, x)
    if fn == Binary.mask:
        return where(y != 0, x, 0)
    return power(x, y) if fn == Binary.pow else where(x > y, splat(1), 0)
