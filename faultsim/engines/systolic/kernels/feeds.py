"""Feeds the PEs in hand the operands of their bursts, in the mapping's order.

There is one feed for bursts that run along m, and one for those along k. Each puts a run of operations into
the queue, and has `operate` take them. Input vectors hold four channels, as unsigned bytes.
"""

import numpy as np

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES, Lanes, bitmask, clamp, where
from faultsim.engines.simd.machine import ints, invoke, longs, peek, shorts
from faultsim.engines.systolic.kernels.element import (
    INPUT,
    WEIGHT,
    begin_burst,
    end_burst,
    end_pass,
    field_of,
    queue_of,
)
from faultsim.engines.systolic.kernels.records import (
    GATHERED,
    PICKS,
    SLOT_BYTES,
    TERM_BYTES,
    WORD,
    Layer,
    Worker,
    slot_at,
    term_at,
)
from faultsim.engines.systolic.kernels.words import QUAD, dot, get, put, rotate, same


@inlined
def _is_over(worker: Worker) -> bool:
    screened = worker.screening != 0 and worker.active & ~worker.excited == 0
    return screened or peek(worker.stop) != 0


@inlined
def _take_unit(layer: Layer, worker: Worker, unit: int) -> int:
    """Note the n that each lane makes in this unit. Gives their group, or -1 if they have no output there."""
    outputs = ints(layer.unit_outputs + 4 * unit * worker.columns)
    columns = ints(worker.lane_columns)
    if outputs[columns[0]] < 0:
        return -1
    group = outputs[columns[0]] // layer.outputs
    for lane in range(LANES):
        ints(worker.lane_outputs)[lane] = outputs[columns[lane]] - group * layer.outputs
    return group


@inlined
def _weights(layer: Layer, worker: Worker, group: int, k: int) -> Lanes:
    row = shorts(layer.stored + 2 * (group * layer.depth + k) * layer.outputs)
    outputs = ints(worker.lane_outputs)
    if not bitmask(get(worker.lane_outputs, 0) != outputs[0]):
        return same(row[outputs[0]])
    for lane in range(LANES):
        ints(worker.gathered)[lane] = row[outputs[lane]]
    return get(worker.gathered, 0)


@inlined
def _term_for(terms: int, first: int, count: int, tap: int, quad: int) -> int:
    """Make the last term one that reads this input vector, by adding one if need be. Gives their number.

    Terms before `first` are left as they are.
    """
    if count > first:
        last = term_at(terms + (count - 1) * TERM_BYTES)
        if last.tap == tap and last.quad == quad:
            return count
    address = terms + count * TERM_BYTES
    term = term_at(address)
    term.tap = tap
    term.quad = quad
    put(address, 1, same(0))
    put(address, 2, same(0))
    return count + 1


@helper
def _terms_above(layer: Layer, worker: Worker, group: int, first_step: int) -> tuple[int, Lanes]:
    """`sum_in` as dot products of input vectors: each term holds the weights of the rows above each lane.

    Gives the number of terms, and what the sum starts from.
    """
    rows = get(worker.lane_rows, 0)
    count = 0
    weight_sum = same(0)
    for part in range(layer.weight_parts):
        first = count  # a part shares no term with the one before, whose bytes are taken
        row = 0
        while bitmask(rows > row):
            for lane in range(worker.lanes):
                slot = slot_at(layer.slots + ((first_step + row) * worker.lanes + lane) * SLOT_BYTES)
                if slot.k < 0:
                    continue
                channel = group * layer.inputs + slot.channel
                whole = _weights(layer, worker, group, slot.k)
                weight = where(rows > row, clamp(whole - 127 * part, 0 if part else -128, 127), 0)
                weight_sum += weight
                count = _term_for(worker.terms, first, count, slot.tap, channel // QUAD)
                term = worker.terms + (count - 1) * TERM_BYTES
                put(term, 1, get(term, 1) | (weight & 255) << 8 * (channel % QUAD))
            row += 1
    return count, weight_sum * (layer.byte_shift - layer.input_zero)


@inlined
def _lanes_in(worker: Worker, word: int) -> range:
    """The lanes of the PEs whose operands are in this word."""
    fields = WORD // worker.field_bits
    return range(word * fields, min((word + 1) * fields, worker.lanes))


@inlined
def _byte_to_input(layer: Layer, worker: Worker) -> tuple[int, int]:
    """(addend, flips): `byte + addend ^ flips` is the input in its field, and carries into no other."""
    if worker.field_bits == 8:
        return 0, layer.byte_shift & 255  # it is 0 or -128
    top = 1 << worker.field_bits - 1
    return top + layer.byte_shift, top


@helper
def _own_picks(layer: Layer, worker: Worker, group: int, first_step: int, word: int) -> None:
    """For one word of operands: its weights, and the terms whose rotation and mask pick its inputs."""
    rows = get(worker.lane_rows, 0)
    picks = worker.picks + word * PICKS * TERM_BYTES
    field = (1 << worker.field_bits) - 1
    addend, flip = _byte_to_input(layer, worker)
    count = 0
    weights = addends = flips = same(0)
    row = worker.rows
    for trial in range(LANES):
        row = min(row, ints(worker.lane_rows)[trial])
    while bitmask(rows >= row):
        mine = rows == row
        for lane in _lanes_in(worker, word):
            slot = slot_at(layer.slots + ((first_step + row) * worker.lanes + lane) * SLOT_BYTES)
            if slot.k < 0 or not bitmask(mine):
                continue
            start = field_of(worker, lane)[1]
            weights |= where(mine, (_weights(layer, worker, group, slot.k) & field) << start, 0)
            addends |= where(mine, same(addend << start), 0)
            flips |= where(mine, same(flip << start), 0)
            quad, byte = divmod(group * layer.inputs + slot.channel, QUAD)
            places = (start - 8 * byte) % WORD
            # Neighbouring channels move by the same number of places, so one pick serves them all.
            last = picks + max(count - 1, 0) * TERM_BYTES
            clash = bitmask(mine & (get(last, 2) != 0) & (get(last, 1) != places))
            count = _term_for(picks, count if clash else 0, count, slot.tap, quad)
            pick = picks + (count - 1) * TERM_BYTES
            put(pick, 1, where(mine, places, get(pick, 1)))
            put(pick, 2, get(pick, 2) | where(mine, same(255 << start), 0))
        row += 1
    longs(worker.pick_counts)[word] = count
    put(worker.held_weights, word, weights)
    put(worker.held_inputs, word, addends)
    put(worker.input_flips, word, flips)


@inlined
def _four_inputs(x: int, sources: int, taps: int, address: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The vectors that a term reads for `GATHERED` positions, of which the first has these `sources`."""
    term = term_at(address)
    offsets = longs(sources + 8 * term.tap)
    start = x + term.quad * VECTOR_BYTES
    return (
        get(start + offsets[0], 0),
        get(start + offsets[taps], 0),
        get(start + offsets[2 * taps], 0),
        get(start + offsets[3 * taps], 0),
    )


@inlined
def _put_four(queue: int, n: int, first: Lanes, second: Lanes, third: Lanes, fourth: Lanes) -> None:
    put(queue, n, first)
    put(queue, n + 1, second)
    put(queue, n + 2, third)
    put(queue, n + 3, fourth)


@helper
def _queue_sums(
    layer: Layer, worker: Worker, x: int, position: int, count: int, terms: int, start: Lanes
) -> None:
    queue = worker.sums + worker.queued * VECTOR_BYTES
    taps = layer.taps
    sources = layer.sources + 8 * position * taps
    first_term = worker.terms
    for n in range(0, count, GATHERED):
        sum0 = sum1 = sum2 = sum3 = start
        for number in range(terms):
            term = first_term + number * TERM_BYTES
            x0, x1, x2, x3 = _four_inputs(x, sources + 8 * n * taps, taps, term)
            weights = get(term, 1)
            sum0 = dot(sum0, x0, weights)
            sum1 = dot(sum1, x1, weights)
            sum2 = dot(sum2, x2, weights)
            sum3 = dot(sum3, x3, weights)
        _put_four(queue, n, sum0, sum1, sum2, sum3)


@helper
def _queue_operands(layer: Layer, worker: Worker, x: int, position: int, count: int, word: int) -> None:
    inputs = queue_of(worker, INPUT, word)
    weights = queue_of(worker, WEIGHT, word)
    taps = layer.taps
    sources = layer.sources + 8 * position * taps
    picks = worker.picks + word * PICKS * TERM_BYTES
    pick_count = longs(worker.pick_counts)[word]
    addends = get(worker.held_inputs, word)
    flips = get(worker.input_flips, word)
    weight = get(worker.held_weights, word)
    for n in range(0, count, GATHERED):
        a0 = a1 = a2 = a3 = addends
        for number in range(pick_count):
            pick = picks + number * TERM_BYTES
            x0, x1, x2, x3 = _four_inputs(x, sources + 8 * n * taps, taps, pick)
            places = get(pick, 1)
            mask = get(pick, 2)
            a0 += rotate(x0, places) & mask
            a1 += rotate(x1, places) & mask
            a2 += rotate(x2, places) & mask
            a3 += rotate(x3, places) & mask
        _put_four(inputs, n, a0 ^ flips, a1 ^ flips, a2 ^ flips, a3 ^ flips)
        _put_four(weights, n, weight, weight, weight, weight)


@Routine
def along_m(layer: Layer, worker: Worker, x: int) -> None:
    """A burst is all the positions for one step. Each lane may be in a row of its own."""
    for unit in range(layer.units):
        group = _take_unit(layer, worker, unit)
        if group < 0:
            continue
        for tile in range(layer.steps // worker.rows):
            if _is_over(worker):
                return
            terms = 0
            start = same(0)
            if worker.sums_come_down:
                terms, start = _terms_above(layer, worker, group, tile * worker.rows)
            for word in range(worker.words):
                _own_picks(layer, worker, group, tile * worker.rows, word)
            begin_burst(layer, worker)
            position = 0
            while position < layer.positions:
                count = min(layer.positions - position, WORD - worker.queued)
                if worker.sums_come_down:
                    _queue_sums(layer, worker, x, position, count, terms, start)
                for word in range(worker.words):
                    _queue_operands(layer, worker, x, position, count, word)
                place = unit * layer.positions + position
                number = unit * layer.unit_operations + tile * layer.positions + position
                invoke(worker.operate, layer, worker, count, place, number)
                position += count
            end_burst(layer, worker)
    end_pass(layer, worker)


@helper
def _queue_steps(
    layer: Layer, worker: Worker, x: int, group: int, position: int, step: int, count: int
) -> None:
    lanes = worker.lanes
    words = worker.words
    offsets = longs(layer.sources + 8 * position * layer.taps)
    slots = layer.slots
    step_weights = worker.step_weights
    first_channel = group * layer.inputs
    shift = same(layer.byte_shift)
    field = same((1 << worker.field_bits) - 1)
    for lane in range(lanes):
        word, start = field_of(worker, lane)
        inputs = queue_of(worker, INPUT, word)
        weights = queue_of(worker, WEIGHT, word)
        for n in range(count):
            slot = slot_at(slots + ((step + n) * lanes + lane) * SLOT_BYTES)
            value = same(0)
            if slot.k >= 0:
                # Unsigned, as the division of a signed number costs more than the rest.
                quad, byte = divmod(np.uint32(first_channel + slot.channel), np.uint32(QUAD))
                value = (get(x + offsets[slot.tap], quad) >> 8 * byte & 255) + shift & field
            if start:
                put(inputs, n, get(inputs, n) | value << start)
            else:
                put(inputs, n, value)
                put(weights, n, get(step_weights, (step + n) * words + word))


@helper
def _take_step_weights(layer: Layer, worker: Worker, group: int) -> None:
    """Pack the weights of all the steps, which are the same for each position."""
    field = (1 << worker.field_bits) - 1
    for step in range(layer.steps):
        for word in range(worker.words):
            weights = same(0)
            for lane in _lanes_in(worker, word):
                k = slot_at(layer.slots + (step * worker.lanes + lane) * SLOT_BYTES).k
                if k >= 0:
                    weights |= (_weights(layer, worker, group, k) & field) << field_of(worker, lane)[1]
            put(worker.step_weights, step * worker.words + word, weights)


@Routine
def along_k(layer: Layer, worker: Worker, x: int) -> None:
    """A burst is all the steps for one position. All the lanes are in the same row."""
    row = ints(worker.lane_rows)[0]
    for unit in range(layer.units if row < layer.positions else 0):
        group = _take_unit(layer, worker, unit)
        if group < 0:
            continue
        _take_step_weights(layer, worker, group)
        number = unit * layer.unit_operations
        for position in range(row, layer.positions, worker.rows):
            if _is_over(worker):
                return
            begin_burst(layer, worker)
            step = 0
            while step < layer.steps:
                count = min(layer.steps - step, WORD - worker.queued)
                _queue_steps(layer, worker, x, group, position, step, count)
                step += count
                finished = step == layer.steps or not worker.keeps_sum
                place = unit * layer.positions + position if finished else -1
                invoke(worker.operate, layer, worker, count, place, number)
                number += count
            end_burst(layer, worker)
    end_pass(layer, worker)
