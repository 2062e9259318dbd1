"""The formats that are plain arrays: raw binary, CSV, and ONNX test-data folders."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from atpg.exporters.parts import Files, Shipment
from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.detection.signature import output_dtype
from faultsim.graph import Port
from faultsim.io.tables import write_table
from faultsim.model import Model
from faultsim.runtimes import Slot, batch_of


def expected(shipment: Shipment) -> Array:
    """int32 labels [pattern, 1], or outputs [pattern, output] of `output_dtype`."""
    checker = shipment.checker
    if checker.by_label:
        return checker.patterns.expected.astype(np.int32).reshape(-1, 1)
    return checker.expected_outputs.astype(output_dtype(checker.model))


def little_endian(values: Array) -> bytes:
    return values.astype(values.dtype.newbyteorder("<")).tobytes()


def _input_arrays(shipment: Shipment) -> dict[str, Array]:
    """The joined rows, each input in its own type if those differ, and the levels of channels' own grids."""
    found = {"inputs": shipment.inputs}
    found |= {f"input_{number}": part for number, part in enumerate(shipment.typed_inputs)}
    space = shipment.checker.patterns.space
    if space and space.channels and shipment.levels is not None:
        found["levels"] = shipment.levels
    return found


def binary(shipment: Shipment) -> Files:
    parts = {f"{name}.bin": part for name, part in _input_arrays(shipment).items()}
    parts["expected.bin"] = expected(shipment)
    if network := shipment.program:
        parts |= {"weights.bin": network.weights, "biases.bin": network.biases}
    layout = {
        name: {"dtype": part.dtype.name, "shape": list(part.shape), "byte_order": "little"}
        for name, part in parts.items()
    }
    return Files({name: little_endian(part) for name, part in parts.items()}, {"layout": layout})


def tables(shipment: Shipment) -> Files:
    wanted = expected(shipment)
    titles = ["label"] if shipment.checker.by_label else [f"output_{n}" for n in range(wanted.shape[1])]
    columns = {
        f"{name}.csv": {f"input_{n}": column for n, column in enumerate(part.reshape(len(part), -1).T)}
        for name, part in _input_arrays(shipment).items()
    }
    columns["expected.csv"] = {"pattern": np.arange(len(wanted)), **dict(zip(titles, wanted.T, strict=True))}
    if network := shipment.program:
        columns["weights.csv"] = {
            "output_channel": np.arange(len(network.biases)),
            "bias": network.biases,
            **{f"weight_{k}": column for k, column in enumerate(network.weights.T)},
        }
    with tempfile.TemporaryDirectory() as scratch:
        for name, table in columns.items():
            write_table(Path(scratch, name), table)
        return Files({name: Path(scratch, name).read_bytes() for name in columns})


def onnx_test_data(shipment: Shipment) -> Files:
    """test_data_set_N/input_I.pb and output_I.pb, as ONNX's own test runners read them."""
    import onnx

    from atpg.programs.onnx_file import to_onnx

    model = shipment.checker.model
    contents = dict[str, bytes]()
    declared: dict[str, Any] = {}
    notes = ["The folders hold the good outputs. An ONNX test runner compares them with its own tolerance."]
    if shipment.program:
        contents["model.onnx"] = to_onnx(shipment.program)
    elif isinstance(model, Model) and model.format == "onnx":
        contents["model.onnx"] = model.source
    if contents:
        graph = onnx.load_from_string(contents["model.onnx"]).graph
        declared = {port.name: port.type.tensor_type for port in (*graph.input, *graph.output)}
    else:
        notes.append(
            f"There is no ONNX file of {model.name} here: add the one that you deploy as model.onnx."
        )

    def add(kind: str, ports: Sequence[Port], joined: Array) -> None:
        parts = np.split(joined, np.cumsum([port.size for port in ports])[:-1], axis=1)
        for place, (port, part) in enumerate(zip(ports, parts, strict=True)):
            stated = declared.get(port.name) or onnx.TypeProto.Tensor()
            shape = tuple(max(size.dim_value, 0) for size in stated.shape.dim)
            dtype = bool if stated.elem_type == onnx.TensorProto.BOOL else dtypes.STORED[port.dtype]
            for number, values in enumerate(part.reshape(len(part), *port.shape)):
                batch = batch_of(values, Slot(port.name, shape, "float64")).astype(dtype)
                tensor = onnx.numpy_helper.from_array(batch, port.name)
                contents[f"test_data_set_{number}/{kind}_{place}.pb"] = tensor.SerializeToString()

    add("input", model.inputs, shipment.inputs)
    add("output", model.outputs, shipment.outputs)
    facts = {"labels": shipment.checker.patterns.expected.tolist()} if shipment.checker.by_label else {}
    return Files(contents, facts, tuple(notes))
