"""The fixed-point arithmetic of int8 devices, as TFLite's reference kernels define it.

The functions use operators alone, on 64-bit integers, so they serve numba scalars and torch tensors alike.
In place of a branch they use `x >> 63`, which is -1 for a negative x and else 0. So `x & (x >> 63)` is
min(x, 0). Adding half of a divisor before a right shift rounds halves up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from faultsim.base.arrays import Array


def split_multiplier(multiplier: Array) -> tuple[Array, Array]:
    """(mantissa, shift) with multiplier = mantissa / 2**31 * 2**shift."""
    fraction, shift = np.frexp(np.asarray(multiplier, np.float64))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = mantissa == 2**31
    tiny = shift < -31
    return np.where(tiny, 0, mantissa >> carry), np.where(tiny, 0, np.minimum(shift + carry, 30)).astype(
        np.int64
    )


def add_constants(scales: Sequence[float], dtype: str, rounding: str) -> Array:
    """The mantissas of a sum's operands and result, their shifts, and the bits that the operands gain."""
    headroom = 15 if dtype == "int16" else 20
    if rounding == "single":
        # Whole multipliers of 21 bits and one shift, spelled so that the other roundings lose nothing.
        ratios = np.array(scales[:2], np.float32) / np.float32(scales[2])
        places = min(max(21 - math.frexp(ratios.max())[1], 0), 31)
        factors = np.rint(ratios * 2.0**places).astype(np.int64) << (31 - headroom)
        return np.array([*factors, 2 ** (31 - places), 0, 0, 0, headroom])
    common = 2 * max(scales[:2])
    ratios = np.array([scales[0] / common, scales[1] / common, common / (2**headroom * scales[2])])
    return np.concatenate([*split_multiplier(ratios), [headroom]])


def wrap(x: Any) -> Any:
    """Overflow as a 32-bit register does."""
    return x << 32 >> 32


def high_product(a: Any, b: Any) -> Any:
    """a * b / 2**31, rounded."""
    return (a * b + 2**30) >> 31


def rounded_shift(x: Any, places: Any) -> Any:
    """x / 2**places, with halves away from zero."""
    return (x + (((1 << places) + (x >> 63)) >> 1)) >> places


def scale_twice_rounded(x: Any, mantissa: Any, shift: Any) -> Any:
    right = -(shift & (shift >> 63))  # a negative shift goes to the right, after the product
    return rounded_shift(high_product(wrap(x << (shift + right)), mantissa), right)


def scale_once_rounded(x: Any, mantissa: Any, shift: Any) -> Any:
    return (x * mantissa + (1 << (30 - shift))) >> (31 - shift)


def scale_short(x: Any, mantissa: Any, shift: Any) -> Any:
    """For 64-bit sums, whose product leaves room for a multiplier of only 15 bits."""
    short = (mantissa + 2**15) >> 16
    # `short >> 15` is 1 only if it was rounded up to 2**15, which 15 bits cannot hold.
    return wrap((x * (short - (short >> 15)) + ((1 << (15 - shift)) >> 1)) >> (15 - shift))


def leading_zeros(x: Any) -> Any:
    """Those of a positive 32-bit number."""
    count = x * 0
    for places in (16, 8, 4, 2, 1):
        # A binary search: add `places` if that many top bits are zero, as 0 - 1 is then negative.
        count = count + (places & ((x << count >> (32 - places)) - 1) >> 63)
    return count


def softmax_reciprocal(total: Any) -> tuple[Any, Any]:
    """1 / total, for a sum of exponentials in Q12.19: a Q0.31 mantissa, and the shift that gives 8 bits."""
    headroom = leading_zeros(total)
    half = total << headroom >> 1
    x = 1515870810 + high_product(half, -1010580540)  # 48/17 - 32/17 * half, then Newton's steps
    for _ in range(3):
        x = x + 4 * high_product(x, 2**29 - high_product(half, x))
    excess = 2 * x - (2**31 - 1)
    # min(2 * x, 2**31 - 1).
    return 2**31 - 1 + (excess & (excess >> 63)), 35 - headroom


def softmax_table(scale: float, method: str, precision: str = "float32") -> Array:
    """32-bit entries: exp(-scale * n), for an input n steps under the largest, as the method has it.

    For int16 those 65536 are followed by as many for 1 / (1 + x), with x from 0 to 1. Their points are
    worked out in `precision`.
    """
    if method == "float":
        return np.exp(np.float32(-scale) * np.arange(256, dtype=np.float32), dtype=float).astype(np.float32)
    if method == "table":
        multiplier = split_multiplier(np.array(scale / (10 / 65535)))
        places = np.clip(scale_twice_rounded(-np.arange(2**16), *multiplier) + 65535, 0, 65535)
        exps = interpolated(np.exp, (10 / 65535, 32767), (2 / 65535, 0), precision)
        inverses = interpolated(lambda x: 1 / (1 + x), (1 / 65535, -32768), (2 / 65535, 0), precision)
        return np.concatenate([exps[places], inverses]).astype(np.int32)
    fraction, shift = math.frexp(min(scale * 2**26, 2**31 - 1.0))
    mantissa = math.floor(fraction * 2**31 + 0.5)
    radius = math.floor(31 * 2**26 / 2**shift)
    return np.array(
        [_exp(high_product(int(-n * 2**shift), mantissa)) if n <= radius else 0 for n in range(256)], np.int32
    )


def interpolated(
    fn: Callable[[Array], Array], x: tuple[float, int], y: tuple[float, int], precision: str = "float32"
) -> Array:
    """int [65536]: a function from int16 to int16, as straight lines between 513 points.

    x and y are (scale, zero point). Each point is moved by half of the error in the middle of its line.
    """
    real = np.dtype(precision).type

    def whole(values: Array) -> Array:
        return np.trunc(values.astype(float) + np.copysign(0.5, values)).astype(real)

    def sampled(points: Array) -> Array:
        return fn(points.astype(float)).astype(real)

    (start, stop), (least, most) = (
        real(scale) * (np.array([-32768, 32767], real) - zero) for scale, zero in (x, y)
    )
    step = (stop - start) / 512
    steps_per_one = 65536 / (most - least)
    points = start + np.arange(513, dtype=real) * step
    with np.errstate(all="ignore"):
        values = sampled(points) * steps_per_one
        middles = sampled(points[:-1] + step / 2) * steps_per_one
        error = whole((values[1:] + whole(values[:-1])) / 2) - whole(middles)
        moved = np.append(whole(values[:-1]) - whole(error / 2), whole(sampled(stop) * steps_per_one))
    corners = np.clip(np.nan_to_num(moved, nan=32767), -32768, 32767).astype(np.int64)
    slopes = np.diff(corners).astype(np.int16).astype(np.int64)
    return (corners[:-1, None] + (slopes[:, None] * np.arange(128) + 64 >> 7)).astype(np.int16).ravel()


def _exp(a: int) -> int:
    """exp of a Q5.26 number that is not positive: a Taylor series around -1/8, times whole quarters."""
    if a == 0:
        return 2**31 - 1
    quarter = 2**24
    rest = (a & (quarter - 1)) - quarter  # from -1/4 to 0. Each bit of `rest - a` is one more factor
    x = rest * 2**5 + 2**28
    x2 = high_product(x, x)
    x3 = high_product(x2, x)
    x4 = high_product(x2, x2)
    tail = rounded_shift(high_product(rounded_shift(x4, 2) + x3, round(2**31 / 3)) + x2, 1)
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + high_product(centre, x + tail)
    for power in range(-2, 5):
        if (rest - a) & 1 << (26 + power):
            result = high_product(result, round(2**31 * math.exp(-(2.0**power))))
    return result
