"""Finds the patterns that a good network fails on another runtime, and patterns to take their place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atpg.compaction.covers import exact_cover
from atpg.generators import Problem, generate
from atpg.patterns.checking import Checker
from atpg.patterns.pattern_set import PatternSet
from atpg.verification.runners import Runner, open_runner
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.interface import BaseSimulator
from faultsim.io.files import PathLike


@dataclass(frozen=True, eq=False)
class Verification:
    """false_fails: why the good network fails each such pattern on the runtime, by its position.

    responses: the runtime's outputs [pattern, output], or its labels [pattern].
    deviation: the largest difference from our simulator's outputs. None when the runtime gave labels.
    """

    runner: Runner
    false_fails: dict[int, str]
    responses: Array = field(repr=False)
    deviation: float | None

    @property
    def passed(self) -> bool:
        return not self.false_fails


def verify(
    simulator: BaseSimulator,
    patterns: PatternSet,
    *,
    runtime: str | Callable[..., Any] | None = None,
    deployed: PathLike | None = None,
) -> Verification:
    """Run the set on the good network in another runtime, and judge it as a device would be.

    runtime: "onnxruntime", "litert" (reference kernels), "litert-default", or a callable or its name as
        "package.module:function". A callable takes one array per input, each a batch of one pattern, and
        returns the outputs or the label. By default the model's format decides.
    deployed: an ONNX or TFLite file to run in place of the simulator's model, such as its quantised copy.
    """
    checker = Checker.of(simulator, patterns)
    return _judge(simulator, checker, open_runner(simulator.model, runtime, deployed))


def passing(patterns: PatternSet, verification: Verification) -> PatternSet:
    """The set without its false fails."""
    return patterns[np.setdiff1d(np.arange(len(patterns)), list(verification.false_fails))]


def replacements(
    problem: Problem,
    patterns: PatternSet,
    verification: Verification,
    *,
    effort: float = 1.0,
) -> Array:
    """New patterns that pass on the runtime too, for the detections that go with the false fails."""
    simulator, kept = problem.simulator, passing(patterns, verification).inputs
    before, after = (
        simulator.detect(inputs, problem.faults, observe=problem.observe, drop=problem.detections).counts()
        for inputs in (patterns.inputs, kept)
    )
    if not (lost := after < before).any():
        return kept[:0]

    def admit(candidates: Array) -> Array:
        safe = problem.admit(candidates) if problem.admit else np.ones(len(candidates), bool)
        if safe.any():
            trial = PatternSet.from_inputs(simulator, candidates[safe], observe=problem.observe)
            checker = Checker.of(simulator, trial)
            safe[safe] = ~checker.failing(_responses(checker, verification.runner))
        return safe

    needed = int((before - after).max())
    narrowed = replace(problem, faults=problem.faults[lost], detections=needed, admit=admit)
    found = generate(narrowed, effort=effort)
    if problem.deadline.stopped:
        raise KeyboardInterrupt
    return found.inputs[exact_cover(found.matrix, detections=needed)[0]]


def _judge(simulator: BaseSimulator, checker: Checker, runner: Runner) -> Verification:
    responses, deviation = _responses(checker, runner), None
    if responses.ndim > 1:
        with np.errstate(invalid="ignore"):
            deviation = float(np.abs(responses - simulator.good_responses(checker.patterns.inputs)).max())
    return Verification(runner, checker.reasons(responses), responses, deviation)


def _responses(checker: Checker, runner: Runner) -> Array:
    if not len(checker.patterns):
        raise InputError("the pattern set is empty")
    values = runner.respond(checker.model.check_patterns(checker.patterns.inputs))
    try:
        return checker.check_responses(values[:, 0] if values.shape[1] == 1 else values)
    except InputError as error:
        raise InputError(f"{runner.name}: {error}") from None
