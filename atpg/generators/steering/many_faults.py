"""Steer one pattern at hundreds of stuck neurons and channels at once, with no simulation of any.

At a tie of many classes, nearly every fault that is excited enough changes the label. First-order estimates
tell how much is enough, and one backward pass a step then drives all the weak ones together.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atpg.generators.base import starts
from atpg.generators.base.numerics import Adam
from atpg.generators.base.search import Linear, Search
from atpg.generators.steering import ties
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.effects import Aims
from atpg.generators.steering.excitation import Excitation
from atpg.generators.steering.gradients import GoalForces, TieForces
from atpg.patterns.checking import NO_LABEL
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import FaultList

_SAMPLE = 4  # patterns that show each neuron's usual spread
_STEPS = (40, 120)  # the second where a budget of few patterns leaves the work for it
_STEP_PASSES = 3
_CLOSING_STEPS = 5
_MOST_LABELS = 4  # that are tried for one pattern
_MOST_GOALS = 1024
_STRENGTH = 3.0  # that is aimed at
_BY_CHANCE = 6.0  # a fault with this mean strength needs no steering: a pattern with other classes will do
_NEGLIGIBLE = 0.01  # of the highest priority
_OF_THE_LAYER = 0.02  # the weight of its layer's mean in an aim's own level and strength
_RATES = (0.08, 0.004)  # as shares of the range, at the first step and the last
_STIFFNESS = (0.15, 3.0)  # of the ties, for each score deviation, at the first step and the last
_LEAK = 0.02  # through clipped elements. More would blur the gradient of a deep network.
_HEADROOM = 0.5  # in score deviations, below the end of an integer range
_LOWERING_RATE = 0.03
_NEARLY_TIED = 0.25  # in score deviations
_CAUTION = 0.6  # what is left of the steps' size after a pattern that was out of range


class Exciter:
    """first_strengths: [aim], of a start as it is, were its ties closed."""

    def __init__(self, search: Search, aims: Aims, rounds: int) -> None:
        self._search = search
        self._aims = aims
        self._sample = starts.varied(search, _SAMPLE)
        self._tying = search.by_label or search.outputs_are_probabilities(self._sample)
        scores = search.scores(self._sample)
        self._deviation = float((scores - scores.mean(axis=1, keepdims=True)).std()) or 1.0
        lead = ties.least_lead(search) if search.by_label else 0.0
        self._least_effect = max(lead + search.problem.threshold, 1e-7)
        self._level_sums = np.zeros(aims.population.size)
        self._strength_sums = np.zeros(aims.population.size)
        self._seen = 0
        self._step_scale = 1.0
        steering = search.allowance - search.budget.simulation_cost(1, len(search.problem.faults))
        affordable = steering / rounds / (_STEP_PASSES * search.budget.pass_cost(1))
        self._steps = int(np.clip(affordable, *_STEPS))
        self.first_strengths = self._estimate(self._sample[0])[1]

    def make(self, done: int) -> Array:
        """The best of its stages that may be delivered."""
        search = self._search
        problem = search.problem
        in_range = problem.conditions.in_range
        # Each kind of start in turn. Only real inputs are known to be in range.
        start = search.real(1) if in_range else starts.varied(search, _SAMPLE)[[done % _SAMPLE]]
        for pattern in self._stages(start):
            if problem.usable(problem.deliverable(pattern))[0]:
                break
            if in_range:
                self._step_scale *= _CAUTION
        return np.asarray(search.space.snap(pattern)[0])

    def _stages(self, start: Array) -> Iterator[Array]:
        """The most sensitive first, and then those that a device or a range is less likely to rule out."""
        search = self._search
        excited = self._unsaturated(self._climb(start))
        if search.by_label:
            yield from self._tied(excited)
            start = self._unsaturated(start)
            own_label = search.scores(start).argmax(axis=1)
            yield ties.close(search, start, own_label, np.ones(1, int), steps=_CLOSING_STEPS)
        yield excited
        yield start

    def _tied(self, pattern: Array) -> Iterator[Array]:
        """With its ties closed, and then again for each class that a runtime prefers to the label.

        Sums that saturate move each class by an amount of its own, which can be several guards and hardly
        changes as ties are closed. Only the class that gains most can then lead in both arithmetics.
        """
        search = self._search
        problem = search.problem
        most = np.array([ties.MOST_RIVALS])
        label = self._best_label(pattern)
        for _ in range(_MOST_LABELS):
            pattern = ties.close(search, pattern, label, most, steps=_CLOSING_STEPS)
            yield pattern
            if not problem.relabel:
                return
            preferred = problem.relabel(problem.deliverable(pattern))
            scores = search.scores(pattern)
            if preferred[0] == scores.argmax():
                return
            label = ties.nearest(scores, label)[:, 0] if preferred[0] == NO_LABEL else preferred

    def _best_label(self, pattern: Array) -> Array:
        """[1]: of the classes that nearly tie, the one that the wanted faults harm most. The others hide."""
        tensors = self._aims.tensors(worth_it=True)
        linear = self._search.linearize(pattern, tensors, by=tensors)
        rivals, effects, leads = self._effects_on_leads(linear, tensors)
        near = leads < _NEARLY_TIED * self._deviation + self._least_effect
        labels = np.concatenate([linear.scores.argmax(axis=1), rivals[near]])
        gains = np.vstack([np.zeros_like(effects[0]), effects[near]])
        merits = self._aims.merits((gains.max(axis=0) - gains) / self._least_effect)
        return labels[[merits.argmax()]]

    def strengths_of(self, patterns: Array) -> Array:
        return np.array([self._estimate(pattern)[0] for pattern in patterns])

    def _estimate(self, pattern: Array) -> tuple[Array, Array]:
        """[aim] twice: the strengths with the leads that the pattern has, and their sizes at a tie."""
        search = self._search
        aims = self._aims
        tensors = aims.tensors()
        linear = search.linearize(pattern[None], tensors, by=tensors)
        if search.by_label:
            _, effects, leads = self._effects_on_leads(linear, tensors)
            strengths = (effects / (leads[:, None] + search.problem.threshold + 1e-12)).max(axis=0)
            sizes = np.abs(effects).max(axis=0) / self._least_effect
        else:
            effects, _ = aims.effects_on_outputs(linear, tensors, search.rng)
            strengths = sizes = effects[0] / self._least_effect
        self._level_sums += aims.levels(linear.tensors)[0]
        self._strength_sums += sizes
        self._seen += 1
        return strengths, sizes

    def _effects_on_leads(self, linear: Linear, tensors: list[str]) -> tuple[Array, Array, Array]:
        """The nearest classes, [rival, aim] how much each gains on the label, and the leads over them."""
        scores = linear.scores
        top = int(scores.argmax())
        rivals = ties.nearest(scores, np.array([top]))[0]
        effects = []
        for rival in rivals:
            weights = np.zeros_like(scores)
            weights[0, rival] = 1
            weights[0, top] = -1
            effects.append(self._aims.effects_on(linear, weights, tensors)[0])
        return rivals, np.array(effects), scores[0, top] - scores[0, rivals]

    def _needs(self) -> Array:
        """[aim]: the level at which it should be strong enough. One that was silent takes after its layer."""
        edges = self._aims.population.starts()
        sizes = np.diff(edges)

        def with_layer(sums: Array) -> Array:
            return sums + _OF_THE_LAYER * np.repeat(np.add.reduceat(sums, edges[:-1]) / sizes, sizes)

        return _STRENGTH * with_layer(self._level_sums) / np.maximum(with_layer(self._strength_sums), 1e-30)

    def _goals(self) -> Array:
        """The numbers of some aims that are wanted, and that patterns seldom excite enough by chance."""
        rng = self._search.rng
        weak = self._strength_sums < _BY_CHANCE * self._seen
        priorities = self._aims.priorities * weak
        keys = rng.exponential(size=len(priorities)) / (priorities + 1e-30)
        picks = np.argsort(keys, kind="stable")[:_MOST_GOALS]
        return np.sort(picks[priorities[picks] > _NEGLIGIBLE * priorities.max()])

    def _climb(self, pattern: Array) -> Array:
        search = self._search
        numbers = self._goals()
        population = self._aims.population
        faults = FaultList.from_rows(population.model, population.rows(numbers))
        excitation = Excitation(replace(search, problem=replace(search.problem, faults=faults)), self._sample)
        goals = Goals(np.zeros(len(numbers), int), np.arange(len(numbers)))
        needs = self._needs()[numbers]
        tensors = excitation.tensors(goals.fault)
        goal_forces = GoalForces(goals, 1)
        tie_forces = TieForces(search, np.ones(1))
        no_ceilings = np.full(1, np.inf)
        leak = _LEAK if excitation.fused.any() else 0.0
        adam = Adam(0.8, 0.95)
        rates = (
            self._step_scale * _RATES[0] * (_RATES[1] / _RATES[0]) ** (np.linspace(0, 1, self._steps) ** 3)
        )
        stiffnesses = np.geomspace(*_STIFFNESS, self._steps) / self._deviation
        for rate, stiffness in zip(rates, stiffnesses, strict=True):
            good = search.linearize(pattern, tensors, leak=leak)
            forces = goal_forces.forces(excitation.shortfall(good.tensors, goals.pattern, goals.fault, needs))
            pushes = excitation.push(good.tensors, (goals.pattern, goals.fault), forces)
            pulls = tie_forces.forces(good.scores, good.scores.argmax(axis=1), no_ceilings, stiffness)
            pulls *= self._tying / self._deviation
            gradient = good.gradient(pulls, self._through_clipping(good, pushes))
            pattern = search.clip(pattern + search.span * rate * adam.direction(gradient))
        return pattern

    def _unsaturated(self, pattern: Array) -> Array:
        """With the leading scores lowered, if several are at the end of their integer range."""
        search = self._search
        if not (search.model.score_step and self._tying):
            return pattern
        scores = search.linearize(pattern).scores
        ceiling = scores.max()
        if (scores == ceiling).sum() < 2:
            return pattern
        aim = ceiling - _HEADROOM * self._deviation
        adam = Adam(0.8, 0.95)
        for _ in range(_STEPS[0]):
            good = search.linearize(pattern, leak=_LEAK)
            if good.scores.max() < (aim + ceiling) / 2:
                break
            excess = np.maximum(good.scores - aim, 0) / np.where(good.scores >= ceiling, _LEAK, 1)
            pattern = search.clip(
                pattern + search.span * _LOWERING_RATE * adam.direction(good.gradient(-excess))
            )
        return pattern

    def _through_clipping(self, good: Linear, pushes: dict[str, Array]) -> dict[str, Array]:
        """Where no tensor comes before the clipping, a push on a silent element makes up for the leak."""
        sites = self._search.model.sites
        for name, push in pushes.items():
            if name in sites and sites[name].bounds and not sites[name].pre_activation:
                push[good.tensors[name] == good.tensors[name].min()] /= _LEAK
        return pushes
