"""The ONNX importer."""

import numpy as np
import onnx
from onnx import numpy_helper

from faultsim.errors import ModelError
from faultsim.graph import Graph, GraphBuilder, Port


def read(data: bytes) -> Graph:
    """The graph of an ONNX file."""
    graph = onnx.load_from_string(data).graph
    b = GraphBuilder()
    const = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    ports = [
        Port(i.name, tuple(d.dim_value for d in i.type.tensor_type.shape.dim[1:]), "float32")
        for i in graph.input
        if i.name not in const
    ]
    env = dict(zip([port.name for port in ports], b.inputs(ports), strict=True))
    for node in graph.node:
        op, names = node.op_type, [name for name in node.input if name]
        a = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        x = env[names[0]]
        params = [b.param(name, const[name]) for name in names[1:] if name in const]
        values = [const[name].tolist() for name in names[1:] if name in const]
        window = {key: a.get(key) for key in ("strides", "pads", "dilations")}
        if op == "Conv":
            y = b.conv(x, *params, groups=a.get("group", 1), **window)
        elif op == "Gemm" and a.get("transB"):
            y = b.dense(x, *params)
        elif op == "BatchNormalization":
            y = b.batchnorm(x, *params, eps=a.get("epsilon", 1e-5))
        elif op == "Relu":
            y = b.relu(x)
        elif op == "Clip":
            y = b.unary(x, "clip", *values)
        elif op in ("Sigmoid", "Tanh"):
            y = b.unary(x, op.lower())
        elif op == "MaxPool":
            y = b.pool(x, "max", a["kernel_shape"], **window)
        elif op == "GlobalAveragePool":
            y = b.reduce(x, "mean", (1, 2), keepdims=True)
        elif op == "Flatten":
            y = b.reshape(x, (b.tensors[x].size,))
        elif op in ("Add", "Sub", "Div"):
            other = names[1]
            if other in const:
                shape = const[other].shape[-len(b.shape(x)) :]
                env[other] = b.constant(b.param(other, const[other], shape=shape))
            y = b.binary(x, env[other], op.lower())
        elif op == "Slice":
            y = x
            for start, end, axis, step in zip(*values, strict=True):
                y = b.take(y, axis - 1, np.arange(b.shape(y)[axis - 1])[start:end:step])
        elif op == "Pad":
            y, rank = x, len(b.shape(x)) + 1
            for axis, size in enumerate(b.shape(x)):
                pads = values[0][axis + 1 :: rank]
                if any(pads):
                    y = b.take(y, axis, np.pad(np.arange(size), pads, constant_values=-1))
        else:
            raise ModelError(f"unsupported operator {op}")
        env[node.output[0]] = b.name(y, node.output[0])
    return b.finish({out.name: env[out.name] for out in graph.output})
