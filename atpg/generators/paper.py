"""The method of Moussa et al.: for each fault, maximise the distance between the two softmax outputs."""

from collections.abc import Iterator

import numpy as np

from atpg.generators.bench import Bench
from atpg.generators.numerics import Adam, softmax
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import FaultList

STEPS = 100
RATE = 0.05
"""Adam's learning rate, as a share of the input range."""


def propose(bench: Bench) -> Iterator[Array]:
    """One pattern for each fault, from uniform noise. With a count, the faults are drawn at random."""
    faults = bench.problem.faults
    count = bench.count or len(faults) * bench.problem.detections
    targets = np.resize(bench.rng.permutation(len(faults)) if bench.count else np.arange(len(faults)), count)
    steps = max(round(STEPS * bench.budget.effort), 1)
    for part in bench.batches(count):
        bench.budget.step("softmax distance", part.start, count)
        yield maximise(bench, faults[targets[part]], bench.noise(part.stop - part.start), steps)


def maximise(bench: Bench, faults: FaultList, patterns: Array, steps: int = STEPS) -> Array:
    """Climb, for pattern n, the squared distance under fault n. Each pattern's best step is returned."""
    adam, best, best_distance = Adam(), patterns.copy(), np.full(len(patterns), -1.0)
    for _ in range(steps):
        good, faulty = bench.linearize(patterns), bench.linearize(patterns, faults=faults)
        here, there = outputs(bench, good.scores), outputs(bench, faulty.scores)
        apart = here - there
        distance = (apart**2).sum(axis=1)
        better = distance > best_distance
        best[better], best_distance[better] = patterns[better], distance[better]
        gradient = good.gradient(_back(bench, here, apart)) - faulty.gradient(_back(bench, there, apart))
        patterns = bench.clip(patterns + RATE * bench.span * adam.direction(gradient))
    return best


def outputs(bench: Bench, scores: Array) -> Array:
    """What the distance is measured on: the softmax of a classifier, or a regression's own outputs."""
    if not bench.model.classifier:
        return scores
    return softmax(scores)


def _back(bench: Bench, values: Array, weights: Array) -> Array:
    """Weights on `outputs` as weights on the scores."""
    if not bench.model.classifier:
        return np.clip(weights, -1e30, 1e30)
    return values * (weights - (values * weights).sum(axis=1, keepdims=True))
