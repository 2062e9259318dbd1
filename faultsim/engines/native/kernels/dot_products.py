"""Integer convolutions and dense layers.

A difference of two bytes needs nine bits. So where few input channels have changed, their differences are
multiplied as floats, without loss. Where many have, whole values go through the processor's integer dot
products, several channels to a lane, and the step then holds whole sums.
"""

from faultsim.engines.native.kernels.changes import begin, load_good, output_rows, widen_range
from faultsim.engines.native.kernels.convolution import keep_channels
from faultsim.engines.native.kernels.records import Step, Worker, step_at, sweep_at
from faultsim.engines.native.kernels.tiles import DOT_TERMS
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import as_f32, as_i32, bitmask, load, splat, store, to_i32
from faultsim.engines.simd.machine import ints, invoke

_TERMS = max(DOT_TERMS, 1)


@Routine
def convolve_integers(step: Step, worker: Worker, params: int) -> None:
    """`constants` is the weights for dot products, if they fit. `low` is the input type's least value."""
    a = step_at(step.a)
    worthwhile = step.constants != 0 and params == step.params and a.count * _TERMS > a.channels
    if worthwhile and _by_dots(step, a, worker):
        step.whole = 1
        step.base = worker.zeros
        return
    step.whole = 0
    step.base = step.good
    _shift(a, -step.zero * step.plain)
    invoke(worker.convolve, step, worker, params)
    _shift(a, step.zero * step.plain)


@inlined
def _shift(a: Step, amount: float) -> None:
    data = a.data
    for index in range(a.channels * a.plane if amount else 0):
        store(data, index, load(data, index) + amount)


@inlined
def _by_dots(step: Step, a: Step, worker: Worker) -> bool:
    top, bottom = output_rows(step)
    begin(step, top, bottom)
    if top >= bottom:
        return True
    reach = (step.kernel_y - 1) * step.dilation_y + 1
    first = min(max(top * step.stride_y - step.pad_y, 0), a.rows)
    stop = max(min((bottom - 1) * step.stride_y - step.pad_y + reach, a.rows), first)
    widen_range(a, worker, 0, a.channels, first, stop)
    bundles = (a.channels + _TERMS - 1) // _TERMS
    sweep = sweep_at(worker.sweep)
    if not _pack(a, worker.packed, bundles, first * a.width, stop * a.width, step.low):
        return False
    for bundle in range(bundles):
        ints(worker.list_a)[bundle] = bundle
    sweep.source = worker.packed
    sweep.channels = worker.list_a
    sweep.count = bundles
    sweep.top = 0
    sweep.bottom = a.rows
    sweep.weights = step.constants
    sweep.group_inputs = bundles
    sweep.multiply = worker.multiply_dots
    sweep.addends = worker.list_b
    invoke(worker.sweep_rows, step, sweep)
    keep_channels(step, 0, step.channels)
    return True


@inlined
def _pack(a: Step, target: int, bundles: int, start: int, stop: int, low: float) -> bool:
    """Put the values of neighbouring channels, counted from `low`, into one lane. Gives whether all fit."""
    base = a.base
    data = a.data
    plane = a.plane
    last = a.channels - 1
    seen = as_i32(splat(0))
    for bundle in range(bundles):
        for index in range(start, stop):
            packed = as_i32(splat(0))
            for term in range(_TERMS):
                source = min(bundle * _TERMS + term, last) * plane + index  # a repeat has weights of zero
                byte = to_i32(load_good(base, source) + load(data, source) - low)
                packed = packed | byte << term * (32 // _TERMS)
                seen = seen | byte
            store(target, bundle * plane + index, as_f32(packed))
    # A value outside 0 to 255 has left a bit above the low byte.
    return bitmask(seen >> 8 != 0) == 0
