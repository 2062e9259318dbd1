"""Opens what a user names as a model, a file, a torch module or a factory, and checks the import."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from faultsim.base import limits
from faultsim.errors import InputError, LimitError, ModelError
from faultsim.graph import archive
from faultsim.graph.builder import require
from faultsim.hardware.description import Hardware
from faultsim.importers import examples, outputs
from faultsim.importers import taps as inner
from faultsim.importers.accelerator import on_hardware
from faultsim.importers.lowering.values import MixesPatterns, StepError
from faultsim.io.files import PathLike
from faultsim.loading import self_check
from faultsim.loading.formats import SUFFIXES, load_bytes
from faultsim.loading.hub import Repository, is_hub_name
from faultsim.loading.next_token import scores_every_position
from faultsim.model import STATE_WARNING, Model
from faultsim.runtimes import check_fit

_FACTORY = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_ADVICE = re.compile(
    r"[.:,] (or )?(convert|export|give|keep|leave|load|merge|pass|pick|put|quantise|save|use|wrap) ",
    re.IGNORECASE,
)
_PICKLES = (".pt", ".pth", ".pt2", ".ckpt", ".pkl", ".bin", ".safetensors")
_EVERY_POSITION = (
    "This language model scores every position, so it has no label, and all those scores are observed. For "
    "its next token, export it to ONNX, or make it put out the last position alone"
)


def load_model(
    source: Any,
    *,
    example_input: Any = None,
    weights: PathLike | None = None,
    output: str | int | None = None,
    runtime: str | None = None,
    hardware: Hardware | PathLike | None = None,
    taps: Sequence[str] = (),
) -> Model:
    """Load a model file, a torch module, the module that "package.module:factory" builds, or "hf:NAME".

    example_input: a batch of inputs, or the shape of one pattern; a tuple or a dict of them for several
        inputs. A torch module needs it, and so does an ONNX or Keras file that leaves sizes free. For a
        Hugging Face name it is optional, and one shape is that of the main input, such as (16,) tokens.
    weights: a state dict or a safetensors file for a factory, or the weights of a Keras architecture in JSON.
    output: the name or the position of the one output to keep. In a TFLite or ONNX file, any tensor will do.
        For an ONNX language model, "next-token" keeps the scores of its last position.
    runtime: what the device runs, which the model then computes as: "litert", "litert-default" or
        "tflite-micro" for a TFLite file, and "onnxruntime" for an ONNX file.
    hardware: the TOML file that describes the accelerator of an int8 model. It adds that one's fault sites.
    taps: inner tensors of a TFLite or ONNX file to put out as well. `Model.source` is the file that does.

    The result is compared with the module, or with the file's own runtime if that is installed.
    """
    taps = [taps] if isinstance(taps, str) else taps
    if is_hub_name(source):
        require(weights is None, f"{source} has its own weights: leave out --weights")
        return on_hardware(_load_by_name(Repository(source), example_input, output, runtime, taps), hardware)
    if _is_factory(source) or not isinstance(source, str | os.PathLike):
        check_fit(runtime, "torch")
        inner.check_format("torch", taps)
    if _is_factory(source):
        from faultsim.importers.torch import build_module

        source = build_module(source, weights)
    elif weights is not None and not _is_architecture(source):
        raise ModelError(
            "weights (--weights) go with a model that is given as package.module:factory, "
            "or as a Keras architecture in JSON"
        )
    if isinstance(source, str | os.PathLike):
        return on_hardware(_load_file(Path(source), weights, example_input, output, runtime, taps), hardware)
    return on_hardware(_load_module(source, example_input, output), hardware)


def by_next_token(load: Callable[..., Model]) -> Model:
    """The model that `load(output=...)` gives: whole or, for an ONNX language model, its last position."""
    model = load(output=None)
    if not scores_every_position(model):
        return model
    if model.format != "onnx":
        return _with_warning(model, _EVERY_POSITION)
    del model  # it holds all the weights
    return load(output=outputs.NEXT_TOKEN)


def is_model_source(text: str) -> bool:
    """Whether the text names a file, a factory or a repository, and not a model on a server."""
    return os.path.exists(text) or _is_factory(text) or is_hub_name(text)


def _is_factory(source: Any) -> bool:
    if not isinstance(source, str) or os.path.exists(source):
        return False
    return bool(_FACTORY.fullmatch(source)) and Path(source).suffix.lower() not in SUFFIXES


def _is_architecture(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json"


def _load_by_name(
    repository: Repository, example: Any, output: str | int | None, runtime: str | None, taps: Sequence[str]
) -> Model:
    from faultsim.loading.hub import inputs
    from faultsim.loading.hub.repository import without_links

    path = repository.model_file()
    if path.suffix == ".onnx":
        from faultsim.importers.onnx import proto

        graph = proto.parse(_read(path)).graph
        shapes = {port.name: proto.declared_shape(port) for port in proto.inputs(graph)}
        del graph  # it holds all the weights
        if "input_ids" not in shapes:
            free = any(0 in shape[1:] for shape in shapes.values())
            example = inputs.example_inputs(repository, shapes, example) if free else example
        elif example is None and 0 in shapes["input_ids"][1:]:
            example = (inputs.TOKENS,)
        with without_links(path) as plain:
            load = partial(_load_file, plain, None, example, runtime=runtime, taps=taps)
            model = load(output=output) if output is not None or taps else by_next_token(load)
    else:
        from faultsim.loading.hub import modules

        check_fit(runtime, "torch")
        inner.check_format("torch", taps)
        module = modules.as_one_pass(
            repository, modules.build_module(repository), all_outputs=output is not None
        )
        model = _load_module(
            module, inputs.example_inputs(repository, modules.input_names(module), example), output
        )
        model = replace(model, keyed_outputs=len(model.outputs) > 1)
    return replace(model, name=repository.short_name, processor=repository.source)


def _load_module(module: Any, example: Any, output: str | int | None) -> Model:
    from faultsim.importers.torch import naming_the_export, read_module

    try:
        model, reference, tolerance = read_module(module, example, output=output)
    except InputError as error:
        if way_on := _way_on(error, "torch"):
            raise type(error)(f"{error}{way_on}") from error
        raise
    with naming_the_export(module):
        self_check.check(model, reference, "the module", tolerance=tolerance)
    return replace(model, import_check="the torch module")


def _load_file(
    path: Path,
    weights: PathLike | None,
    example: Any,
    output: str | int | None,
    runtime: str | None,
    taps: Sequence[str],
) -> Model:
    data = _read(path)
    format = SUFFIXES[path.suffix.lower()]
    edited = bool(taps) or output is not None
    try:
        inner.check_format(format, taps)
        if format == "onnx":
            from faultsim.importers.onnx.preparing import prepare

            data = inner.onnx_file(prepare(data, path.parent, example=example, output=output), taps)
            example = output = None
        elif _is_architecture(path):
            from faultsim.importers.keras import with_weights

            if weights is None:
                raise ModelError("a Keras architecture in JSON needs its weights (--weights), an .h5 file")
            data = with_weights(data, _read(Path(weights), as_model=False))
        elif format == "tflite" and edited:
            data = inner.tflite_file(data, output, taps)
            output = None
        if format == "keras" and example is not None:
            from faultsim.importers.keras import with_input_shapes

            data = with_input_shapes(data, example)
        model = load_bytes(data, format, name=path.stem, runtime=runtime)
        if example is not None:
            shapes = examples.shapes(example, [port.name for port in model.inputs])
            declared = [port.shape for port in model.inputs]
            require(shapes == declared, f"its inputs have the shapes {declared}, not {shapes}")
        model = self_check.check_file(model)
        model = _with_warning(model, STATE_WARNING) if model.keeps_state else model
        model = inner.with_warning(model) if edited else model
        graph = model.graph if output is None else outputs.pick(model.graph, output)
    except InputError as error:
        raise type(error)(f"{path}: {error}{_way_on(error, format)}") from error
    if graph is model.graph:
        return model
    return Model.from_graph(graph, source=archive.to_bytes(graph), format="graph", name=path.stem)


def _way_on(error: InputError, format: str) -> str:
    """What to do about something that is not supported, where the reader's own message does not say."""
    message = str(error)
    if _ADVICE.search(message):
        return ""
    if isinstance(error, LimitError) and "activation" in message:
        return ". Give it a smaller input (--input-shape)"
    if isinstance(error, MixesPatterns):
        return ". Export the model to ONNX with a batch size of 1, if a device runs it so"
    if not isinstance(error, StepError) and "supported" not in message:
        return ""
    if format in ("onnx", "tflite"):
        return ". Keep a tensor before that step (--output), or export the model without it"
    formats = "ONNX or TFLite" if format == "keras" else "ONNX"
    return f". Give the part of the model before that step, or its export to {formats}"


def _with_warning(model: Model, warning: str) -> Model:
    return replace(model, import_warning=". ".join(filter(None, [model.import_warning, warning])))


def _read(path: Path, *, as_model: bool = True) -> bytes:
    suffix = path.suffix.lower()
    try:
        status = path.stat()
        require(stat.S_ISREG(status.st_mode), f"{path} is not a file")
        require(
            not as_model or suffix not in _PICKLES,
            f"{path} is not opened as a model, as a saved module can run code and a state dict has no "
            "layers: give package.module:factory with its weights (--weights), or export to ONNX",
        )
        require(
            not as_model or suffix in SUFFIXES,
            f"{path} is not a model file, whose name ends in one of {', '.join(SUFFIXES)}",
        )
        limits.check(status.st_size, limits.MODEL_BYTES, f"bytes in {path}")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
