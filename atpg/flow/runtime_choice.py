"""Settles which runtimes a run is for, from its options, its model and the user's set."""

from dataclasses import replace

from atpg.devices.guard import variants_reject_most
from atpg.devices.runners import Runner, open_runner
from atpg.devices.runtimes import (
    as_on_an_array,
    computing_as,
    rounds_its_own_way,
    simulated_runner,
    simulated_runtime,
    stand_ins,
    usual_runtimes,
)
from atpg.flow.options import RunOptions
from atpg.generators import Problem
from atpg.generators.base.budget import Budget
from atpg.generators.methods import GOAL_DIRECTED
from atpg.patterns.conditions import Conditions
from atpg.patterns.pattern_set import PatternSet
from faultsim.base.arrays import Array
from faultsim.detection.observation import STEP_GUARD, Exact, Label, resolve
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo
from faultsim.runtimes import RUNTIMES, runtimes_for


def simulator_for(simulator: BaseSimulator, options: RunOptions, own: PatternSet | None) -> BaseSimulator:
    """One that computes as the stated runtime does or, if none is stated, as that of the user's set."""
    if isinstance(options.runtime, str) and ":" not in options.runtime:
        return computing_as(simulator, options.runtime)
    if own is not None and own.runtime and not simulator.model.runtime:
        return computing_as(simulator, own.runtime)
    return simulator


def choose_runtimes(
    simulator: BaseSimulator,
    options: RunOptions,
    conditions: Conditions,
    warnings: list[str],
    *,
    delivers: bool,
) -> tuple[Conditions, list[Runner]]:
    """The conditions with the runtimes that the set will be good for, and the runners to try it on.

    delivers: whether patterns may be left out. If not, a set claims only what it did, or what is stated.
    """
    model = simulator.model
    function = callable(options.runtime) or ":" in (options.runtime or "")
    names = () if function else conditions.runtimes
    if model.runtime:
        names = (model.runtime,)
    usual = usual_runtimes(model, conditions.observe)
    if delivers and not function and rounds_its_own_way(model) and (not names or len(usual) == 1):
        names = usual
    runners, missing = stand_ins(model, names)
    if model.hardware and not (model.runtime or conditions.runtimes):
        runners = list(map(as_on_an_array, runners))
    if function:
        runners.append(open_runner(model, options.runtime, None))
    # Where we give a runtime's results bit for bit, our simulator stands in for it.
    if model.bit_exact and (own := simulated_runtime(model)) in missing:
        del missing[own]
        if own == "tflite-micro":
            runners.append(simulated_runner(simulator, own))
    missing |= {one.runtime: one.untried for one in runners if one.untried}
    warnings += [f"The set is not known to pass on {name}: {reason}." for name, reason in missing.items()]
    claimed = [name for name in names if name not in missing]
    claimed += [one.runtime for one in runners if one.runtime not in names]
    if delivers and isinstance(conditions.observe, Exact):
        warnings += _exact_warnings(model, runners)
    return replace(conditions, runtimes=tuple(claimed)), runners


def to_measure(
    model: ModelInfo, options: RunOptions, conditions: Conditions, runners: list[Runner]
) -> list[Runner]:
    """Those whose deviation the guard must cover. A stated guard is widened only for a stated runtime."""
    if getattr(conditions.observe, "guard", None) is not None and not (model.runtime or options.runtime):
        return []
    return [one for one in runners if not (model.bit_exact and one.runtime == simulated_runtime(model))]


def scarcity_warnings(
    simulator: BaseSimulator, conditions: Conditions, data: Array | None, seed: int, runners: list[Runner]
) -> list[str]:
    """Saturation may leave few patterns, or call for a guard that hides most faults.

    conditions: those from before the guard was measured.
    """
    saturating = [one for one in runners if one.runtime == "onnxruntime" and one.variants]
    large = Budget(simulator.model).large
    if not saturating or not variants_reject_most(
        simulator, conditions, data, seed, saturating[0], few=large
    ):
        return []
    ways = "quantise with reduce_range"
    observe = resolve(conditions.observe, simulator.model)
    if simulator.model.classifier and not isinstance(observe, Label):
        ways += ", observe the label"
    return [
        "On x86 without VNNI, ONNX Runtime's int8 sums saturate on most inputs of this model. The set must "
        f"pass there too, which costs patterns or widens the guard. For more coverage, {ways}, or give the "
        "device's own session as --runtime package.module:function."
    ]


def wide_guard_warnings(problem: Problem) -> list[str]:
    """In a large integer network, many faults move the scores by only a few steps."""
    model = problem.simulator.model
    observe = problem.observe
    if not (isinstance(observe, Label) and model.score_step and Budget(model).large):
        return []
    if (guard := observe.guard or 0) <= STEP_GUARD:
        return []
    if model.format == "tflite" and not model.runtime:
        ways = "name the device's --runtime, and use --observe exact if the tester can"
    else:
        ways = "use --observe output, with the device's own session as --runtime package.module:function"
    return [
        f"To cover how runtimes round, the guard is {guard:g} steps. In so large a network, that hides many "
        f"faults from the label. For more coverage, {ways}."
    ]


def with_brink(problem: Problem, options: RunOptions, warnings: list[str]) -> Problem:
    """For `--brink`: the problem with such patterns allowed and its set marked, where they can be made."""
    model = problem.simulator.model
    if not (problem.faults.in_hardware().any() and options.method in GOAL_DIRECTED):
        reason = "they are for faults in an accelerator, by the default method"
    elif not isinstance(problem.observe, Label):
        reason = "they are for label observation"
    elif len(problem.conditions.runtimes) > 1:
        reason = "the set is for several runtimes"
    elif not model.bit_exact or model.score_step is None:
        reason = "they need an integer network whose runtime we follow bit for bit"
    else:
        return replace(problem, conditions=replace(problem.conditions, brink=True), climb_to_brink=True)
    warnings.append(f"No patterns on the brink were made: {reason}.")
    return problem


def _exact_warnings(model: ModelInfo, runners: list[Runner]) -> list[str]:
    """Each pattern is tried on the runtime. That settles it wherever the sums are of integers."""
    name = simulated_runtime(model)
    words = RUNTIMES[name].words if name else "our simulator"
    if not model.bit_exact and not any(one.runtime == name and one.repeatable for one in runners):
        return [
            f"{words} may round this model differently on another processor, and exact outputs leave no room "
            "for that. Observing outputs with a guard is safer."
        ]
    if not model.runtime and len(runtimes_for(model.format)) > 1:
        return [f"The exact set was made for {words}. If the device runs another, make it with --runtime."]
    return []
