"""The options that many commands share, and the objects that they stand for."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import faultsim
from atpg.cli.common.server_options import ServerOptions, connect
from atpg.cli.words import USER_CODE
from atpg.flow.declaring import Options, option, switch
from atpg.flow.option_values import shape, whole_number
from atpg.progress import StageProgress
from faultsim import loading
from faultsim.base.arrays import Progress
from faultsim.detection.observation import SIGNATURE_BITS, Exact, Label, Observation, Output, resolve
from faultsim.errors import InputError
from faultsim.importers.accelerator import on_hardware
from faultsim.interface import BaseSimulator
from faultsim.model import Model, ModelInfo
from faultsim.runtimes import RUNTIMES

if TYPE_CHECKING:
    from faultsim.remote.client import Client


class Verbose(Options):
    verbose: bool = switch("print every table: all the layers, kinds, criteria and sets", alias="-v")


class ModelOptions(Options, heading="model"):
    model: str = option(
        "a model file, hf:NAME from Hugging Face, or package.module:factory for torch; with --server, also "
        "a model's id there",
        metavar="MODEL",
        positional=True,
        path=True,
        or_name=f"{USER_CODE}|hf:.+",
        or_on_server=True,
    )
    weights: str | None = option(
        "a torch factory's state dict or safetensors file, or the .h5 of a Keras architecture in JSON",
        metavar="FILE",
        path=True,
    )
    input_shape: list[list[tuple[int, ...]]] | None = option(
        "of an input without its batch axis, such as 3 32 32, for a torch factory or free axes; "
        "repeat it for each input. For a text model, the number of tokens",
        metavar="N",
        parse=shape,
        repeat=True,
    )
    output: str | None = option(
        "the one output to observe, or an inner tensor in its place (default: all, or next-token for an "
        "ONNX language model)",
        metavar="NAME",
    )
    tap: list[str] | None = option(
        "an inner tensor to observe too, such as the logits; repeat it for more. The results then hold "
        "a TFLite or ONNX file that puts them out",
        metavar="TENSOR",
        repeat=True,
    )
    runtime: str | None = option(
        f"what the device runs: {', '.join(RUNTIMES)}", metavar="NAME", choices=RUNTIMES
    )
    hardware: str | None = option(
        "the accelerator that runs an int8 model: adds its fault sites", metavar="H.toml", path=True
    )


class SimulatorOptions(ServerOptions, heading="simulator", rare=True):
    threads: int | None = option("default: every core", metavar="N", parse=whole_number(1))
    device: str | None = option("run on the torch engine, on cpu or cuda (default: numba kernels)")


class SimulatedModel(ModelOptions, SimulatorOptions):
    """A model, and where to simulate it."""


class ObservationOptions(Options, heading="observation"):
    observe: str | None = option(
        "what the tester compares: the label, the outputs within a tolerance, or the outputs bit for "
        "bit (default: label for a classifier, else output)",
        choices=(Label.name, Output.name, Exact.name),
    )
    guard: float | None = option(
        "the room for a device's rounding (default: 0.01, or 2 steps for a quantised model)", metavar="G"
    )
    tolerance: float | None = option("how far an observed output may be off (default: 0)", metavar="T")
    signature: int | None = option(
        "store exact outputs as a CRC of 8, 16 or 32 bits, or 0 for whole "
        "(default: 32 for long outputs under --max-bytes)",
        metavar="BITS",
        choices=SIGNATURE_BITS,
    )


def open_model(args: ModelOptions) -> Model:
    shapes = [sum(parts, ()) for parts in args.input_shape or ()]
    if not Path(args.model).exists():
        allow_user_code(args.model)
    example = shapes[0] if len(shapes) == 1 else shapes or None
    load = partial(
        faultsim.load_model,
        args.model,
        example_input=example,
        weights=args.weights,
        taps=args.tap or (),
        runtime=named_runtime(args),
    )
    model = load(output=args.output) if args.output is not None or args.tap else loading.by_next_token(load)
    return on_hardware(model, args.hardware)


def named_runtime(args: ModelOptions) -> str | None:
    """--runtime, unless it is a function of the user."""
    return None if ":" in (args.runtime or "") else args.runtime


def allow_user_code(name: str | None) -> None:
    """A console script does not look for package.module:function in the working folder."""
    if ":" in (name or ""):
        sys.path.append(os.getcwd())


def open_simulator(args: SimulatedModel) -> BaseSimulator:
    """The local simulator of MODEL or, with --server, the remote one."""
    if args.server and not loading.is_model_source(args.model):
        client = client_for(args)
        return client.simulator(served_model(args, client))
    return simulator_for(args, open_model(args))


def served_model(args: ModelOptions, client: "Client") -> ModelInfo:
    """MODEL, where that is the name of one on the server."""
    if args.tap:
        raise InputError("--tap writes a new model file, so it needs the model's file")
    model = client.models.open(args.model, runtime=named_runtime(args), hardware=args.hardware)
    if args.output and [port.name for port in model.outputs] != [args.output]:
        raise InputError("--output needs the model's file: one on the server keeps the outputs that it has")
    return model


def client_for(args: SimulatorOptions) -> "Client":
    """Of the server that is to simulate."""
    if args.threads or args.device:
        raise InputError("--threads and --device are for local simulation: the server sets its own")
    return connect(args)


def simulator_for(args: SimulatorOptions, model: Model) -> BaseSimulator:
    """The simulator of a model that is loaded already."""
    if args.server:
        return client_for(args).simulator(model)
    if args.threads:
        from threadpoolctl import threadpool_limits

        os.environ["OMP_NUM_THREADS"] = str(args.threads)  # for torch, which is not loaded yet
        threadpool_limits(args.threads)
    return faultsim.Simulator(model, threads=args.threads, device=args.device)


def observation(args: ObservationOptions, model: ModelInfo) -> Observation:
    """The observation that the options ask for, with the model's defaults filled in."""
    return resolve(stated_observation(args, model), model)


def stated_observation(
    args: ObservationOptions, model: ModelInfo, stored: Observation | None = None
) -> Observation:
    """The same, but what the options leave open comes from `stored`, or stays open."""
    mode = args.observe or (stored or resolve(None, model)).name
    if args.tolerance is not None and mode != Output.name:
        raise InputError(f"--tolerance needs --observe output, and the observation is {mode}")
    if args.signature and mode != Exact.name:
        raise InputError(f"--signature needs --observe exact, and the observation is {mode}")
    if mode == Exact.name:
        if args.guard:
            raise InputError("exact observation compares bit for bit, and has no guard: leave out --guard")
        return Exact(getattr(stored, "signature", None) if args.signature is None else args.signature)
    same = stored if stored and stored.name == mode else None
    guard = getattr(same, "guard", None) if args.guard is None else args.guard
    tolerance = getattr(same, "tolerance", 0.0) if args.tolerance is None else args.tolerance
    return Label(guard) if mode == Label.name else Output(tolerance, guard)


@contextmanager
def progress_bars(*, estimating: bool = False) -> Iterator[StageProgress]:
    """Shows (stage, done, total) on stderr: as a bar on a terminal, and as a line now and then in a log.

    estimating: the stages run to their ends at an even pace, so the time that is left is shown too.
    """
    from atpg.cli.common.progress_display import Bar, LogLines

    if sys.stderr.isatty():
        with Bar(estimating) as bar:
            yield bar.show
    else:
        yield LogLines(estimating).show


@contextmanager
def progress_bar(stage: str) -> Iterator[Progress]:
    """The same for work with one stage, which reports (done, total)."""
    with progress_bars() as show:
        yield lambda done, total: show(stage, done, total)
