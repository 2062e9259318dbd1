"""Single stages of the job, for a pattern set of ours or for anyone's inputs."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from atpg.compaction.methods import Compactor, check_method
from atpg.delivery import Delivery, deliver, with_other_methods
from atpg.flow.proving import prove_missed
from atpg.given import Given
from atpg.grading.graded_set import GradedSet
from atpg.grading.population import Targets
from atpg.grading.structure import check_criteria
from atpg.grading.summary import conclude
from atpg.job import Job, call_in_words, checked_data, simulator_of
from atpg.patterns.fragility import fragile
from atpg.patterns.pattern_set import PatternSet
from atpg.progress import StageProgress
from atpg.requirements import Requirements
from atpg.results.result import Result
from faultsim.base.arrays import Array
from faultsim.detection.observation import Observation
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.interface import BaseSimulator
from faultsim.model import Model, Patterns

GIVEN = "given"


def compact(
    model: Model | BaseSimulator,
    patterns: PatternSet | Patterns,
    *,
    data: Patterns | None = None,
    faults: FaultList | Sample | None = None,
    holdout: FaultList | None = None,
    observe: Observation | None = None,
    input_range: tuple[float, float] | None = None,
    input_levels: int | None = None,
    detections: int = 1,
    compaction: str = "exact",
    repair: bool = True,
    max_patterns: int | None = None,
    max_bytes: int | None = None,
    min_coverage: float | None = None,
    proof_time: float = 10.0,
    criteria: Sequence[str] | None = None,
    compare: bool = True,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> Result:
    """The fewest of `patterns` that detect what they all do. Fragile patterns are left out.

    The options are those of `atpg compact`.
    """
    call, simulator = call_in_words(compact, locals()), simulator_of(model)
    info, requirements = simulator.model, Requirements(max_patterns, max_bytes, min_coverage)
    given = Given.of(info, patterns, observe=observe, input_range=input_range, input_levels=input_levels)
    data = checked_data(info, data)
    check_method(compaction)
    _check(simulator, given, data, criteria, proof_time)
    targets = Targets.of(simulator, faults, data, seed, holdout=holdout)
    job = Job(simulator, targets.faults, given.observe, data, detections, seed, call, progress)
    job.warnings += given.warnings
    limit = requirements.most_patterns(given.as_set(simulator, given.inputs[:0]))

    firm = given.inputs[~fragile(simulator, given.inputs, job.observe)]
    if dropped := len(given.inputs) - len(firm):
        job.warnings.append(f"A good device may fail {dropped:,} of the given patterns: they are left out.")
    compactor = Compactor(firm, job.simulate("simulating", firm), detections, repair=repair, seed=seed)
    delivery = deliver(job, compactor, compaction, limit=limit, compare=compare)
    untestable = prove_missed(job, given.space, compactor.matrix, proof_time)
    delivered = given.as_set(simulator, delivery.delivered.inputs)
    return conclude(
        job, targets, delivery, delivered, requirements, untestable, criteria=criteria, compare=compare
    )


def grade(
    model: Model | BaseSimulator,
    patterns: PatternSet | Patterns,
    *,
    data: Patterns | None = None,
    faults: FaultList | Sample | None = None,
    holdout: FaultList | None = None,
    observe: Observation | None = None,
    input_range: tuple[float, float] | None = None,
    input_levels: int | None = None,
    detections: int = 1,
    drop: int | None = None,
    min_coverage: float | None = None,
    proof_time: float = 10.0,
    criteria: Sequence[str] | None = None,
    compare: bool = True,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> Result:
    """What `patterns` detect, all of them and in their order. Fragile patterns are named, and kept.

    The options are those of `atpg grade`. With `compare`, the report shows what compaction would make of the
    set. That needs the whole matrix, so `drop` leaves it out.
    """
    call, simulator = call_in_words(grade, locals()), simulator_of(model)
    info, requirements = simulator.model, Requirements(min_coverage=min_coverage)
    given = Given.of(info, patterns, observe=observe, input_range=input_range, input_levels=input_levels)
    data = checked_data(info, data)
    _check(simulator, given, data, criteria, proof_time)
    if drop is not None and drop < detections:
        raise InputError(f"faults dropped after {drop} detection(s) cannot be counted up to {detections}")
    targets = Targets.of(simulator, faults, data, seed, holdout=holdout)
    job = Job(
        simulator, targets.faults, given.observe, data, max(detections, drop or 0), seed, call, progress
    )
    job.warnings += given.warnings

    weak = fragile(simulator, given.inputs, job.observe)
    matrix = job.simulate("simulating", given.inputs, drop=drop)
    graded = GradedSet.of(GIVEN, given.inputs, matrix)
    delivery = Delivery(graded, matrix, [graded])
    if compare and drop is None:
        firm = np.flatnonzero(~weak)
        compactor = Compactor(given.inputs[firm], matrix.select(firm), job.detections, seed=seed)
        delivery = with_other_methods(job, compactor, delivery)
    untestable = prove_missed(job, given.space, matrix, proof_time)
    finish = partial(conclude, job, targets, delivery, given.as_set(simulator, given.inputs), requirements)
    return finish(
        untestable, criteria=criteria, compare=compare, fragile=np.flatnonzero(weak).tolist(), drop=drop
    )


def _check(
    simulator: BaseSimulator, given: Given, data: Array | None, criteria: Sequence[str] | None, seconds: float
) -> None:
    if not len(given.inputs):
        raise InputError("there are no patterns")
    if not 0 <= seconds < math.inf:
        raise InputError(f"the time for proofs must be 0 seconds or more, not {seconds:g}")
    check_criteria(simulator.model, criteria, profiled=data is not None)
