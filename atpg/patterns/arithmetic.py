"""Patterns for a device whose arithmetic is coarser than ours: its guard, and which patterns are safe."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from atpg.patterns.checking import Checker
from atpg.patterns.conditions import COARSE, INTEGER, Conditions
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.observation import Exact, Label, Observation
from faultsim.errors import InputError
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo

Admit = Callable[[Array], Array]
"""Takes patterns, and gives bool [pattern]: those that are safe to deliver."""

_PROBES = 96  # of each kind: data, blends of data, noise
_RANGE_INPUTS = 4096  # a sample's ranges are narrower than the whole data's, which errs on the safe side
_ELEMENTS_AT_ONCE = 2**24
# A good device may be half of an output guard off. Ours must stay within a third, since a real device sums
# in another order and so rounds differently again.
_OUTPUT_ROOM = 3.0


def for_device(
    simulator: BaseSimulator, stated: Conditions, data: Array | None, seed: int = 0
) -> tuple[Conditions, Admit]:
    """The conditions with a guard that is wide enough for the device, and a filter for its patterns.

    The guard covers the largest deviation measured in the device's arithmetic. A stated guard is a floor
    when an arithmetic is named, and is kept as it is when none is. To stay in range, a float model's guard
    covers 2 steps of an 8-bit output.
    """
    model, conditions = simulator.model, stated.for_model(simulator.model)
    observe, device = observation.resolve(stated.observe, model), str(conditions.arithmetic)
    ranges = ActivationRanges(simulator, data, seed=seed) if stated.in_range else None
    if not isinstance(observe, Exact):
        needed = 0.0
        if device in COARSE and (stated.arithmetic or getattr(stated.observe, "guard", None) is None):
            probes = _probes(model, stated.space or InputSpace.for_model(model, data=data), data, seed)
            needed = _measured_guard(simulator, observe, device, probes)
        if ranges and device != INTEGER:
            needed = max(needed, observation.STEP_GUARD * ranges.step(scores=isinstance(observe, Label)))
        conditions = replace(
            conditions, observe=replace(observe, guard=max(observe.guard or 0.0, _round_up(needed)))
        )
    return conditions, admission(simulator, conditions, data, seed)


def admission(simulator: BaseSimulator, conditions: Conditions, data: Array | None, seed: int = 0) -> Admit:
    """A filter for patterns that the good network passes on the device, with room to spare."""
    observe, arithmetic = observation.resolve(conditions.observe, simulator.model), str(conditions.arithmetic)
    ranges = ActivationRanges(simulator, data, seed=seed) if conditions.in_range else None

    def admit(patterns: Array) -> Array:
        safe = ranges.inside(patterns) if ranges else np.ones(len(patterns), bool)
        # An integer softmax can round a lead in the scores down to a tie in the outputs.
        may_tie = arithmetic == "integer" and isinstance(observe, Label)
        if safe.any() and (arithmetic in COARSE or may_tie):
            safe[safe] = _passes(simulator, observe, arithmetic, patterns[safe])
        return safe

    return admit


class ActivationRanges:
    """The lowest and the highest value that each layer of the good network takes on some data."""

    def __init__(self, simulator: BaseSimulator, data: Array | None, *, seed: int = 0) -> None:
        if data is None or not len(data):
            raise InputError("staying in range needs the data that the device was calibrated on: give --data")
        self._simulator, self._tensors = simulator, _calibrated_tensors(simulator.model)
        self._sample = _sample(data, _RANGE_INPUTS, np.random.default_rng(seed))
        lows, highs = self._extremes(self._sample)
        self._low, self._high = lows.min(axis=0), highs.max(axis=0)

    def inside(self, patterns: Array) -> Array:
        """bool [pattern]: no layer leaves its range."""
        lows, highs = self._extremes(patterns)
        rounding = 1e-5 * (self._high - self._low)
        return ((lows >= self._low - rounding) & (highs <= self._high + rounding)).all(axis=1)

    def step(self, *, scores: bool) -> float:
        """One step of the scores, or of the outputs, in 8 bits. A quantiser's range always holds 0."""
        values = (self._simulator.scores if scores else self._simulator.good_responses)(self._sample)
        return float(values.max(initial=0) - values.min(initial=0)) / 255

    def _extremes(self, patterns: Array) -> tuple[Array, Array]:
        """Two arrays [pattern, tensor]."""
        sites = self._simulator.model.sites
        elements = sum(sites[name].size for name in self._tensors if name in sites)
        step = max(_ELEMENTS_AT_ONCE // max(elements, 1), 1)
        lows, highs = np.empty((2, len(patterns), len(self._tensors)), np.float32)
        for start in range(0, len(patterns), step):
            rows = slice(start, start + step)
            values = self._simulator.activations(patterns[rows], self._tensors)
            for column, name in enumerate(self._tensors):
                flat = values[name].reshape(len(values[name]), -1)
                lows[rows, column], highs[rows, column] = flat.min(axis=1), flat.max(axis=1)
        return lows, highs


def _calibrated_tensors(model: ModelInfo) -> list[str]:
    """The layers that can saturate. A quantiser fuses a ReLU with its input, and fixes a softmax's range."""
    sites = [site for site in model.sites.values() if site.kind == "activation"]
    read = {name for site in sites if site.role not in ("relu", "relu6") for name in site.sources}
    fused = {site.pre_activation for site in sites if site.role in ("relu", "relu6")} - read
    names = [site.name for site in sites if site.name not in fused and "softmax" not in site.role]
    return list(dict.fromkeys([*names, model.scores]))


def _passes(simulator: BaseSimulator, observe: Observation, arithmetic: str, patterns: Array) -> Array:
    checker = Checker.of(simulator, PatternSet.from_inputs(simulator, patterns, observe=observe))
    if arithmetic not in COARSE:
        return ~checker.failing(simulator.good_responses(patterns))
    outputs, guard = simulator.rounded_responses(patterns, arithmetic), getattr(observe, "guard", 0.0)
    if checker.by_label:
        _, leads = observation.labels_and_leads(
            simulator.rounded_responses(patterns, arithmetic, scores=True)
        )
        return ~checker.failing(outputs) & (leads >= guard / 2)
    return (
        checker.differences(outputs).max(axis=1) <= getattr(observe, "tolerance", 0.0) + guard / _OUTPUT_ROOM
    )


def _measured_guard(simulator: BaseSimulator, observe: Observation, arithmetic: str, probes: Array) -> float:
    """The most that rounding moved the top class's lead over another, or room for its effect on outputs."""
    by_label = isinstance(observe, Label)
    exact = simulator.scores(probes) if by_label else simulator.good_responses(probes)
    with np.errstate(invalid="ignore"):
        moved = simulator.rounded_responses(probes, arithmetic, scores=by_label) - exact
    finite = np.isfinite(moved).all(axis=1)
    if not finite.any():
        raise InputError(f"the good network overflows in {arithmetic} on every input that was tried")
    if not by_label:
        return _OUTPUT_ROOM * float(np.abs(moved[finite]).max())
    moved, top = observation.class_scores(moved[finite]), observation.labels_and_leads(exact[finite])[0]
    return float(np.abs(moved - np.take_along_axis(moved, top[:, None], axis=1)).max())


def _probes(model: ModelInfo, space: InputSpace, data: Array | None, seed: int) -> Array:
    """Inputs like those that generators start from."""
    rng = np.random.default_rng(seed)
    noise = space.random(_PROBES, model.input_shape, rng)
    if data is None or not len(data):
        return noise
    real = _sample(data, _PROBES, rng).astype(np.float32)
    return space.snap(np.concatenate([real, (real + rng.permutation(real)) / 2, noise]))


def _sample(data: Array, count: int, rng: np.random.Generator) -> Array:
    return data if len(data) <= count else data[np.sort(rng.choice(len(data), count, replace=False))]


def _round_up(amount: float) -> float:
    """To two significant digits, so that a report's guard can be typed in again."""
    if amount <= 0:
        return 0.0
    digits = 1 - math.floor(math.log10(amount))
    return round(math.ceil(amount * 10**digits) / 10**digits, digits)
