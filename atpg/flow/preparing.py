"""The first stage: from a model and options to the problem that the other stages work on."""

from dataclasses import dataclass, field, replace

import numpy as np

import faultsim
from atpg.deadline import Deadline
from atpg.devices.guard import admission, relabelling, with_guard
from atpg.devices.runners import Runner
from atpg.flow import runtime_choice
from atpg.flow.options import RunOptions
from atpg.flow.pacing import paced
from atpg.flow.user_patterns import own_set, read_patterns, space_for
from atpg.generators import Problem
from atpg.generators.methods import FOR_TEXT
from atpg.generators.small_sets import conditions_for_budget, smallest_patterns
from atpg.grading.danger import has_label
from atpg.grading.population import Targets
from atpg.grading.structure import check_criteria
from atpg.patterns.conditions import COARSE, Conditions
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.tokenizing import text_port, with_rules
from faultsim.base.arrays import Array
from faultsim.detection.observation import Label, Observation
from faultsim.errors import InputError
from faultsim.hardware.products import listed
from faultsim.interface import BaseSimulator
from faultsim.model import Model, ModelInfo, Patterns


@dataclass(frozen=True, eq=False)
class Plan:
    """One call of `run`, `generate`, `compact` or `grade`, with everything checked and settled.

    patterns: as the user brought them, if any.
    inputs: the user's patterns: those to compact or to grade, or the usable ones of a set to top up.
    runners: stand-ins for the runtimes that the set is for.
    call: the call in words, for the report.
    warnings: what the user must hear of, in sentences. Later stages add to them.
    """

    options: RunOptions
    problem: Problem
    targets: Targets
    patterns: PatternSet | Patterns | None = field(repr=False)
    inputs: Array = field(repr=False)
    runners: list[Runner]
    call: str
    warnings: list[str]


def prepare(
    model: Model | BaseSimulator,
    options: RunOptions,
    call: str,
    patterns: PatternSet | Patterns | None = None,
    *,
    delivers: bool = True,
) -> Plan:
    """For new patterns or, with `patterns`, for those of the user. Unless it `delivers`, all are kept."""
    deadline = Deadline.after(options.time_limit, options.progress)
    seed = options.seed
    new = patterns is None
    simulator = model if isinstance(model, BaseSimulator) else faultsim.Simulator(model)
    brought = options.start if new else patterns
    simulator = runtime_choice.simulator_for(simulator, options, own_set(simulator.model, brought))
    info = simulator.model
    data, conditions, inputs, warnings = check_options(info, options, patterns)
    if info.import_warning:
        warnings.append(f"{info.import_warning[0].upper()}{info.import_warning[1:]}.")
    if info.off_array:
        warnings.append(
            f"Some layers are not simulated on the array: {listed(info.off_array)}. A device may run them "
            "there, so no fault of the array is counted as unused."
        )
    targets = Targets.of(
        simulator,
        options.faults,
        data,
        seed,
        multiple=options.multiple,
        holdout=options.holdout,
        preset=options.preset,
        whole_list=options.whole_list,
    )

    conditions, runners = runtime_choice.choose_runtimes(
        simulator, options, conditions, warnings, delivers=delivers
    )
    if new:
        conditions = conditions_for_budget(
            simulator, conditions, options.requirements, own_grid=not len(inputs)
        )
        measured = runtime_choice.to_measure(info, options, conditions, runners)
        warnings += runtime_choice.scarcity_warnings(simulator, conditions, data, seed, runners)
        conditions = with_guard(simulator, conditions, data, seed, measured)
    elif conditions.arithmetic is None and conditions.for_model(info).arithmetic in COARSE:
        # No set of ours lends these patterns its conditions, so their guard is measured as a run's is.
        stated = replace(conditions, observe=options.observe or _lent_observation(info, patterns))
        conditions = with_guard(simulator, stated, inputs if data is None else data, seed)
    # Patterns that exist already have kept their ranges.
    admit = admission(
        simulator, replace(conditions, in_range=new and conditions.in_range), data, seed, runners
    )
    detections = max(options.detections, options.drop or 0)
    problem = Problem(simulator, targets.faults, conditions, data, detections, admit, seed, deadline)
    problem = replace(problem, relabel=relabelling(simulator, problem.observe, runners))
    if options.time_limit:
        targets = paced(problem, targets, warnings, whole_list=options.whole_list)
        problem = replace(problem, faults=targets.faults)
    if options.brink:
        problem = runtime_choice.with_brink(problem, options, warnings)
    if new and problem.observe != options.observe:  # else the guard is the user's own
        warnings += runtime_choice.wide_guard_warnings(problem)
    if new:
        inputs = usable_only(
            problem, inputs[np.sort(np.unique(inputs, axis=0, return_index=True)[1])], warnings
        )
    _check_budget(problem, options, inputs, new=new)
    return Plan(options, problem, targets, brought, inputs, runners, call, warnings)


def _lent_observation(model: ModelInfo, patterns: object) -> Observation | None:
    own = own_set(model, patterns)
    return None if own is None else own.observe


def _check_budget(problem: Problem, options: RunOptions, inputs: Array, *, new: bool) -> None:
    wanted = options.requirements
    if new and len(inputs):
        wanted.check_fits_all(problem.pattern_set(inputs))
    elif wanted.max_bytes is not None:
        wanted.check_fits_one(
            problem.pattern_set(smallest_patterns(problem, wanted, options.method) if new else inputs)
        )


def check_options(
    model: ModelInfo, options: RunOptions, patterns: PatternSet | Patterns | None = None
) -> tuple[Array | None, Conditions, Array, list[str]]:
    """The part that needs no simulator: the data, the conditions, the user's patterns, and warnings."""
    data = None if options.data is None else model.check_patterns(options.data)
    if data is not None and not len(data):
        raise InputError("the data holds no inputs")
    check_criteria(model, options.criteria, profiled=data is not None)
    if options.dangerous_first and options.danger_tolerance is None and not has_label(model):
        raise InputError(
            f"{model.name} has no label: say how far an output may be off, with --danger-tolerance"
        )
    if patterns is not None:
        conditions, inputs, warnings = read_patterns(model, patterns, options)
        if not len(inputs):
            raise InputError("there are no patterns")
        return data, conditions, inputs, warnings

    if text_port(model) and options.method not in FOR_TEXT:
        raise InputError(
            f"the method {options.method!r} moves inputs by small steps, and {model.name} takes tokens: "
            f"use one of {', '.join(FOR_TEXT)}"
        )
    # A set to top up lends its own conditions to the options that are left open.
    own = own_set(model, options.start)
    inherited = Conditions() if own is None else own.conditions
    conditions = Conditions(
        options.observe or inherited.observe,
        with_rules(space_for(model, options, data, inherited.space), model, data),
        options.arithmetic or inherited.arithmetic,
        options.stay_in_range or inherited.in_range,
        inherited.runtimes,
    )
    by_label = isinstance(conditions.for_model(model).observe, Label)
    conditions = replace(conditions, brink=inherited.brink and by_label)
    if options.brink and not (model.runtime or options.runtime):
        raise InputError("patterns on the brink hold for one runtime alone: --brink needs --runtime")
    inputs = np.zeros((0, *model.input_shape), model.input_dtype)
    warnings = []
    if options.start is not None:
        _, inputs, warnings = read_patterns(model, options.start, options, conditions.space)
    if (
        data is None
        and not (options.input_range or options.input_space or inherited.space)
        and model.input_dtype == "float32"
    ):
        warnings.append("The inputs were taken to run from 0 to 1. If they do not, give --input-range.")
    rules = conditions.space.text if conditions.space else None
    if rules and rules.source == "vocabulary" and rules.has_words:
        warnings.append(
            "The tokenizer is not known, so the patterns lack its special tokens and may hold unused ones: "
            "name it with --processor hf:NAME, or give --data."
        )
    if conditions.in_range and model.score_step is None:
        warnings.append("A good quantised copy may still fail: check it with atpg verify --deployed.")
    return data, conditions, inputs, warnings


def usable_only(problem: Problem, inputs: Array, warnings: list[str]) -> Array:
    """The user's patterns that may be delivered, with a warning of the others."""
    usable = problem.usable(inputs)
    if not usable.all():
        warnings.append(
            f"A good device may fail {(~usable).sum():,} of the given patterns: they are left out."
        )
    return inputs[usable]
