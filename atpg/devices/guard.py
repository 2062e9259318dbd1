"""Patterns for devices that compute differently from us: their guard, and which patterns they pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from atpg.devices import deviation
from atpg.devices.ranges import ActivationRanges, sample_of
from atpg.devices.runners import Runner
from atpg.patterns.checking import Checker
from atpg.patterns.conditions import COARSE, INTEGER, Conditions
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.observation import Exact, Label, Observation, Output
from faultsim.interface import BaseSimulator

Admit = Callable[[Array], Array]
"""Takes patterns, and gives bool [pattern]: those that are safe to deliver."""
Relabel = Callable[[Array], Array]
"""Takes patterns, and gives int [pattern]: our own label, unless a runtime gives another or `NO_LABEL`."""

_PROBES = 96  # of each kind: data, blends of data, noise
_FEW_PROBES = 8
# A device may round more often than we do. Keras rounds a product before it adds the bias, and so moves a
# lead up to 1.5 times as far.
_LEAD_ROOM = 2
# By the type that a model is stored in. A search reaches larger values than probes, which round by more.
_LEAST_GUARDS = {"float32": observation.FLOAT_GUARDS["float32"], "float16": 0.02, "bfloat16": 0.1}
_FEW_PASS = 0.25


def with_guard(
    simulator: BaseSimulator,
    stated: Conditions,
    data: Array | None,
    seed: int = 0,
    runners: Sequence[Runner] = (),
) -> Conditions:
    """The conditions, with a guard that covers the largest deviation measured on the device.

    A stated guard is a floor for an arithmetic that is named, and is kept as it is when none is. To stay in
    range, a float model's guard covers 2 steps of an 8-bit output.
    """
    model = simulator.model
    conditions = stated.for_model(simulator.model)
    observe = observation.resolve(stated.observe, model)
    arithmetic = str(conditions.arithmetic)
    if isinstance(observe, Exact):
        return conditions
    if getattr(stated.observe, "guard", None) is None and arithmetic != INTEGER and model.output_step is None:
        # The default for a coarse type is for want of a measurement.
        stored = model.float_type if arithmetic in COARSE else "float32"
        observe = replace(observe, guard=_LEAST_GUARDS[stored])
    needed = [0.0]
    by_label = isinstance(observe, Label)
    coarse = arithmetic in COARSE and (stated.arithmetic or getattr(stated.observe, "guard", None) is None)
    if coarse or runners:
        probes = _probes(simulator, stated.space or InputSpace.for_model(model, data=data), data, seed)
        needed += [_runtime_guard(simulator, observe, runner, probes) for runner in runners]
    if coarse:
        ours = simulator.scores(probes) if by_label else simulator.good_responses(probes)
        theirs = simulator.rounded_responses(probes, arithmetic, scores=by_label)
        measure, room = (deviation.lead_guard, _LEAD_ROOM) if by_label else (deviation.output_guard, 1)
        needed.append(room * measure(ours, theirs, arithmetic))
    if stated.in_range and arithmetic != INTEGER:
        step = ActivationRanges(simulator, data, seed=seed).step(scores=by_label)
        needed.append(observation.STEP_GUARD * step)
    return replace(
        conditions, observe=replace(observe, guard=max(observe.guard or 0.0, _round_up(max(needed))))
    )


def admission(
    simulator: BaseSimulator,
    conditions: Conditions,
    data: Array | None,
    seed: int = 0,
    runners: Sequence[Runner] = (),
) -> Admit:
    """A filter for patterns that the good network passes in the device's arithmetic, and on the runtimes."""
    observe = observation.resolve(conditions.observe, simulator.model)
    arithmetic = str(conditions.arithmetic)
    ranges = ActivationRanges(simulator, data, seed=seed) if conditions.in_range else None
    # An integer softmax can round a lead in the scores down to a tie in the outputs.
    may_tie = arithmetic == INTEGER and isinstance(observe, Label)

    def admit(patterns: Array) -> Array:
        safe = ranges.inside(patterns) if ranges else np.ones(len(patterns), bool)
        if not safe.any() or not (runners or may_tie or arithmetic in COARSE):
            return safe
        checker = _checker(simulator, observe, patterns[safe])
        passes = _passes(simulator, checker, arithmetic)
        for runner in runners:
            passes &= ~runner.failing(checker)
        safe[safe] = passes
        return safe

    return admit


def relabelling(simulator: BaseSimulator, observe: Observation, runners: Sequence[Runner]) -> Relabel | None:
    """None where no runtime gives a label."""
    if not runners or not isinstance(observe, Label):
        return None

    def relabel(patterns: Array) -> Array:
        checker = _checker(simulator, observe, patterns)
        ours = checker.patterns.expected
        labels = ours
        for runner in runners:
            for one in (runner, *runner.variants):
                theirs = checker.labels(one.responses(checker))
                labels = np.where(theirs == ours, labels, theirs)
        return labels

    return relabel


def variants_reject_most(
    simulator: BaseSimulator,
    conditions: Conditions,
    data: Array | None,
    seed: int,
    runner: Runner,
    *,
    few: bool,
) -> bool:
    """Whether its variants fail most of the inputs that the runner itself passes.

    few: try only some of each kind. A variant can be thirty times as slow as the runtime.
    """
    space = conditions.space or InputSpace.for_model(simulator.model, data=data)
    observe = observation.resolve(conditions.observe, simulator.model)
    probes = _probes(simulator, space, data, seed)
    checker = _checker(simulator, observe, probes[:: len(probes) // _FEW_PROBES] if few else probes)
    passing = ~runner.failing(checker)
    passing_alone = ~replace(runner, variants=()).failing(checker)
    return bool(passing.sum() < _FEW_PASS * passing_alone.sum())


def _passes(simulator: BaseSimulator, checker: Checker, arithmetic: str) -> Array:
    """In a coarse arithmetic, with room to spare."""
    patterns = checker.patterns.inputs
    observe = checker.patterns.observe
    if arithmetic not in COARSE:
        return ~checker.failing(simulator.good_responses(patterns))
    outputs = simulator.rounded_responses(patterns, arithmetic)
    guard = getattr(observe, "guard", 0.0)
    if checker.by_label:
        scores = simulator.rounded_responses(patterns, arithmetic, scores=True)
        return ~checker.failing(outputs) & (observation.labels_and_leads(scores)[1] >= guard / 2)
    allowed = getattr(observe, "tolerance", 0.0) + guard / deviation.OUTPUT_ROOM
    return checker.differences(outputs).max(axis=1) <= allowed


def _runtime_guard(simulator: BaseSimulator, observe: Label | Output, runner: Runner, probes: Array) -> float:
    """In the guard's units, which are whole steps for a quantised model."""
    model = simulator.model
    checker = _checker(simulator, observe, probes)
    ours = simulator.good_responses(probes)
    theirs = runner.responses(checker)
    if checker.by_label:
        step = model.score_step
        theirs = checker.labels(theirs) if model.puts_out_label else theirs
        needed = deviation.lead_guard_from_responses(
            model, simulator.scores(probes), ours, theirs, runner.name
        )
    else:
        step = model.output_step
        needed = deviation.output_guard(ours, theirs, runner.name)
        # Saturation can move an output by any amount. The guard lets some pass, and the rest are left out.
        for variant in runner.variants:
            moves = np.abs(variant.responses(checker) - ours).max(axis=1)
            needed = max(
                needed, deviation.OUTPUT_ROOM * float(np.quantile(np.nan_to_num(moves, posinf=0), _FEW_PASS))
            )
    return needed if step is None else round(needed / step)


def _checker(simulator: BaseSimulator, observe: Observation, inputs: Array) -> Checker:
    return Checker.of(simulator, PatternSet.from_inputs(simulator, inputs, observe=observe))


def _probes(simulator: BaseSimulator, space: InputSpace, data: Array | None, seed: int) -> Array:
    """Inputs like those that generators start from."""
    rng = np.random.default_rng(seed)
    probes = space.random(_PROBES, simulator.model.input_shape, rng)
    if data is not None and len(data):
        real = sample_of(data, _PROBES, rng).astype(np.float32)
        blends = real[:0] if simulator.model.takes_tokens else (real + rng.permutation(real)) / 2
        probes = space.snap(np.concatenate([real, blends, probes]))
    return simulator.model.check_patterns(probes)


def _round_up(amount: float) -> float:
    """To two significant digits, so that a report's guard can be typed in again."""
    if amount <= 0:
        return 0.0
    digits = 1 - math.floor(math.log10(amount))
    return round(math.ceil(amount * 10**digits) / 10**digits, digits)
