"""Which runtimes a set is for, and a stand-in for each: the runtime itself, or else our simulation of it."""

from collections.abc import Sequence
from dataclasses import replace

import faultsim
from atpg.devices.runners import EARLIER_RELEASES, Runner, open_runner, without_saturation
from atpg.patterns import record
from atpg.patterns.checking import Checker
from atpg.patterns.pattern_set import PatternSet
from faultsim.detection.observation import Exact, Observation
from faultsim.errors import ModelError
from faultsim.interface import BaseSimulator
from faultsim.loading import on_runtime
from faultsim.model import Model, ModelInfo
from faultsim.runtimes import EARLIER_MICRO, RUNTIMES, RuntimeUnavailable, runtimes_for

_WITH_VARIANTS = ("onnxruntime", "tflite-micro")


def simulated_runtime(model: ModelInfo) -> str | None:
    """The runtime that the model computes as, if its format has any."""
    return model.runtime or next(iter(runtimes_for(model.format)), None)


def usual_runtimes(model: ModelInfo, observe: Observation | None) -> tuple[str, ...]:
    """Those that a device may run: the stated one, or all of the format. Exact outputs fit only one."""
    names = [model.runtime] if model.runtime else runtimes_for(model.format)
    return tuple(names[:1] if isinstance(observe, Exact) else names)


def rounds_its_own_way(model: ModelInfo) -> bool:
    """False for a float ONNX file, on which all runtimes agree to far less than the default guard."""
    return model.format == "tflite" or any("int" in site.dtype for site in model.sites.values())


def stand_ins(
    model: ModelInfo, names: Sequence[str], *, simulate: bool = True
) -> tuple[list[Runner], dict[str, str]]:
    """A runner for each runtime that can be tried here, and the reason for each of the others.

    simulate: let our own simulation stand in, where it is bit for bit and the runtime is not installed.
    """
    runners = []
    missing = {}
    for name in names:
        if name not in RUNTIMES:
            missing[name] = "a function runs only when you name it with --runtime"
        elif not isinstance(model, Model):
            missing[name] = (
                "the model's file is on the server, so try your own copy, with "
                f"`atpg verify DIR --deployed FILE --runtime {name}`"
            )
        else:
            try:
                runners.append(_stand_in(model, name) if simulate else open_runner(model, name, None))
            except RuntimeUnavailable as error:
                missing[name] = str(error)
    return runners, missing


def _stand_in(model: Model, name: str) -> Runner:
    try:
        variant = on_runtime(model, name)
    except ModelError as error:  # TFLite Micro runs some files that it has no kernels for, and gives nonsense
        raise RuntimeUnavailable(str(error)) from None
    if variant.bit_exact and not RUNTIMES[name].installed:
        return simulated_runner(faultsim.Simulator(variant), name)
    return open_runner(model, name, None)


def as_on_an_array(runner: Runner) -> Runner:
    """For an accelerator whose runtime is not stated. Its array does the sums, and those never saturate."""
    if runner.runtime != "onnxruntime" or not runner.variants:
        return runner
    reason = (
        "its int8 sums saturate on x86 without VNNI, and the array's do not. If the set must pass there too, "
        "give --runtime onnxruntime"
    )
    return without_saturation(runner, reason)


def simulated_runner(simulator: BaseSimulator, name: str) -> Runner:
    """For a simulator that gives this runtime's outputs bit for bit, wherever it runs."""
    runner = Runner(f"our simulation of {RUNTIMES[name].words}", simulator.good_responses, name)
    if name != "tflite-micro":
        return runner
    earlier = computing_as(simulator, EARLIER_MICRO)
    return replace(runner, variants=(Runner(EARLIER_RELEASES, earlier.good_responses, name),))


def computing_as(simulator: BaseSimulator, runtime: str) -> BaseSimulator:
    """The simulator, or one in the same place for the same model on this runtime."""
    model = simulator.model
    if runtime == model.runtime:
        return simulator
    other = on_runtime(model, runtime) if isinstance(model, Model) else replace(model, runtime=runtime)
    return simulator.with_model(other)


def simulator_for_set(simulator: BaseSimulator, patterns: PatternSet) -> BaseSimulator:
    """The same, for the runtime that the set's responses come from."""
    patterns.check_model(simulator.model)
    wanted = next(iter(patterns.runtimes), "")
    same = wanted not in RUNTIMES or wanted == simulated_runtime(simulator.model)
    return simulator if same else computing_as(simulator, wanted)


def tried_on_variants(simulator: BaseSimulator, patterns: PatternSet) -> PatternSet:
    """The set, with the false fails that its record lacks: earlier releases tried no variant."""
    model = simulator.model
    if not len(patterns) or not any("int" in site.dtype for site in model.sites.values()):
        return patterns
    runners = stand_ins(model, [name for name in patterns.runtimes if name in _WITH_VARIANTS])[0]
    checker = Checker.of(simulator, patterns)
    ours = simulator.good_responses(patterns.inputs)
    if checker.failing(ours).any():  # its responses are wrong, which is no runtime's doing
        return patterns
    checks = [runner.check(checker, ours)[0] for runner in runners if runner.variants]
    failed = [check for check in checks if check.false_fails]
    return replace(patterns, verification=record.merged(patterns.verification, failed))
