"""One PE in each lane, which works through a queue of cycles.

A PE whose gates are good only does arithmetic, at once. Otherwise its cycles wait in the queue until they
fill a word, with those between the bursts, and `gates.run_word` takes them. Each operation's good result
waits in a ring for the faulty one, which a pipeline gives some cycles later.
"""

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import VECTOR_BYTES, Lanes, bitmask, clamp, where
from faultsim.engines.simd.machine import ints, invoke
from faultsim.engines.systolic.kernels.records import (
    GATES,
    GATES_AND_SUMS,
    GIVES_INPUT,
    GIVES_SUM,
    GIVES_WEIGHT,
    QUEUE_BYTES,
    REGISTERS,
    TAKES_INPUT,
    TAKES_SUM,
    TAKES_WEIGHT,
    WORD,
    Layer,
    Worker,
)
from faultsim.engines.systolic.kernels.words import EACH_BYTE, dot, get, put, same

INPUT, WEIGHT, PRODUCT, SUM = range(4)
"""What a register holds, in the order of `hardware.registers`."""

# The vectors of `worker.totals`: a burst's good sum so far, its faulty one, and the gates' last result.
_GOOD_TOTAL, _FAULTY_TOTAL, LAST_RESULT = range(3)
_GIVES = GIVES_INPUT | GIVES_WEIGHT | GIVES_SUM


@inlined
def field_of(worker: Worker, lane: int) -> tuple[int, int]:
    """The word that has an operand of one lane of the PEs, and its first bit there."""
    return divmod(lane * worker.field_bits, WORD)


@inlined
def queue_of(worker: Worker, operand: int, word: int) -> int:
    """Where one word of the next operation's inputs, or weights, goes."""
    return worker.operands + (operand * worker.words + word) * QUEUE_BYTES + worker.queued * VECTOR_BYTES


@inlined
def masks_of(worker: Worker, holds: int, number: int) -> tuple[Lanes, Lanes]:
    """(keep, toggle) of one word of an operand, of one lane's product, or of the sum."""
    register = holds * worker.lanes + number
    return get(worker.masks, 2 * register), get(worker.masks, 2 * register + 1)


@inlined
def passed_on(worker: Worker, operand: int) -> tuple[int, int]:
    """The buffer [operation, word] in which an operand passes between PEs, and its port's delay."""
    if operand == INPUT:
        return worker.passed_inputs, worker.input_delay
    return worker.passed_weights, worker.weight_delay


@inlined
def wrap(sums: Lanes, spare: int) -> Lanes:
    """What is left of the sums without their top `spare` bits."""
    return sums << spare >> spare


@inlined
def _ring_place(worker: Worker) -> int:
    return worker.cycle + worker.queued & worker.ring_mask


@inlined
def _advance(layer: Layer, worker: Worker, count: int) -> None:
    worker.queued += count
    if worker.queued == WORD:
        invoke(worker.run_word, layer, worker)


@helper
def _idle_cycle(worker: Worker) -> None:
    """Clear the next cycle of the queue."""
    for word in range(2 * worker.words):
        put(worker.operands + word * QUEUE_BYTES, worker.queued, same(0))
    put(worker.sums, worker.queued, same(0))
    ints(worker.places)[_ring_place(worker)] = -1
    ints(worker.numbers)[_ring_place(worker)] = -1


@inlined
def begin_burst(layer: Layer, worker: Worker) -> None:
    put(worker.totals, _GOOD_TOTAL, same(0))
    put(worker.totals, _FAULTY_TOTAL, same(0))
    worker.starts |= 1 << worker.queued
    if worker.load and worker.flags & GATES:
        _idle_cycle(worker)
        for word in range(worker.words):
            keep, toggle = masks_of(worker, WEIGHT, word)
            put(queue_of(worker, WEIGHT, word), 0, get(worker.held_weights, word) & keep ^ toggle)
        worker.loads |= 1 << worker.queued
        _advance(layer, worker, 1)
    worker.firsts |= 1 << worker.queued


@inlined
def end_burst(layer: Layer, worker: Worker) -> None:
    for _ in range(worker.latency if worker.flags & GATES else 0):
        _idle_cycle(worker)
        _advance(layer, worker, 1)


@inlined
def end_pass(layer: Layer, worker: Worker) -> None:
    """Idle until the last operands have been passed on, and the last word is full."""
    if not worker.flags & GATES:
        return
    left = max(worker.input_delay, worker.weight_delay) - worker.latency
    while left > 0 or worker.queued:
        _idle_cycle(worker)
        _advance(layer, worker, 1)
        left -= 1


@inlined
def collect(worker: Worker, cycle: int, count: int) -> None:
    """`results` has those of the operations from this cycle on. Add their errors to the plane."""
    results = worker.results
    expected = worker.expected
    errors = worker.plane_errors
    places = ints(worker.places)
    ring_mask = worker.ring_mask
    active = get(worker.active_mask, 0)
    gives = worker.flags & GIVES_SUM
    # The errors of the PEs above stay in a carry. The topmost faulty PE of a lane starts it afresh.
    carried = same(-1) if worker.flags & TAKES_SUM else active ^ -1
    wrong = same(0)
    for n in range(max(-cycle, 0), count):
        at = cycle + n & ring_mask
        place = places[at]
        if place >= 0:
            error = get(results, n) - get(expected, at) & active
            put(errors, place, get(errors, place) + error)
            wrong |= error
            if gives:
                number = ints(worker.numbers)[at]
                put(worker.carries, number, (get(worker.carries, number) & carried) + error)
    worker.excited |= bitmask(wrong != 0)


@helper
def _add_products(layer: Layer, worker: Worker, count: int, sums: int, out: int, faulty: bool) -> None:
    """out = sums + the products of all the lanes, which with `faulty` pass through their registers."""
    if worker.field_bits == 8 and worker.lanes > 1 and not (faulty or worker.unsigned_weight):
        _add_dot_products(layer, worker, count, sums, out)
        return
    zero = same(layer.input_zero)
    spare = WORD - worker.field_bits
    input_mask = same(255 if worker.unsigned_input else -1)
    weight_mask = same(255 if worker.unsigned_weight else -1)
    for lane in range(worker.lanes):
        word, start = field_of(worker, lane)
        inputs = queue_of(worker, INPUT, word)
        weights = queue_of(worker, WEIGHT, word)
        keep, toggle = masks_of(worker, PRODUCT, lane) if faulty else (same(-1), same(0))
        before = out if lane else sums
        for n in range(count):
            # Up to the top of the word, and down again with its sign.
            a = get(inputs, n) << spare - start >> spare & input_mask
            w = get(weights, n) << spare - start >> spare & weight_mask
            put(out, n, get(before, n) + ((a - zero) * w & keep ^ toggle))


@inlined
def _add_dot_products(layer: Layer, worker: Worker, count: int, sums: int, out: int) -> None:
    """Four lanes at a time. `dot` takes unsigned inputs, and inverting a signed byte's top bit adds 128."""
    bias = 0 if worker.unsigned_input else 128
    flips = same(bias * EACH_BYTE)
    zeros = same((layer.input_zero + bias) * EACH_BYTE)
    for word in range(worker.words):
        inputs = queue_of(worker, INPUT, word)
        weights = queue_of(worker, WEIGHT, word)
        before = out if word else sums
        for n in range(count):
            w = get(weights, n)
            put(out, n, dot(get(before, n), get(inputs, n) ^ flips, w) - dot(same(0), zeros, w))


@inlined
def _keep_total(worker: Worker, which: int, parts: int, count: int) -> None:
    """Add the parts to one of the burst's totals, and put it in the place of the last part."""
    total = get(worker.totals, which)
    for n in range(count):
        total += get(parts, n)
    put(worker.totals, which, total)
    put(parts, count - 1, total)


@helper
def _change_operand(worker: Worker, operand: int, count: int, number: int) -> None:
    """Take it from the PE before, put it through its register, and pass it on unless the gates do so."""
    buffer, delay = passed_on(worker, operand)
    takes = worker.flags & (TAKES_INPUT if operand == INPUT else TAKES_WEIGHT)
    gives = worker.flags & (GIVES_INPUT if operand == INPUT else GIVES_WEIGHT)
    if worker.flags & GATES and delay >= 0:
        gives = 0
    words = worker.words
    active = get(worker.active_mask, 0) != 0
    for word in range(words):
        queue = queue_of(worker, operand, word)
        keep, toggle = masks_of(worker, operand, word)
        for n in range(count):
            at = (number + n) * words + word
            value = (get(buffer, at) if takes else get(queue, n)) & keep ^ toggle
            put(queue, n, value)
            if gives:
                put(buffer, at, where(active, value, get(buffer, at)))


@inlined
def _saturated(total: Lanes, part: Lanes, spare: int) -> Lanes:
    most = 2**31 - 1 >> spare
    result = total + part
    # Even 32 bits have overflowed if the result's sign is that of neither operand.
    result = where((total ^ result) & (part ^ result) < 0, total >> 31 ^ most, result)
    return clamp(result, ~most, most)


@helper
def _add_up(layer: Layer, worker: Worker, count: int) -> None:
    """The results of PEs whose gates are good."""
    results = worker.results
    sums = worker.sums
    keeps_sum = worker.keeps_sum
    saturates = worker.saturates
    spare_in = worker.spare_in
    spare_out = worker.spare_out
    keep, toggle = masks_of(worker, SUM, 0)
    total = get(worker.totals, _FAULTY_TOTAL)
    _add_products(layer, worker, count, worker.zeros, results, True)
    for n in range(count):
        total = wrap(total, spare_in) if keeps_sum else get(sums, n)
        if saturates:
            total = _saturated(total, get(results, n), spare_out)
        else:
            total = wrap(total + get(results, n), spare_out)
        total = total & keep ^ toggle
        put(results, n, total)
    put(worker.totals, _FAULTY_TOTAL, total)


@helper
def _note_product_errors(layer: Layer, worker: Worker, count: int) -> None:
    """A netlist has no product to force, so the errors of faulty products are added to its result."""
    extras = worker.extras + _ring_place(worker) * VECTOR_BYTES
    _add_products(layer, worker, count, worker.zeros, extras, True)
    _add_products(layer, worker, count, worker.zeros, worker.results, False)
    for n in range(count):
        put(extras, n, get(extras, n) - get(worker.results, n))
    if worker.keeps_sum and not worker.sums_feed_back:
        _keep_total(worker, _FAULTY_TOTAL, extras, count)


@inlined
def _note_places(worker: Worker, count: int, place: int, number: int) -> None:
    places = ints(worker.places + 4 * _ring_place(worker))
    start = -1 if worker.keeps_sum else place
    stride = 0 if worker.along_k else 1
    for n in range(count):
        places[n] = start + n * stride
    if worker.keeps_sum:
        places[count - 1] = place
    if place >= 0:
        worker.last_result = worker.cycle + worker.queued + count - 1
    numbers = ints(worker.numbers + 4 * _ring_place(worker))
    for n in range(count if worker.flags & _GIVES else 0):
        numbers[n] = number + n


@Routine
def operate(layer: Layer, worker: Worker, count: int, place: int, number: int) -> None:
    """Take a run of operations whose good operands a feed has put at the end of the queue.

    place: where in the plane of errors the first one's result belongs, or -1 if the PE keeps its sum yet.
    number: the first one's, in the buffers between PEs.
    """
    flags = worker.flags
    sums = worker.sums + worker.queued * VECTOR_BYTES
    expected = worker.expected + _ring_place(worker) * VECTOR_BYTES
    _note_places(worker, count, place, number)
    for n in range(count if flags & TAKES_SUM else 0):
        put(sums, n, get(sums, n) + get(worker.carries, number + n))
    _add_products(layer, worker, count, sums, expected, False)
    if worker.keeps_sum:
        _keep_total(worker, _GOOD_TOTAL, expected, count)
    # The good rows between two faulty PEs wrap the sum too. That counts as the lower one's error.
    for n in range(count if flags & TAKES_SUM else 0):
        put(sums, n, wrap(get(sums, n), worker.spare_in))
    if flags & (REGISTERS | TAKES_INPUT | GIVES_INPUT):
        _change_operand(worker, INPUT, count, number)
    if flags & (REGISTERS | TAKES_WEIGHT | GIVES_WEIGHT):
        _change_operand(worker, WEIGHT, count, number)
    if flags & GATES:
        if flags & GATES_AND_SUMS:
            _note_product_errors(layer, worker, count)
        _advance(layer, worker, count)
    else:
        _add_up(layer, worker, count)
        collect(worker, 0, count)
