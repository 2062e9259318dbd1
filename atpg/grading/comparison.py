"""What a tester would get without us, at the same size: real inputs, random inputs and FGSM."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from atpg.compaction.covers import best_subset
from atpg.compaction.methods import SelectionFacts
from atpg.generators import Problem
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.search import Search
from atpg.generators.methods import fgsm
from atpg.grading.graded_set import GradedSet
from faultsim.base.arrays import Array

_MOST_INPUTS = 1000
_SAMPLED_FAULTS = 4000
_LEAST_FAULTS = 100
_USUAL_TRIES = 2  # the patterns of a delivered set that a fault of a large network meets until it is dropped
_LEAST_CHOICE = 4  # inputs to choose from for each one that is kept
_SELECTION_WORK = 20.0  # in the generators' units, which do not depend on the machine


def baseline_sets(problem: Problem, size: int) -> list[GradedSet]:
    """Sets of `size` patterns on the same grid. They are measured only, so fragile patterns stay in them."""
    if not size:
        return []
    part, sample = affordable_part(problem, size)
    return [replace(one, sample=sample) for one in _sets(part, size)]


def affordable_part(problem: Problem, patterns: int = 0) -> tuple[Problem, Array | None]:
    """The problem for figures beside the main one, with the positions of its faults if they are a sample.

    On a long list for an accelerator, each such figure would take longer than the whole search. So would
    weak sets of many `patterns` on any long list, as they leave most faults for every pattern.
    """
    budget = Budget(problem.simulator.model)
    work = len(problem.faults) * budget.fault_cost(patterns)
    slow = problem.drop is not None or (patterns and work > 2 * _SELECTION_WORK)
    size = _SAMPLED_FAULTS
    if problem.text or budget.large:  # each pair of a pattern and a fault takes much of a pass
        tries = max(patterns, _USUAL_TRIES if budget.large else BLOCK)
        size = int(np.clip(_SELECTION_WORK / budget.fault_cost(tries), _LEAST_FAULTS, size))
    if not slow or len(problem.faults) <= size:
        return problem, None
    sample = np.sort(np.random.default_rng(problem.seed).permutation(len(problem.faults))[:size])
    return replace(problem, faults=problem.faults[sample]), sample


def _sets(problem: Problem, size: int) -> list[GradedSet]:
    model = problem.simulator.model
    rng = np.random.default_rng([problem.seed, size])
    noise = problem.deliverable(problem.space.random(size, model.input_shape, rng))
    real = None
    if problem.data is not None:
        real = problem.deliverable(
            problem.data[rng.permutation(len(problem.data))[: max(size, _MOST_INPUTS)]]
        )

    def graded(name: str, inputs: Array) -> GradedSet:
        return GradedSet.of(name, inputs, problem.simulate(f"simulating {name}", inputs, drop=1))

    def adversarial() -> GradedSet:
        search = Search(problem, Budget(model), rng)
        starts = (noise if real is None else real[:size]).astype(np.float32).reshape(-1, search.size)
        moved = [fgsm.perturb(search, starts[part]) for part in search.batches(len(starts))]
        return graded("FGSM", problem.deliverable(np.concatenate(moved)))

    steps: list[Callable[[], GradedSet]] = [partial(graded, "random inputs", noise)]
    if not problem.text:  # tokens have no small steps
        steps.append(adversarial)
    if real is not None:
        steps.insert(0, partial(graded, "real inputs", real[:size]))
        if len(choice := real[: _affordable(problem)]) >= _LEAST_CHOICE * size:
            steps.append(partial(_best_of, problem, choice, size))
    return [found for step in steps if (found := problem.deadline.if_time_allows(step))]


def _best_of(problem: Problem, inputs: Array, size: int) -> GradedSet:
    matrix = problem.simulate("choosing among real inputs", inputs)
    picks = best_subset(matrix, size)
    facts = SelectionFacts(chosen_from=len(inputs), detected_by_all=int(matrix.detected().sum()))
    return GradedSet.of(f"best of {len(inputs):,} real", inputs[picks], matrix.select(picks), facts)


def _affordable(problem: Problem) -> int:
    """How many real inputs can be simulated against every fault for a modest share of the run."""
    cost = Budget(problem.simulator.model).simulation_cost(_MOST_INPUTS, len(problem.faults))
    count = int(_MOST_INPUTS * min(_SELECTION_WORK / cost, 1))
    return count - count % 50
