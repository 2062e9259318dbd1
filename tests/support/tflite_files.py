"""Writes and edits TFLite files with LiteRT's own schema classes."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import faultsim
from faultsim.runtimes import LiteRT

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


class TfliteFile:
    """Tensors are known by their numbers. `quant` is (scales, zero points), with an axis if per channel."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape, dtype="float32", quant=None, name=None):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, dtype.upper())
        if quant and "int" in dtype:
            scales, zeros = np.broadcast_arrays(np.ravel(quant[0]), quant[1])
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = scales.tolist(), zeros.tolist()
            tensor.quantization.quantizedDimension = quant[2] if len(quant) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", quant=None, name=None):
        self.graph.inputs.append(self.tensor(shape, dtype, quant, name))
        return self.graph.inputs[-1]

    def constant(self, values, quant=None, name=None):
        values = np.asarray(values, np.int32) if isinstance(values, list | int) else values
        number, buffer = self.tensor(values.shape, values.dtype.name, quant, name), schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return number

    def operator(self, kind, inputs, output, table=None, **options):
        """`table` is the name of the options' table, without "Options"."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs = self.graph.outputs = output if isinstance(output, list) else [output]
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
            for key, value in options.items():
                getattr(operator.builtinOptions, key)  # a mistyped option must not pass
                setattr(operator.builtinOptions, key, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return output

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class RandomFile(TfliteFile):
    """A file of one activation type, with random weights, scales and zero points."""

    def __init__(self, dtype, seed=0):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.quants = {}

    def activation(self, shape, quant=None, *, like=None, name=None, is_input=False):
        zero = int(self.rng.integers(-40, 40)) + 128 * (self.dtype == "uint8")
        quant = self.quants[like] if like is not None else quant or (self.rng.uniform(0.02, 0.1), zero)
        number = (self.input if is_input else self.tensor)((1, *shape), self.dtype, quant, name)
        self.quants[number] = quant
        return number

    def values(self, shape):
        if self.dtype == "float32":
            return self.rng.normal(size=shape).astype(np.float32)
        span = np.iinfo(self.dtype)
        return self.rng.integers(span.min, span.max, shape, self.dtype, endpoint=True)

    def weights(self, x, shape, axis=0, *, per_channel=True, name="w"):
        """A kernel with its output channels along `axis`, and their bias."""
        channels = shape[axis]
        if self.dtype == "float32":
            return self.constant(self.values(shape), name=name), self.constant(self.values(channels))
        scales = self.rng.uniform(0.001, 0.004, channels if per_channel and self.dtype == "int8" else 1)
        kernel = self.constant(self.values(shape), (scales, 120 * (self.dtype == "uint8"), axis), name)
        bias = self.rng.integers(-3000, 3000, channels, np.int32)
        return kernel, self.constant(bias, (scales * self.quants[x][0], 0), f"{name}.bias")

    def conv(self, x, channels, shape, name="conv"):
        """A 3 by 3 convolution with a ReLU, from `channels` to `shape`, which keeps the image's size."""
        inputs = [x, *self.weights(x, (shape[-1], 3, 3, channels), name=f"{name}.w")]
        options = {"padding": SAME, "strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}
        return self.operator("CONV_2D", inputs, self.activation(shape, name=name), "Conv2D", **options)

    def softmax(self, x, shape, beta=1.0):
        out = self.activation(shape, (1 / 256, -128 * (self.dtype == "int8")), name="softmax")
        return self.operator("SOFTMAX", [x], out, "Softmax", beta=beta)


def small_classifier(dtype):
    """[6, 5, 2] -> conv [6, 5, 4] -> flat -> logits [3] -> softmax."""
    file = RandomFile(dtype)
    x = file.conv(file.activation((6, 5, 2), name="image", is_input=True), 2, (6, 5, 4))
    x = file.operator("RESHAPE", [x, file.constant([1, 120])], file.activation([120], like=x, name="flat"))
    inputs = [x, *file.weights(x, (3, 120), per_channel=False, name="logits.w")]
    x = file.operator("FULLY_CONNECTED", inputs, file.activation([3], name="logits"), "FullyConnected")
    file.softmax(x, [3])
    return file


def flipped(data, name, position, bit, itemsize):
    """The file with one bit changed in the element at a flat position of the constant `name`."""
    edited = bytearray(data)
    model = schema.Model.GetRootAs(edited)
    graph = model.Subgraphs(0)
    (tensor,) = (
        one for one in map(graph.Tensors, range(graph.TensorsLength())) if one.Name() == name.encode()
    )
    model.Buffers(tensor.Buffer()).DataAsNumpy()[position * itemsize + bit // 8] ^= 1 << bit % 8
    return bytes(edited)


def check_weight_flips(model, patterns, *, per_weight):
    """Assert that random flips in every weight give LiteRT's outputs, and count those that change some."""
    rng, rows, expected = np.random.default_rng(0), [], []
    for site in (site for site in model.sites.values() if site.kind == "weight"):
        itemsize = np.dtype(site.dtype).itemsize
        for position, bit in rng.integers([site.size, 8 * itemsize], size=(per_weight, 2)).tolist():
            rows.append((site.name, np.unravel_index(position, site.shape), "flip", bit))
            runtime = LiteRT(flipped(model.source, site.name, position, bit, itemsize))
            expected += runtime.run([patterns]).values()
    simulator, faults = faultsim.Simulator(model, threads=1), faultsim.FaultList.of(model, rows)
    (good,) = LiteRT(model.source).run([patterns]).values()
    np.testing.assert_array_equal(simulator.outputs(patterns).reshape(good.shape), good)
    for row, found, wanted in zip(rows, simulator.responses(patterns, faults), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, err_msg=str(row))
    differs = (np.array(expected) != good).any(axis=2).T
    matrix = simulator.detect(patterns, faults, observe=faultsim.Exact())
    np.testing.assert_array_equal(matrix.to_numpy(), differs)
    return differs.any(axis=0).sum()
