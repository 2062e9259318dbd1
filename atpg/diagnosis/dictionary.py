"""The fault dictionary: what each fault would show a tester, and when two such responses differ.

Entries are simulated a slice at a time and never stored, since millions of faults would not fit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from atpg.checking import NO_LABEL
from atpg.pattern_set import PatternSet
from faultsim.arrays import Array
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator
from faultsim.observation import class_scores, labels_and_leads

_VALUES_AT_ONCE = 2**21
_FIRST_SLICE = 64
_LEAST_FLOAT_NOISE = 1e-4
# A fault can make huge values, and their rounding grows with them.
_RELATIVE_NOISE = {"float32": 1e-4, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 3e-2}
_FAR = 1e30


class Dictionary(ABC):
    """Entries are float32 [fault, pattern, value].

    noise: how far a device's value may be from the simulated one. It defaults to half of the set's guard,
        and counts steps for a quantised model.
    """

    on_scores: bool
    group_spread: float
    """Two faults that are `alike` have distances that differ by no more than this."""

    def __init__(self, simulator: BaseSimulator, patterns: PatternSet, noise: float | None = None) -> None:
        if noise is not None and not 0 <= noise < math.inf:
            raise InputError(f"the noise must be a finite number, 0 or more, not {noise}")
        self.simulator, model = simulator, simulator.model
        amount = getattr(patterns.observe, "guard", 0.0) / 2 if noise is None else noise
        step = model.score_step if self.on_scores else model.output_step
        self.noise = max(amount, _LEAST_FLOAT_NOISE) if step is None else (math.floor(amount) + 0.5) * step
        self._relative = _RELATIVE_NOISE.get(patterns.arithmetic, 0.0)

    def entries(self, inputs: Array, faults: FaultList) -> Array:
        return self.simulator.responses(inputs, faults, scores=self.on_scores)

    def slices(self, inputs: Array, faults: FaultList, positions: Array) -> Iterator[tuple[Array, Array]]:
        """The faults at `positions` with their entries, in slices that grow, so that stopping early is cheap."""
        most = max(_VALUES_AT_ONCE // (len(inputs) * self.simulator.model.score_count), 1)
        start = 0
        while start < len(positions):
            part = positions[start : start + min(max(4 * start, _FIRST_SLICE), most)]
            yield part, self.entries(inputs, faults[part])
            start += len(part)

    @abstractmethod
    def fit(self, entries: Array, responses: Array, good: Array) -> tuple[Array, Array]:
        """bool [fault, pattern]: the entry could give the response. And float [fault]: the distance from them.

        good: the good network's outputs [pattern, output].
        """

    @abstractmethod
    def alike(self, entries: Array, entry: Array, good: Array) -> Array:
        """bool [fault]: no pattern tells it from the fault of this one entry."""

    @abstractmethod
    def apart(self, entries: Array, entry: Array, good: Array) -> Array:
        """bool [fault, pattern]: no device could give a response that fits both it and this one entry."""


class OutputDictionary(Dictionary):
    """For a tester that reads every output. Distances are root mean squares, in units of the noise."""

    on_scores, group_spread = False, 1.0

    def fit(self, entries: Array, responses: Array, good: Array) -> tuple[Array, Array]:
        residuals = self._residuals(entries, responses, good)
        return residuals.max(axis=2) <= 1, np.sqrt(np.square(residuals).mean(axis=(1, 2)))

    def alike(self, entries: Array, entry: Array, good: Array) -> Array:
        return self._residuals(entries, entry, good).max(axis=(1, 2)) <= 1

    def apart(self, entries: Array, entry: Array, good: Array) -> Array:
        return self._residuals(entries, entry, good).max(axis=2) > 2

    def _residuals(self, entries: Array, responses: Array, good: Array) -> Array:
        """Runtimes spread NaN and infinity differently, so all responses that hold either are equal."""
        broken, seen_broken = (~np.isfinite(x).all(axis=-1, keepdims=True) for x in (entries, responses))
        entries = np.where(broken, 0.0, entries).astype(np.float64)
        responses = np.where(seen_broken, 0.0, responses).astype(np.float64)
        room = self.noise + self._relative * np.nan_to_num(np.abs(responses - good)).max(
            axis=-1, keepdims=True
        )
        return np.where(broken == seen_broken, np.minimum(np.abs(entries - responses) / room, _FAR), _FAR)


class LabelDictionary(Dictionary):
    """For a tester that reads the label. A distance is the number of labels that differ."""

    on_scores, group_spread = True, 0.0

    def fit(self, entries: Array, responses: Array, good: Array) -> tuple[Array, Array]:
        patterns = np.arange(len(responses))
        likely = _possible_labels(entries, 0.0)[:, patterns, responses]
        return _possible_labels(entries, self.noise)[:, patterns, responses], (~likely).sum(axis=1)

    def alike(self, entries: Array, entry: Array, good: Array) -> Array:
        return (_possible_labels(entries, 0.0) == _possible_labels(entry, 0.0)).all(axis=(1, 2))

    def apart(self, entries: Array, entry: Array, good: Array) -> Array:
        return ~(_possible_labels(entries, self.noise) & _possible_labels(entry, self.noise)).any(axis=2)


def _possible_labels(scores: Array, noise: float) -> Array:
    """bool [..., class + 1]: the labels that a device could report. The last place is NO_LABEL's."""
    classes, (top, leads) = class_scores(scores), labels_and_leads(scores)
    finite = np.isfinite(classes).all(axis=-1)
    possible = np.zeros((*classes.shape[:-1], classes.shape[-1] + 1), bool)
    with np.errstate(invalid="ignore"):
        possible[..., :-1] = (classes >= classes.max(axis=-1, keepdims=True) - noise) & finite[..., None]
    possible[..., NO_LABEL] = ~finite | (leads <= noise)
    # Firmware that does not look for NaN reports the first one, or the class that its search starts with.
    possible[..., 0] |= np.isnan(classes).any(axis=-1)
    np.put_along_axis(possible, top[..., None], True, axis=-1)
    return possible
