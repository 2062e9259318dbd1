"""Classifiers that put out a label: alone, or beside their scores."""

import math
from dataclasses import replace

import numpy as np
import onnx

from faultsim.graph.builder import require
from faultsim.importers.lowering import functions, indexing, movement
from faultsim.importers.lowering.values import Value
from faultsim.importers.onnx.call import Call, Operator

_PASSING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_LOOKUPS = ("ArrayFeatureExtractor", "Gather")


def keep_scores(graph: onnx.GraphProto) -> bool:
    """Make scores that a ZipMap names a plain output, and drop labels that only repeat other outputs.

    Returns whether the graph changed.
    """
    makers = {name: node for node in graph.node for name in node.output}

    def source(name: str) -> onnx.NodeProto:
        node = onnx.NodeProto()
        for _ in makers:  # a damaged file may go round in a circle
            node = makers.get(name, onnx.NodeProto())
            if node.op_type not in (*_PASSING, *_LOOKUPS) or len(node.input) <= (node.op_type in _LOOKUPS):
                break
            looked_up = node.op_type in _LOOKUPS and node.input[0] not in makers
            name = node.input[looked_up]
        return node

    ports = []
    for port in graph.output:
        node = source(port.name)
        whole = port.type.tensor_type.elem_type != onnx.TensorProto.FLOAT
        if node.op_type == "ZipMap" and node.input:
            ports.append(onnx.ValueInfoProto(name=node.input[0]))
        elif node.op_type != "ArgMax" and not (node.op_type == "Binarizer" and whole):
            ports.append(onnx.ValueInfoProto.FromString(port.SerializeToString()))
    if not ports or ports == list(graph.output):
        return False
    del graph.output[:]
    graph.output.extend(ports)
    return True


def _argmax(call: Call) -> Value:
    x = call[0]
    axis = x.axis(call.get("axis", 0))
    require(
        x.varies and x.apart([axis]).local.count(1) >= x.rank - 1 and x.local[axis] == x.shape[axis] > 1,
        "it must choose from one vector of scores. Pick the tensor before the ArgMax as the output",
    )
    keep = bool(call.get("keepdims", 1))
    return indexing.largest_place(x, axis, keepdims=keep, last=bool(call.get("select_last_index")))


def _concat(call: Call) -> Value:
    """A binary classifier may put out (1 - p, p), where p is the sigmoid of its one score."""
    out = movement.concat(call.inputs, call.get("axis"))
    builder = call.net.builder
    if len(call.inputs) != 2 or math.prod(out.local) != 2 or not (call[0].varies and call[1].varies):
        return out
    maker = builder.node(call[1].emit())
    no = call[0].curves.get(call[1].emit())
    if maker and maker.attrs.get("fn") == "sigmoid" and no and np.allclose(no.points, 1 - functions.GRID):
        out = replace(out, tensor=builder.reshape(out.emit(), out.own_shape))
        builder.mark_label(out.emit(), call[1].emit())
    return out


OPERATORS: dict[str, Operator] = {"ArgMax": _argmax, "Concat": _concat}
