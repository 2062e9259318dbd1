"""Inner tensors as outputs. They are written into the model's file, which the device must then run."""

from collections.abc import Sequence
from dataclasses import replace

from faultsim.graph.builder import require
from faultsim.importers import outputs
from faultsim.model import Model, ModelInfo


def check_format(format: str, taps: Sequence[str]) -> None:
    require(
        not taps or format in ("tflite", "onnx"),
        "inner tensors (--tap) can be put out of TFLite and ONNX files only: give the device's file",
    )


def tflite_file(data: bytes, output: str | int | None, taps: Sequence[str]) -> bytes:
    """With `output` alone in the place of its own outputs, and then with the taps."""
    from faultsim.importers.tflite import editing, with_one_output

    names = own = editing.output_names(data)
    if output is not None:
        inner = output not in own and output in editing.computed_tensors(data)
        names = [str(output) if inner else own[outputs.position(own, output)]]
    names = list(dict.fromkeys([*names, *taps]))
    if len(names) == 1 and names[0] in own:
        return with_one_output(data, names[0])
    return data if names == own else editing.with_outputs(data, names)


def onnx_file(data: bytes, taps: Sequence[str]) -> bytes:
    from faultsim.importers.onnx import editing

    return editing.with_taps(data, list(dict.fromkeys(taps))) if taps else data


def with_warning(model: Model) -> Model:
    if not has_inner_outputs(model):
        return model
    warning = "The device must run the model's file in the run's folder, which puts out inner tensors"
    return replace(model, import_warning=". ".join(filter(None, [model.import_warning, warning])))


def has_inner_outputs(model: ModelInfo) -> bool:
    """Whether we made its file from the user's, to put out inner tensors. The file itself says so."""
    if isinstance(model, Model) and model.format == "tflite":
        from faultsim.importers.tflite import editing as tflite_editing

        return tflite_editing.has_inner_outputs(model.source)
    if isinstance(model, Model) and model.format == "onnx":
        from faultsim.importers.onnx import editing as onnx_editing

        return onnx_editing.has_inner_outputs(model.source)
    return False
