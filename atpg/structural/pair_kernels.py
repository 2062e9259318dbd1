"""MC/DC's numba kernels. They are serial and release the GIL, so callers spread them over threads.

They share one file because numba's cache notices changes only in the file of the function that it holds.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from atpg.structural.kernels import NEVER
from faultsim.base.arrays import Array
from faultsim.base.jit import jit

# MC/DC compares one input with a tile of others at once. Input `bit * LANES + lane` of a tile is that bit of
# that 32-bit word, so that building the words vectorises along the lanes.
LANES = 32
TILE = 32 * LANES
_WORDS = LANES // 2


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@jit
def _signs(tile: Array) -> Array:
    """uint32 [neuron, lane]: the inputs of a tile [neuron, TILE] that are above 0."""
    signs = np.zeros((len(tile), LANES), np.uint32)
    for neuron in range(len(tile)):
        for at in range(TILE):
            if tile[neuron, at] > 0:
                signs[neuron, at % LANES] |= np.uint32(1 << at // LANES)
    return signs


@jit
def _sign_changes(signs: Array, own: Array, out: Array) -> None:
    for neuron in range(len(own)):
        mine = np.uint32(0xFFFFFFFF if own[neuron] > 0 else 0)
        for lane in range(LANES):
            out[neuron, lane] = signs[neuron, lane] ^ mine


@jit
def _value_changes(tile: Array, own: Array, steps: Array, bits: int, out: Array) -> None:
    out[:] = 0
    for neuron in range(len(own)):
        value = own[neuron]
        step = steps[neuron]
        words = out[neuron]
        for bit in range(bits):
            others = tile[neuron, bit * LANES : (bit + 1) * LANES]
            flag = np.uint32(1 << bit)
            for lane in range(len(words)):
                words[lane] |= flag if abs(others[lane] - value) > step else np.uint32(0)


@jit
def _earliest(condition: Array, decision: Array) -> int:
    """The first input of a tile that is in both sets."""
    for at in range(TILE):
        if (condition[at % LANES] & decision[at % LANES]) >> (at // LANES) & 1:
            return at
    return TILE


@jit
def _count(conditions: Array, decisions: Array, pair: int, counts: Array, first: Array) -> None:
    """For every two neurons, count the inputs in both of their sets. `pair` numbers the tile's first."""
    by_word = np.ascontiguousarray(decisions.view(np.uint64).T)
    words = conditions.view(np.uint64)
    found = np.zeros(len(decisions), np.int64)
    for a in range(len(conditions)):
        used = False
        for w in range(_WORDS):
            word = words[a, w]
            row = by_word[w]
            if word:
                used = True
                for b in range(len(found)):
                    found[b] += _popcount(word & row[b])
        if used:
            for b in range(len(found)):
                if first[a, b] == NEVER and found[b]:
                    first[a, b] = pair + _earliest(conditions[a], decisions[b])
                counts[a, b] += found[b]
                found[b] = 0


@jit
def count_pairs(
    condition: tuple[Array, Array, Array],
    decision: tuple[Array, Array, Array],
    place: tuple[int, int, int],
    slots: Array,
    counts: Array,
    first: Array,
) -> None:
    """Count the MC/DC obligations met by pairs of a later input with an earlier one of a tile.

    condition, decision: for each layer, the tile [neuron, TILE], the later inputs [input, neuron] and the
        steps [neuron] that a change in value exceeds, all float32.
    place: the numbers of the tile's first input and of the first later one, and how many there are in all.
    slots: where ss, sv, vs and vv go in `counts` and `first` [slot, condition, decision], or -1.
    first: gets `later * inputs + earlier` for the first pair that meets each obligation.
    """
    (tile_a, later_a, steps_a) = condition
    (tile_b, later_b, steps_b) = decision
    tile_start, later_start, inputs = place
    signs_a = _signs(tile_a)
    signs_b = _signs(tile_b)
    sign_a = np.empty_like(signs_a)
    value_a = np.empty_like(signs_a)
    sign_b = np.empty_like(signs_b)
    value_b = np.empty_like(signs_b)
    earlier = np.zeros(LANES, np.uint32)
    some = np.empty(LANES, np.uint32)
    several = np.empty(LANES, np.uint32)
    known = 0
    for row in range(len(later_a)):
        while known < min(later_start + row - tile_start, TILE):
            earlier[known % LANES] |= np.uint32(1 << known // LANES)
            known += 1
        bits = -(-known // LANES)
        _sign_changes(signs_a, later_a[row], sign_a)
        some[:] = several[:] = 0
        for a in range(len(sign_a)):
            for lane in range(LANES):
                several[lane] |= some[lane] & sign_a[a, lane]
                some[lane] |= sign_a[a, lane]
        one = earlier & some & ~several
        none = earlier & ~some
        by_sign = max(slots[0], slots[1]) >= 0 and one.any()
        by_value = max(slots[2], slots[3]) >= 0 and none.any()
        if not by_sign and not by_value:
            continue
        if by_value:
            _value_changes(tile_a, later_a[row], steps_a, bits, value_a)
        for a in range(len(sign_a)):
            for lane in range(LANES):
                sign_a[a, lane] &= one[lane]
                value_a[a, lane] &= none[lane]
        _sign_changes(signs_b, later_b[row], sign_b)
        if max(slots[1], slots[3]) >= 0:
            _value_changes(tile_b, later_b[row], steps_b, bits, value_b)
            for b in range(len(sign_b)):
                for lane in range(LANES):
                    value_b[b, lane] &= ~sign_b[b, lane]
        pair = (later_start + row) * inputs + tile_start
        for variant, slot in enumerate(slots):
            if slot >= 0 and (by_sign if variant < 2 else by_value):
                conditions = sign_a if variant < 2 else value_a
                decisions = value_b if variant % 2 else sign_b
                _count(conditions, decisions, pair, counts[slot], first[slot])
