"""One search for patterns: the simulator on flat patterns, with the work counted."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from atpg.generators.base.budget import Budget
from atpg.generators.base.problem import Problem
from faultsim.base.arrays import Array
from faultsim.detection.observation import Label, class_scores
from faultsim.faults.fault_list import FaultList
from faultsim.interface import Pullback
from faultsim.model import ModelInfo

_ELEMENTS_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Linear:
    """The network around some patterns. scores: [pattern, class], or the outputs of a regression."""

    scores: Array
    tensors: Mapping[str, Array]
    _search: "Search"
    _pullback: Pullback

    def gradient(self, score_weights: Array, others: Mapping[str, Array] | None = None) -> Array:
        """[pattern, element]: the gradient of a weighted sum of the scores and of other tensors."""
        model = self._search.model
        budget = self._search.budget
        budget.spend(budget.pass_cost(len(self.scores)))
        weights = dict(others or {})
        own = score_weights[:, -model.score_count :].astype(np.float32)
        weights[model.scores] = own.reshape(self.tensors[model.scores].shape) + weights.get(model.scores, 0)
        return np.array(self._pullback(weights)).reshape(len(own), -1)


@dataclass(eq=False)
class Search:
    """What a method works with. Patterns are float32 [pattern, element], in the model's units.

    allowance: the work that the search may do.
    count: how many patterns the user asked for, if any.
    max_patterns, min_coverage: the goals, for a method that can aim at them.
    spares: how many more it may propose, for the faults that it has found and `max_patterns` leave out.
    """

    problem: Problem
    budget: Budget
    rng: np.random.Generator
    allowance: float = math.inf
    count: int | None = None
    max_patterns: int | None = None
    min_coverage: float | None = None
    spares: int = 0
    model: ModelInfo = field(init=False)

    def __post_init__(self) -> None:
        self.model = self.problem.simulator.model
        self.space = self.problem.space
        self.size = math.prod(self.model.input_shape)
        self.low, self.high, self.step = self.space.ends((self.size,))
        self.span = self.high - self.low
        self.by_label = isinstance(self.problem.observe, Label)

    @cached_property
    def batch(self) -> int:
        """How many patterns may be differentiated at once, for memory's sake."""
        elements = sum(site.size for site in self.model.sites.values() if site.kind == "activation")
        return int(np.clip(_ELEMENTS_AT_ONCE // max(elements, 1), 4, 512))

    def batches(self, count: int) -> Iterator[slice]:
        return (slice(at, min(at + self.batch, count)) for at in range(0, count, self.batch))

    def affordable(self, passes: int, most: int) -> int:
        """The count that was asked for, else as many patterns as can be given these passes and simulated."""
        budget = self.budget
        each = passes * budget.pattern_cost + budget.simulation_cost(64, len(self.problem.faults)) / 64
        return self.count or int(np.clip(self.allowance / each, 16, max(most * budget.effort, 16)))

    def clip(self, patterns: Array) -> Array:
        return np.clip(patterns, self.low, self.high).astype(np.float32, copy=False)

    def noise(self, count: int) -> Array:
        return self.space.random(count, (self.size,), self.rng)

    def real(self, count: int) -> Array:
        """Up to `count` different inputs from the data or, with no data, noise."""
        data = self.problem.data
        if data is None:
            return self.noise(count)
        return self.space.snap(data[self.rng.permutation(len(data))[:count]]).reshape(-1, self.size)

    def real_batches(self, text: str, count: int) -> Iterator[Array]:
        """`real`, in batches. Where a count was asked for, spares follow to replace the fragile patterns."""
        inputs = self.real(4 * count + 16 if self.count else count)
        for group in (inputs[:count], inputs[count:]):
            for part in self.batches(len(group)):
                self.budget.step(text, min(part.start, count), count)
                yield group[part]

    def scores(self, patterns: Array) -> Array:
        """The simulator's own scores [pattern, class], at the nearest patterns that can be applied."""
        self.budget.spend(self.budget.pass_cost(len(patterns)))
        return self.classes(self.problem.simulator.scores(self.problem.deliverable(patterns)))

    def activations(self, patterns: Array, tensors: Sequence[str]) -> dict[str, Array]:
        self.budget.spend(self.budget.pass_cost(len(patterns)))
        return (
            self.problem.simulator.activations(self.problem.deliverable(patterns), tensors) if tensors else {}
        )

    def responses(self, patterns: Array, faults: FaultList, *, scores: bool) -> Array:
        """The simulator's own [fault, pattern, output], at the nearest patterns that can be applied."""
        if not len(faults):
            return np.zeros((0, len(patterns), self.model.score_count), np.float32)
        self.budget.spend(self.budget.simulation_cost(len(patterns), len(faults)))
        return self.problem.simulator.responses(self.problem.deliverable(patterns), faults, scores=scores)

    def outputs_are_probabilities(self, patterns: Array) -> bool:
        """Whether a softmax or a sigmoid lies between the scores and the outputs."""
        simulator = self.problem.simulator
        checked = self.problem.deliverable(patterns)
        same = np.array_equal(simulator.scores(checked), simulator.good_responses(checked), equal_nan=True)
        return self.model.classifier and not same

    @property
    def output_scale(self) -> float:
        """What a probability of 1 is in the outputs' units."""
        return 256.0 if self.model.output_step == 1 else 1.0

    def linearize(
        self,
        patterns: Array,
        tensors: Sequence[str] = (),
        *,
        faults: FaultList | None = None,
        leak: float = 0.0,
        by: Sequence[str] = (),
    ) -> Linear:
        self.budget.spend(self.budget.pass_cost(len(patterns)))
        shaped = np.ascontiguousarray(patterns, np.float32).reshape(len(patterns), *self.model.input_shape)
        names = list(dict.fromkeys([self.model.scores, *tensors]))
        values, pullback = self.problem.simulator.linearize(shaped, names, faults=faults, leak=leak, by=by)
        return Linear(
            self.classes(values[self.model.scores].reshape(len(shaped), -1)), values, self, pullback
        )

    def classes(self, scores: Array) -> Array:
        """Scores as finite float64, with a classifier's single logit as two classes."""
        finite = np.nan_to_num(scores).astype(np.float64)
        return class_scores(finite) if self.by_label or self.model.classifier else finite
