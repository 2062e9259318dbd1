"""Each TFLite operator against LiteRT's reference kernels: integers bit for bit."""

import numpy as np
import pytest

import faultsim
from faultsim.importers.loading import load_bytes
from faultsim.runtimes import LiteRT
from tests.support.tflite_files import RELU, RELU6, SAME, VALID, RandomFile

IMAGE = (7, 6, 4)


def image(file):
    """An image that has been through an operator, which moves its channels to the front."""
    x = file.activation(IMAGE, is_input=True)
    options = {"padding": VALID, "strideH": 1, "strideW": 1, "filterHeight": 1, "filterWidth": 1}
    return file.operator("MAX_POOL_2D", [x], file.activation(IMAGE, like=x), "Pool2D", **options)


def conv(kernel, out, depthwise=False, **options):
    def build(file):
        x, axis = file.activation(IMAGE, is_input=True), 3 * depthwise
        kind, table = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        inputs = [x, *file.weights(x, kernel, axis)]
        file.operator(kind, inputs, file.activation(out), table, **{"strideH": 1, "strideW": 1, **options})

    return build


def dense(width, out, per_channel=False, **options):
    def build(file):
        x = image(file)
        inputs = [x, *file.weights(x, (out[-1], width), per_channel=per_channel)]
        file.operator("FULLY_CONNECTED", inputs, file.activation(out), "FullyConnected", **options)

    return build


def single(kind, out=IMAGE, constants=(), table=None, rescaled=False, steps=None, **options):
    """An operator on an image. `steps` is the (scale, int8 zero point) that its kernel demands."""

    def build(file):
        x = image(file)
        quant = steps and (steps[0], steps[1] + 128 * (file.dtype == "uint8"))
        result = file.activation(out, quant, like=None if rescaled or steps else x)
        file.operator(kind, [x, *map(file.constant, constants)], result, table, **options)

    return build


def pair(kind, table, shape=IMAGE, constant=False, **options):
    def build(file):
        x = image(file)
        y = (
            file.constant(file.values(shape), (0.03, 9))
            if constant
            else file.activation(shape, is_input=True)
        )
        out = file.activation(IMAGE, (0.5, 7) if kind == "MUL" else None)
        file.operator(kind, [x, y], out, table, **options)

    return build


def concatenation(file):
    x = image(file)
    y = file.activation((7, 6, 2), like=x, is_input=True)
    file.operator("CONCATENATION", [x, y], file.activation((7, 6, 6), like=x), "Concatenation", axis=3)


def split(file):
    x = image(file)
    halves = [file.activation((7, 6, 2), like=x) for _ in range(2)]
    file.operator("SPLIT", [file.constant(3), x], halves, "Split", numSplits=2)


def float_ends(file):
    x = file.operator("QUANTIZE", [file.input((1, *IMAGE))], file.activation(IMAGE))
    file.operator("DEQUANTIZE", [x], file.tensor((1, *IMAGE)))


def retyped(rescaled):
    def build(file):
        x, other = image(file), {"int8": "uint8", "uint8": "int8"}[file.dtype]
        scale, zero = file.quants[x]
        quant = (0.047, 100) if rescaled else (scale, zero + (128 if other == "uint8" else -128))
        file.operator("QUANTIZE", [x], file.tensor((1, *IMAGE), other, quant))

    return build


def packed_weights(dtype):
    def build(file):
        stored = file.constant(file.rng.uniform(-99, 99, (5, 168)).astype(dtype), (0.01, 3))
        inputs = [image(file), file.operator("DEQUANTIZE", [stored], file.tensor((5, 168))), -1]
        file.operator("FULLY_CONNECTED", inputs, file.activation([5]), "FullyConnected")

    return build


def folded_batch(file):
    """How the converter writes a dense layer on a tensor with more than two axes."""
    x = image(file)
    rows = file.tensor((42, 4), file.dtype, file.quants[x])
    inputs = [file.operator("RESHAPE", [x, file.constant([42, 4])], rows), *file.weights(x, (3, 4))]
    y = file.operator(
        "FULLY_CONNECTED", inputs, file.tensor((42, 3), file.dtype, (0.05, 3)), "FullyConnected"
    )
    file.operator("RESHAPE", [y, file.constant([1, 7, 6, 3])], file.activation((7, 6, 3), (0.05, 3)))


WINDOW = {"table": "Pool2D", "filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 1}
RESIZE = {"out": (10, 15, 4), "constants": [[10, 15]], "table": "ResizeNearestNeighbor"}
ANY_TYPE = {
    "conv": conv((5, 2, 3, 4), (4, 3, 5), padding=SAME, strideH=2, strideW=2, fusedActivationFunction=RELU6),
    "dilated conv": conv((5, 3, 2, 4), (3, 5, 5), padding=VALID, dilationHFactor=2),
    "grouped conv": conv((6, 3, 3, 2), (7, 6, 6), padding=SAME),
    "depthwise": conv((1, 3, 2, 8), (7, 6, 8), depthwise=True, padding=SAME, depthMultiplier=2),
    "dense": dense(168, [40], fusedActivationFunction=RELU),
    "dense per channel": dense(168, [40], per_channel=True),
    "dense on pixels": dense(4, (7, 6, 9), keepNumDims=True),
    "folded batch": folded_batch,
    "max pool": single("MAX_POOL_2D", (4, 6, 4), padding=SAME, fusedActivationFunction=RELU, **WINDOW),
    "mean pool": single("AVERAGE_POOL_2D", (4, 6, 4), padding=SAME, **WINDOW),
    "add": pair("ADD", "Add", fusedActivationFunction=RELU),
    "add a constant": pair("ADD", "Add", [4], constant=True),
    "sub": pair("SUB", "Sub"),
    "mul": pair("MUL", "Mul", (1, 1, 4), fusedActivationFunction=RELU6),
    "mean": single("MEAN", [4], [[1, 2]], "Reducer", rescaled=True),
    "mean, kept": single("MEAN", (1, 1, 4), [[1, 2]], "Reducer", rescaled=True, keepDims=True),
    "mean of rows": single("MEAN", (6, 4), [[1]], "Reducer"),
    "max": single("REDUCE_MAX", (7, 6), [[-1]], "Reducer"),
    **{kind: single(kind, rescaled=True) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")},
    "leaky relu": single("LEAKY_RELU", table="LeakyRelu", rescaled=True, alpha=0.2),
    "logistic": single("LOGISTIC", steps=(1 / 256, -128)),
    "tanh": single("TANH", steps=(1 / 128, 0)),
    "softmax": lambda file: file.softmax(image(file), IMAGE, beta=0.7),
    "pad": single("PAD", (10, 6, 5), [[[0, 0], [1, 2], [0, 0], [1, 0]]]),
    "transpose": single("TRANSPOSE", (6, 4, 7), [[0, 2, 3, 1]]),
    "slice": single("SLICE", (3, 4, 4), [[0, 1, 2, 0], [1, 3, -1, 4]]),
    "strided slice": single(
        "STRIDED_SLICE",
        (3, 3),
        [[0, -2, 0, 3], [1, 0, 0, 0], [1, 1, 2, -1]],
        "StridedSlice",
        endMask=4,
        shrinkAxisMask=2,
    ),
    "expand": single("EXPAND_DIMS", (7, 1, 6, 4), [2]),
    "resize": single("RESIZE_NEAREST_NEIGHBOR", **RESIZE),
    "resize by centres": single("RESIZE_NEAREST_NEIGHBOR", halfPixelCenters=True, **RESIZE),
    "resize by corners": single("RESIZE_NEAREST_NEIGHBOR", alignCorners=True, **RESIZE),
    "concatenation": concatenation,
    "split": split,
}
INTEGERS = {"float ends": float_ends, "retyped": retyped(False), "rescaled": retyped(True)}
FLOATS = {
    **{kind: single(kind) for kind in ("HARD_SWISH", "ELU", "ABS", "NEG", "EXP", "LOG_SOFTMAX")},
    **{kind: pair(kind, None) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")},
    "gelu": single("GELU", table="Gelu", approximate=True),
    "div": pair("DIV", "Div", [4], constant=True),
    "prelu": pair("PRELU", None, (1, 1, 4), constant=True),
    "sum": single("SUM", (7, 4), [[2]], "Reducer"),
    "float16 weights": packed_weights("float16"),
    "int8 weights": packed_weights("int8"),
}
CASES = [
    pytest.param(build, dtype, id=f"{name}, {dtype}")
    for dtype, own in {"float32": FLOATS, "int8": INTEGERS, "uint8": INTEGERS}.items()
    for name, build in (ANY_TYPE | own).items()
]


@pytest.mark.parametrize(("build", "dtype"), CASES)
def test_an_operator_equals_the_reference_kernel(build, dtype, seeds=range(3), device="cpu"):
    for seed in seeds:
        file = RandomFile(dtype, seed)
        build(file)
        model = load_bytes(file.to_bytes(), "tflite", name="case")
        shape = (40, *model.input_shape)
        patterns = file.values(shape) if model.input_dtype == dtype else file.rng.normal(0, 3, shape)
        patterns = model.check_patterns(patterns)
        outputs = LiteRT(model.source).run(list(model.split_inputs(patterns).values()))
        expected = np.concatenate(list(outputs.values()), axis=1)
        found = faultsim.Simulator(model, device=device, threads=1).good_responses(patterns)
        assert len(np.unique(expected)) > 4
        if dtype == "float32":
            np.testing.assert_allclose(
                found, expected, rtol=1e-4, atol=1e-5 * max(np.median(abs(expected)), 10)
            )
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_sums_next_to_a_rounding_edge_fall_on_the_same_side(kind, dtype, per_channel):
    """With a tiny multiplier, the place of the edge shows every bit of it."""
    channels, zero = 256, 128 * (dtype == "uint8")
    for seed in range(6):
        file = RandomFile(dtype, seed)
        scales = file.rng.uniform([1e-4, 1e-4, 0.1], [2e-4, 2e-4, 0.2]).astype(np.float32).astype(float)
        edge = round((-1) ** seed * 100.5 * scales[2] / scales[0] / scales[1])
        shape, axis, table = {
            "CONV_2D": ((channels, 1, 1, 1), 0, "Conv2D"),
            "DEPTHWISE_CONV_2D": ((1, 1, 1, channels), 3, "DepthwiseConv2D"),
            "FULLY_CONNECTED": ((channels, 1), 0, "FullyConnected"),
        }[kind]
        each = np.ones(channels if per_channel and dtype == "int8" else 1)
        inputs = [
            file.activation([1] * (len(shape) - 1), (scales[0], zero), is_input=True),
            file.constant(np.ones(shape, dtype), (each * scales[1], 0, axis)),
            file.constant(np.arange(-128, 128, dtype=np.int32) + edge, (each * scales[0] * scales[1], 0)),
        ]
        out = file.activation([*[1] * (len(shape) - 2), channels], (scales[2], zero))
        file.operator(kind, inputs, out, table, **({"strideH": 1, "strideW": 1} if len(shape) > 2 else {}))
        model = load_bytes(file.to_bytes(), "tflite", name="edge")
        pattern = np.full((1, *model.input_shape), zero, dtype)
        (expected,) = LiteRT(model.source).run([pattern]).values()
        assert len(np.unique(expected)) == 2
        found = faultsim.Simulator(model, device="cpu", threads=1).good_responses(pattern)
        np.testing.assert_array_equal(found, expected)
