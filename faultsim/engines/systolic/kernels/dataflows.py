"""Feeds faulty PEs the operations that a layer gives them, and collects the errors of their sums.

Good PEs only add, so a layer's faulty sums are its good ones plus these errors.
"""

from faultsim.engines.native.kernels.compiler import helper, inlined
from faultsim.engines.native.kernels.lanes import LANES, VECTOR_BYTES, Lanes, bitmask, where
from faultsim.engines.native.kernels.machine import ints, longs
from faultsim.engines.systolic.kernels.element import install, operate
from faultsim.engines.systolic.kernels.records import PE_BYTES, QUEUE, Layer, Worker, pe_at
from faultsim.engines.systolic.kernels.words import QUAD, dot, get, put, routine, same, signed_bytes

TARGET_FIELDS = 4  # of each queued operation: its unit, its position, its lanes, and its place in `carries`


@inlined
def rounds(layer: Layer, worker: Worker) -> int:
    """How often one group's outputs go round the array's columns."""
    return (layer.outputs + worker.columns - 1) // worker.columns


@inlined
def _lanes_in_use(layer: Layer, worker: Worker, unit: int) -> int:
    columns = get(worker.plane_columns, worker.planes)
    return bitmask((columns >= 0) & (columns < layer.outputs - unit % rounds(layer, worker) * worker.columns))


@inlined
def _weights(layer: Layer, worker: Worker, unit: int, k: int) -> Lanes:
    group, turn = divmod(unit, rounds(layer, worker))
    row = signed_bytes(layer.stored + (group * layer.depth + k) * layer.outputs)
    columns, first, last = (
        ints(worker.plane_columns + worker.planes * VECTOR_BYTES),
        turn * worker.columns,
        layer.outputs - 1,
    )
    for lane in range(LANES):
        ints(worker.gathered)[lane] = row[max(min(first + columns[lane], last), 0)]
    return get(worker.gathered, 0)


@inlined
def _enqueue(worker: Worker, unit: int, position: int, lanes: int, carry: int, sums: Lanes) -> None:
    n = worker.queued
    target = longs(worker.targets + 8 * TARGET_FIELDS * n)
    target[0], target[1], target[2], target[3] = unit, position, lanes, carry
    put(worker.sums, n, sums)
    put(worker.right, n, sums)
    worker.queued = n + 1


@helper
def _collect(layer: Layer, worker: Worker, errors: int, chained: bool) -> None:
    """Empty the queue into a plane of errors."""
    excited, positions, sums, right = 0, layer.positions, worker.sums, worker.right
    for n in range(worker.queued):
        target, error = longs(worker.targets + 8 * TARGET_FIELDS * n), get(sums, n) - get(right, n)
        excited |= bitmask(error != 0) & target[2]
        place = target[0] * positions + target[1]
        put(errors, place, get(errors, place) + error)
        if chained:
            put(worker.carries, target[3], get(worker.carries, target[3]) + error)
    worker.excited |= excited
    worker.queued = 0


@inlined
def _tile_terms(layer: Layer, worker: Worker, unit: int, first: int) -> tuple[int, Lanes, Lanes, Lanes]:
    """For each input vector that a tile reads: the weights above each lane's PE, and a 1 at its own input.

    Gives their number, the PE's weight, and what its input and its incoming sum start from.
    """
    places, mine, count = longs(worker.term_places), get(worker.lane_rows, 0) + first, 0
    weight, a, total = same(0), same(0), same(0)
    for k in range(first, min(first + worker.rows, layer.depth)):
        tap, channel = divmod(k, layer.inputs)
        quad, byte = divmod(unit // rounds(layer, worker) * layer.inputs + channel, QUAD)
        if not count or places[2 * count - 2] != tap or places[2 * count - 1] != quad:
            places[2 * count], places[2 * count + 1] = tap, quad
            put(worker.terms, 2 * count, same(0))
            put(worker.terms, 2 * count + 1, same(0))
            count += 1
        w = _weights(layer, worker, unit, k)
        above, own = where(mine > k, w, 0), where(mine == k, same(1), 0)
        put(worker.terms, 2 * count - 2, get(worker.terms, 2 * count - 2) | (above & 255) << 8 * byte)
        put(worker.terms, 2 * count - 1, get(worker.terms, 2 * count - 1) | own << 8 * byte)
        weight, a, total = weight + own * w, a - (own << 7), total - (above << 7)
    return count, weight, a, total


@inlined
def _weight_stationary(layer: Layer, worker: Worker, x: int, errors: int, chained: bool) -> None:
    """`chained`: a column has several faulty PEs, so `carries` keeps the errors from those above."""
    places, terms, carry = longs(worker.term_places), worker.terms, 0
    for unit in range(layer.groups * rounds(layer, worker)):
        lanes = _lanes_in_use(layer, worker, unit)
        for first in range(0, layer.depth if lanes else 0, worker.rows):
            count, weight, first_a, first_total = _tile_terms(layer, worker, unit, first)
            for position in range(layer.positions):
                sources, a, total = longs(layer.sources + 8 * position * layer.taps), first_a, first_total
                for term in range(count):
                    inputs = get(x + sources[places[2 * term]], places[2 * term + 1])
                    total, a = (
                        dot(total, inputs, get(terms, 2 * term)),
                        dot(a, inputs, get(terms, 2 * term + 1)),
                    )
                put(worker.a, worker.queued, a)
                put(worker.w, worker.queued, weight)
                if chained:
                    total += get(worker.carries, carry)
                _enqueue(worker, unit, position, lanes, carry, total)
                carry += 1
                if worker.queued == QUEUE:
                    operate(worker)
                    _collect(layer, worker, errors, chained)
    if worker.queued:
        operate(worker)
        _collect(layer, worker, errors, chained)


@helper
def _accumulate(layer: Layer, worker: Worker, x: int, errors: int) -> None:
    """Take the queued outputs through all of k, side by side."""
    a, w, taps, all_sources = worker.a, worker.w, layer.taps, longs(layer.sources)
    for k in range(layer.depth):
        tap, channel = divmod(k, layer.inputs)
        unit, weight, quad, byte = -1, same(0), 0, 0
        for n in range(worker.queued):
            target = longs(worker.targets + 8 * TARGET_FIELDS * n)
            if target[0] != unit:
                unit, weight = target[0], _weights(layer, worker, target[0], k)
                quad, byte = divmod(unit // rounds(layer, worker) * layer.inputs + channel, QUAD)
            put(a, n, (get(x + all_sources[target[1] * taps + tap], quad) >> 8 * byte & 255) - 128)
            put(w, n, weight)
        operate(worker)
    _collect(layer, worker, errors, False)


@inlined
def _output_stationary(layer: Layer, worker: Worker, x: int, errors: int, row: int) -> None:
    for unit in range(layer.groups * rounds(layer, worker)):
        lanes = _lanes_in_use(layer, worker, unit)
        for position in range(row, layer.positions if lanes else 0, worker.rows):
            _enqueue(worker, unit, position, lanes, 0, same(0))
            if worker.queued == QUEUE:
                _accumulate(layer, worker, x, errors)
    if worker.queued:
        _accumulate(layer, worker, x, errors)


@inlined
def _waiting(worker: Worker, ahead: int, row: int) -> tuple[int, int]:
    """The lanes whose PE `ahead` of the cursor is in the plane's column, and in `row` unless that is -1.

    Their least row comes with them.
    """
    lanes, least = 0, worker.rows
    for lane in range(LANES):
        cursor = longs(worker.cursors)[lane] + ahead
        if cursor < longs(worker.ends)[lane]:
            pe = pe_at(worker.pes + cursor * PE_BYTES)
            if pe.column == ints(worker.plane_columns)[worker.planes * LANES + lane] and row in (
                -1,
                pe.row + 0,
            ):
                lanes, least = lanes | 1 << lane, min(least, pe.row)
    return lanes, least


@inlined
def _next_plane(worker: Worker) -> bool:
    """Take each lane's next faulty column, and say whether any has one."""
    for lane in range(LANES):
        cursor, column = longs(worker.cursors)[lane], -1
        if cursor < longs(worker.ends)[lane]:
            column = pe_at(worker.pes + cursor * PE_BYTES).column
        ints(worker.plane_columns)[worker.planes * LANES + lane] = column
    return bitmask(get(worker.plane_columns, worker.planes) >= 0) != 0


@routine
def find_errors(layer: Layer, worker: Worker, x: int, faults: int) -> None:
    """Fill `errors` and `excited` for a block, with its inputs at `x` and its faults' numbers at `faults`."""
    for lane in range(LANES):
        fault = longs(faults)[lane]
        longs(worker.cursors)[lane] = longs(worker.pe_starts)[fault]
        longs(worker.ends)[lane] = longs(worker.pe_starts)[fault + 1]
    worker.planes = worker.excited = 0
    size = layer.groups * rounds(layer, worker) * layer.positions
    while _next_plane(worker):
        errors = worker.errors + worker.planes * size * VECTOR_BYTES
        for n in range(size):
            put(errors, n, same(0))
        chained = worker.weight_stationary != 0 and _waiting(worker, 1, -1)[0] != 0
        for n in range(size * ((layer.depth + worker.rows - 1) // worker.rows) if chained else 0):
            put(worker.carries, n, same(0))
        lanes, row = _waiting(worker, 0, -1)
        while lanes:
            install(worker, lanes if worker.weight_stationary else _waiting(worker, 0, row)[0])
            if worker.weight_stationary:
                _weight_stationary(layer, worker, x, errors, chained)
            else:
                _output_stationary(layer, worker, x, errors, row)
            lanes, row = _waiting(worker, 0, -1)
        worker.planes += 1
