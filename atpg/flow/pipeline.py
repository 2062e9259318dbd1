"""The whole job: faults, generation, compaction, a fresh simulation, and grading."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from atpg import generators
from atpg.compaction.methods import NO_COMPACTION, Compactor, check_method
from atpg.delivery import deliver
from atpg.flow.proving import prove_missed
from atpg.given import Given, own_set, space_options
from atpg.grading.comparison import baselines
from atpg.grading.population import Targets
from atpg.grading.structure import check_criteria
from atpg.grading.summary import conclude
from atpg.job import TIME_LIMIT, Job, call_in_words, checked_data, simulator_of
from atpg.patterns.arithmetic import for_device
from atpg.patterns.arithmetic import resolve as resolve_arithmetic
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from atpg.progress import StageProgress
from atpg.requirements import Requirements
from atpg.results.result import Result
from faultsim.base.arrays import Array
from faultsim.detection.observation import Observation
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.interface import BaseSimulator
from faultsim.model import Model, Patterns


def run(
    model: Model | BaseSimulator,
    *,
    data: Patterns | None = None,
    faults: FaultList | Sample | None = None,
    multiple: float | None = None,
    holdout: FaultList | None = None,
    observe: Observation | None = None,
    input_range: tuple[float, float] | None = None,
    input_levels: int | None = None,
    arithmetic: str | None = None,
    stay_in_range: bool = False,
    method: str = "auto",
    effort: float = 1.0,
    count: int | None = None,
    start: PatternSet | Patterns | None = None,
    detections: int = 1,
    compaction: str = "exact",
    repair: bool = True,
    max_patterns: int | None = None,
    max_bytes: int | None = None,
    min_coverage: float | None = None,
    time_limit: float | None = None,
    criteria: Sequence[str] | None = None,
    compare: bool = True,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> Result:
    """Generate, compact and grade a pattern set. Ctrl-C and `time_limit` give the best set so far.

    The options are those of `atpg run`. `faults` defaults to the complete stuck-at list, `criteria=()` leaves
    structural coverage out, and an exception from `progress(stage, done, total)` cancels the run.
    """
    call, simulator = call_in_words(run, locals()), simulator_of(model)
    info, requirements = simulator.model, Requirements(max_patterns, max_bytes, min_coverage, time_limit)
    data = checked_data(info, data)
    check_method(compaction)
    check_criteria(info, criteria, profiled=data is not None)

    # What to detect, and the rules that patterns must keep. A set to top up lends its own.
    targets = Targets.of(simulator, faults, data, seed, multiple=multiple, holdout=holdout)
    if (own := own_set(info, start)) is not None:
        observe, arithmetic = observe or own.observe, arithmetic or own.arithmetic
        stay_in_range |= own.in_range
    input_range, input_levels = space_options(own, input_range, input_levels)
    space = InputSpace.for_model(info, data=data, input_range=input_range, levels=input_levels)
    observe, admit = for_device(
        simulator, observe, space, data, arithmetic=arithmetic, in_range=stay_in_range, seed=seed
    )
    job = Job(
        simulator, targets.faults, observe, data, detections, seed, call, progress, requirements.deadline
    )
    if data is None and input_range is None and info.input_dtype == "float32":
        job.warnings.append("The inputs were taken to run from 0 to 1. If they do not, give --input-range.")
    if stay_in_range and info.score_step is None:
        job.warnings.append("A good quantised copy may still fail: check it with atpg verify --deployed.")
    problem = generators.Problem(simulator, job.faults, observe, space, data, detections, admit)
    as_set = partial(PatternSet.from_inputs, simulator, observe=observe, space=space, in_range=stay_in_range)
    as_set = partial(as_set, arithmetic=resolve_arithmetic(info, arithmetic))
    kept = _to_top_up(job, problem, start)
    limit = requirements.most_patterns(as_set(kept), already=len(kept))

    # Generators propose, compaction chooses, and the simulator has the last word.
    found = generators.generate(
        problem,
        method=method,
        seed=seed,
        effort=effort,
        count=count,
        max_patterns=limit,
        min_coverage=min_coverage,
        time_limit=requirements.search_seconds,
        start=kept if len(kept) else None,
        report=progress,
    )
    job.stopped = found.stopped
    untestable = found.untestable
    if found.stopped == TIME_LIMIT and not untestable:  # the search ended before its own proofs
        untestable = prove_missed(job, space, found.matrix, job.seconds_left / 3)
    compactor = Compactor(found.inputs, found.matrix, detections, len(kept), repair, seed)
    delivery = deliver(job, compactor, compaction, limit=limit, compare=compare)
    patterns = job.surely(partial(as_set, delivery.delivered.inputs))
    others = baselines(job, problem, len(patterns)) if compare else []
    finish = partial(conclude, job, targets, delivery, patterns, requirements, untestable)
    return job.surely(partial(finish, criteria=criteria, compare=compare, baselines=others))


def generate(
    model: Model | BaseSimulator,
    *,
    data: Patterns | None = None,
    faults: FaultList | Sample | None = None,
    observe: Observation | None = None,
    input_range: tuple[float, float] | None = None,
    input_levels: int | None = None,
    method: str = "auto",
    effort: float = 1.0,
    count: int | None = None,
    detections: int = 1,
    time_limit: float | None = None,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> Result:
    """Every pattern that a method makes, the useful ones first: `run` with no compaction or comparison."""
    return run(
        model,
        data=data,
        faults=faults,
        observe=observe,
        input_range=input_range,
        input_levels=input_levels,
        method=method,
        effort=effort,
        count=count,
        detections=detections,
        compaction=NO_COMPACTION,
        time_limit=time_limit,
        criteria=(),
        compare=False,
        seed=seed,
        progress=progress,
    )


def _to_top_up(job: Job, problem: generators.Problem, start: PatternSet | Patterns | None) -> Array:
    """The patterns of `start` that may be delivered, once each and in their order."""
    model, space = job.simulator.model, problem.space
    if start is None:
        return np.zeros((0, *model.input_shape), model.input_dtype)
    given = Given.of(model, start, input_range=(space.low, space.high), input_levels=space.levels)
    job.warnings += given.warnings
    inputs = given.inputs[np.sort(np.unique(given.inputs, axis=0, return_index=True)[1])]
    usable = problem.usable(inputs)
    if not usable.all():
        job.warnings.append(
            f"A good device may fail {(~usable).sum():,} of the given patterns: they are left out."
        )
    return inputs[usable]
