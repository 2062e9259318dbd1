"""The fixed-point arithmetic of int8 devices, as TFLite's reference kernels define it.

The functions use operators alone, on 64-bit integers, so they serve numba scalars and torch tensors alike.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from faultsim.base.arrays import Array

ADD_HEADROOM = 20  # the bits by which a sum's operands are scaled up


def split_multiplier(multiplier: Array) -> tuple[Array, Array]:
    """(mantissa, shift) with multiplier = mantissa / 2**31 * 2**shift."""
    fraction, shift = np.frexp(np.asarray(multiplier, np.float64))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry, tiny = mantissa == 2**31, shift < -31
    return np.where(tiny, 0, mantissa >> carry), np.where(tiny, 0, np.minimum(shift + carry, 30)).astype(
        np.int64
    )


def add_multipliers(scales: Sequence[float]) -> tuple[Array, Array]:
    """The split multipliers of a sum's two operands and of its result."""
    common = 2 * max(scales[:2])
    return split_multiplier(
        np.array([scales[0] / common, scales[1] / common, common / (2**ADD_HEADROOM * scales[2])])
    )


@register_jitable
def wrap(x: Any) -> Any:
    """Overflow as a 32-bit register does."""
    return x << 32 >> 32


@register_jitable
def high_product(a: Any, b: Any) -> Any:
    return (a * b + 2**30) >> 31


@register_jitable
def rounded_shift(x: Any, places: Any) -> Any:
    """x / 2**places, with halves away from zero."""
    return (x + (((1 << places) + (x >> 63)) >> 1)) >> places


@register_jitable
def scale_twice_rounded(x: Any, mantissa: Any, shift: Any) -> Any:
    right = -(shift & (shift >> 63))
    return rounded_shift(high_product(wrap(x << (shift + right)), mantissa), right)


@register_jitable
def scale_once_rounded(x: Any, mantissa: Any, shift: Any) -> Any:
    return (x * mantissa + (1 << (30 - shift))) >> (31 - shift)


@register_jitable
def softmax_reciprocal(total: Any) -> tuple[Any, Any]:
    """1 / total, for a sum of exponentials in Q12.19: a Q0.31 mantissa, and the shift that gives 8 bits."""
    headroom = total * 0
    for places in (16, 8, 4, 2, 1):
        headroom = headroom + (places & ((total << headroom >> (32 - places)) - 1) >> 63)
    half = total << headroom >> 1
    x = 1515870810 + high_product(half, -1010580540)  # 48/17 - 32/17 * half, then Newton's steps
    for _ in range(3):
        x = x + 4 * high_product(x, 2**29 - high_product(half, x))
    excess = 2 * x - (2**31 - 1)
    return 2**31 - 1 + (excess & (excess >> 63)), 35 - headroom


def softmax_exponentials(scale: float) -> Array:
    """int [256]: exp(-scale * n) in Q0.31, for an input n steps under the largest."""
    fraction, shift = math.frexp(min(scale * 2**26, 2**31 - 1.0))
    mantissa, radius = math.floor(fraction * 2**31 + 0.5), math.floor(31 * 2**26 / 2**shift)
    return np.array(
        [_exp(high_product(int(-n * 2**shift), mantissa)) if n <= radius else 0 for n in range(256)], np.int64
    )


def _exp(a: int) -> int:
    """exp of a Q5.26 number that is not positive: a Taylor series around -1/8, times whole quarters."""
    if a == 0:
        return 2**31 - 1
    quarter = 2**24
    rest = (a & (quarter - 1)) - quarter
    x = rest * 2**5 + 2**28
    x2 = high_product(x, x)
    x3, x4 = high_product(x2, x), high_product(x2, x2)
    tail = rounded_shift(high_product(rounded_shift(x4, 2) + x3, round(2**31 / 3)) + x2, 1)
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + high_product(centre, x + tail)
    for power in range(-2, 5):
        if (rest - a) & 1 << (26 + power):
            result = high_product(result, round(2**31 * math.exp(-(2.0**power))))
    return result
