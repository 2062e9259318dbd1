"""What a fault does to one inference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from atpg.grading.danger import Danger, has_label, overtaken
from faultsim.base.arrays import Array, Progress
from faultsim.detection import observation
from faultsim.detection.observation import Label, Output, class_scores
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator

OUTCOMES = MASKED, CHANGED_OUTPUT, CHANGED_LABEL = ("masked", "changed_output", "changed_label")
"""An inference has exactly one of these. The others are counted beside them."""
NOT_FINITE = "not_finite"
DANGEROUS = "dangerous"
LOST = "lost"
"""The good network gives the user's label, and the faulty one does not."""
GAINED = "gained"
ACCURACY = "accuracy"

_CELLS_AT_ONCE = 2**28
_OUTPUT_VALUES_AT_ONCE = 2**24  # comparing them takes several copies
_INPUT_VALUES_AT_ONCE = 2**26
_INPUT_COUNTS = (1, 4, 16, 64, 256)  # of one call: whole blocks of the simulator, or even parts of one
_FAULTS_AT_ONCE = 64
_LEAST_PAIRS_AT_ONCE = 16  # however much work they are, as each call runs the good network again
_LARGE_ELEMENTS = 2**21  # of the activations of one input
_WORK_AT_ONCE = 2**31  # activations, over the pairs between two reports of progress


class _Good(NamedTuple):
    """The good network on some inputs. If its outputs rank the classes, `scores` is the very same array."""

    outputs: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class Network:
    """A network on the user's inputs. Faulty outputs are compared with its own good ones.

    tolerance: an output that is off by no more is unchanged. danger: the user's judge, if there is one.
    labels: int [input], the right classes.
    answers: int [input], the good network's, or -1 for an output that is not finite.

    Outputs can be large, so those of only a few inputs are held at a time.
    """

    simulator: BaseSimulator
    inputs: Array = field(repr=False)
    tolerance: float
    danger: Danger | None = None
    labels: Array | None = field(default=None, repr=False)
    answers: Array | None = field(default=None, repr=False)

    @property
    def outcomes(self) -> list[str]:
        """All that is counted, but for `LOST` and `GAINED`."""
        return [*OUTCOMES, NOT_FINITE, *([DANGEROUS] if self.danger else [])]

    @property
    def has_label(self) -> bool:
        return has_label(self.simulator.model)

    @property
    def gravest(self) -> str:
        """The outcome that layers and bits are ranked by."""
        if self.danger:
            return DANGEROUS
        return CHANGED_LABEL if self.has_label else CHANGED_OUTPUT

    @cached_property
    def right(self) -> Array:
        """bool [input]: whether the good network gives the user's label."""
        assert self.answers is not None and self.labels is not None
        return np.asarray(self.answers == self.labels)

    def with_answers(self, progress: Progress) -> "Network":
        answers = []
        for numbers in _parts(np.arange(len(self.inputs)), self._inputs_at_once):
            progress(int(numbers[0]), len(self.inputs))
            answers.append(_answers(*self._good(numbers)))
        return replace(self, answers=np.concatenate(answers))

    def count(self, faults: FaultList, paired_with: Array | None, progress: Progress) -> pd.DataFrame:
        """For each fault, on how many inputs it has each outcome.

        paired_with: int [fault], the one input that it meets. With None it meets them all.
        """
        names = self.outcomes if self.labels is None else [*self.outcomes, LOST, GAINED]
        counts = {name: np.zeros(len(faults), np.int64) for name in names}
        progress(0, len(faults))
        if paired_with is not None:
            parts = self._in_pairs(faults, paired_with, progress)
        elif self.danger or self.labels is not None or self.is_large:
            parts = self._by_responses(faults, progress)
        else:
            parts = self._by_detection(faults, progress)
        for positions, found in parts:
            for name, column in found.items():
                counts[name][positions] += column
        inferences = len(self.inputs) if paired_with is None else 1
        counts[MASKED] = inferences - counts[CHANGED_OUTPUT] - counts[CHANGED_LABEL]
        return pd.DataFrame(counts)

    def _by_detection(
        self, faults: FaultList, progress: Progress
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        """The quickest way, as the simulator can stop a fault that is too small to matter."""
        observations: list[Output | Label] = [Output(self.tolerance, 0.0)]
        if self.has_label:
            observations.append(Label(0.0))
        total = len(observations) * len(faults)
        finished = 0
        for positions in _parts(np.arange(len(faults)), _CELLS_AT_ONCE // len(self.inputs)):
            matrices = []
            for observe in observations:
                report = part_of(progress, finished, len(positions), total)
                matrices.append(
                    self.simulator.detect(self.inputs, faults[positions], observe=observe, progress=report)
                )
                finished += len(positions)
            output = matrices[0]
            label = matrices[1].bits if self.has_label else np.zeros_like(output.bits)
            cells = {CHANGED_OUTPUT: output.bits & ~label, CHANGED_LABEL: label, NOT_FINITE: output.nonfinite}
            yield positions, {name: np.bitwise_count(bits).sum(1, np.int64) for name, bits in cells.items()}

    def _by_responses(
        self, faults: FaultList, progress: Progress
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        pairs_at_once = self._pairs_at_once
        finished = 0
        # Each call runs the good network again, so it has several faults for each of its inputs.
        inputs_at_once = max(
            size for size in _INPUT_COUNTS if size == 1 or size * _FAULTS_AT_ONCE <= pairs_at_once
        )
        for numbers in _parts(np.arange(len(self.inputs)), inputs_at_once):
            good = self._good(numbers)
            for positions in _parts(np.arange(len(faults)), pairs_at_once // len(numbers)):
                respond = partial(self.simulator.responses, self.inputs[numbers], faults[positions])
                cells = self._cells(respond, good, numbers)
                yield positions, {name: found.sum(axis=1) for name, found in cells.items()}
                finished += len(positions) * len(numbers)
                progress(finished, len(faults) * len(self.inputs))

    def _in_pairs(
        self, faults: FaultList, paired_with: Array, progress: Progress
    ) -> Iterator[tuple[Array, dict[str, Array]]]:
        """The faults of one input go together, as they share its good pass.

        Those of early layers take longest, so each call has some of all, and progress keeps an even pace.
        """
        mixed = np.random.default_rng(0).permutation(len(faults))
        finished = 0
        for part in _parts(np.lexsort((mixed, paired_with)), self._inputs_at_once):
            positions = np.sort(part)
            numbers = paired_with[positions]
            respond = partial(self.simulator.responses, self.inputs[numbers], faults[positions], paired=True)
            yield positions, self._cells(respond, self._good(numbers), numbers)
            finished += len(positions)
            progress(finished, len(faults))

    def _cells(self, respond: "partial[Array]", expected: _Good, numbers: Array) -> dict[str, Array]:
        """bool [..., input] for each outcome, from responses [..., input, output] to these inputs."""
        model = self.simulator.model
        good = expected.outputs
        faulty = respond()
        usable = np.isfinite(good).all(axis=-1)
        not_finite = ~np.asarray(np.isfinite(faulty).all(axis=-1))
        with np.errstate(invalid="ignore", over="ignore"):
            moved = np.abs(faulty - good) > observation.threshold(Output(self.tolerance, 0.0), model)
        changed = moved.any(axis=-1) | not_finite
        relabelled = np.zeros_like(changed)
        cells = {}
        if self.has_label:
            scores = faulty if expected.scores is good else respond(scores=True)
            relabelled = overtaken(expected.scores, scores) | not_finite
            if self.labels is not None:
                right = _answers(faulty, scores) == self.labels[numbers]
                cells[LOST] = self.right[numbers] & ~right
                cells[GAINED] = right & ~self.right[numbers]
        cells[CHANGED_OUTPUT] = changed & ~relabelled & usable
        cells[CHANGED_LABEL] = relabelled & usable
        cells[NOT_FINITE] = not_finite & usable
        if self.danger:
            cells[DANGEROUS] = self.danger.verdicts(model, good, faulty, numbers)
        return cells

    @property
    def _pairs_at_once(self) -> int:
        model = self.simulator.model
        by_memory = _OUTPUT_VALUES_AT_ONCE // max(math.prod(model.output_shape), model.score_count)
        by_work = max(_WORK_AT_ONCE // self._elements, _LEAST_PAIRS_AT_ONCE)
        return max(min(by_memory, by_work), 1)

    @property
    def _inputs_at_once(self) -> int:
        """The same, where each pair has a copy of its input."""
        return max(min(self._pairs_at_once, _INPUT_VALUES_AT_ONCE // self.inputs[0].size), 1)

    @cached_property
    def _elements(self) -> int:
        return sum(site.size for site in self.simulator.model.sites.values() if site.kind == "activation")

    @property
    def is_large(self) -> bool:
        """The simulator stops few faults early in such a network, so one run beats two detections."""
        return self.simulator.model.takes_tokens or self._elements > _LARGE_ELEMENTS

    def _good(self, numbers: Array) -> _Good:
        """Scores rank the classes, and so does their softmax in floats. Then they take no second run."""
        model = self.simulator.model
        distinct, places = np.unique(numbers, return_inverse=True)
        outputs = self.simulator.good_responses(self.inputs[distinct])[places]
        in_floats = model.output_step is None and outputs.shape[1] == model.score_count > 1
        if in_floats or not self.has_label:
            return _Good(outputs, outputs)
        scores = self.simulator.scores(self.inputs[distinct])[places]
        return _Good(outputs, outputs if np.array_equal(outputs, scores) else scores)


def part_of(progress: Progress, before: int, size: int, total: int) -> Progress:
    """The progress of a part, which takes `size` of the `total` after `before`."""
    return lambda done, of: progress(before + size * done // max(of, 1), total)


def _answers(outputs: Array, scores: Array) -> Array:
    """An output that is not finite is no class, whichever an argmax would make of it."""
    return np.where(np.isfinite(outputs).all(axis=-1), class_scores(scores).argmax(axis=-1), -1)


def _parts(positions: Array, most: int) -> list[Array]:
    step = max(most, 1)
    return [positions[start : start + step] for start in range(0, len(positions), step)]
