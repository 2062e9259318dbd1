"""The tables of Keras's layers and of its operations on tensors, and the type of what each puts out."""

from dataclasses import replace
from functools import partial

from faultsim.graph.builder import require
from faultsim.importers.keras import (
    activations,
    attention,
    kernels,
    mask_operations,
    masks,
    movement,
    norms,
    recurrent,
)
from faultsim.importers.keras.call import Call, LayerLowering
from faultsim.importers.keras.config import FLOATS, MODELS, Config, policy_of
from faultsim.importers.keras.container import Writer
from faultsim.importers.keras.toolkits import is_builtin
from faultsim.importers.keras.up_sampling import up_sampling
from faultsim.importers.lowering.arithmetic import binary, cast, combine, where
from faultsim.importers.lowering.movement import reshape, unsqueeze
from faultsim.importers.lowering.values import Value


def _merge(fn: str, call: Call) -> Value:
    """An input with fewer axes gets more right after its batch axis."""
    rank = max(x.rank for x in call.inputs)
    widened = (
        reshape(x, (x.shape[0], *(1,) * (rank - x.rank), *x.shape[1:])) if x.varies else x
        for x in call.inputs
    )
    return combine(widened, fn)


def _product(call: Call) -> Value:
    """From Keras 3.4 on, padding counts as 1, and a step that is padding in every input gives 0."""
    if not (call.writer.since(3, 4) and any(call.masks)):
        return _merge("mul", call)
    require(len({x.rank for x in call.inputs}) == 1, "a mask on inputs of several ranks is not supported")
    present = [mask and unsqueeze(mask, [-1]) for mask in call.masks]
    factors = [
        x if mask is None else where(mask, x, call.net.plain(1.0))
        for x, mask in zip(call.inputs, present, strict=True)
    ]
    out = combine(factors, "mul")
    return out if None in present else binary(out, combine(filter(None, present), "max"), "mask")


def _extreme(fn: str, call: Call) -> Value:
    require(not (call.writer.since(3, 4) and any(call.masks)), "a mask on its inputs is not supported")
    return _merge(fn, call)


def _masking(call: Call) -> Value:
    return binary(call.x, unsqueeze(masks.steps_with_values(call), [-1]), "mask")


def _arithmetic(fn: str, call: Call) -> Value:
    ranks = {x.rank for x in call.inputs if x.varies}
    require(len(call.inputs) == 2, f"it takes two operands, not {len(call.inputs)}")
    require(len(ranks) == 1, "it broadcasts along the batch axis, so it mixes patterns")
    return _merge(fn, call)


def _average(call: Call) -> Value:
    return binary(_merge("add", call), len(call.inputs), "div")


def _time_distributed(call: Call) -> Value:
    """The wrapped layer takes the steps as a batch."""
    layer = call.config["layer"]
    require(
        layer["class_name"] not in MODELS, "it wraps a whole model: wrap each of that one's layers instead"
    )
    steps = reshape(call.x, (-1, *call.shape[2:]))
    results = lower_layer(layer, call.wrapped(layer, steps))
    require(len(results) == 1, "it wraps a layer with several outputs")
    out, _ = results[0]
    return reshape(out, (*call.shape[:2], *out.shape[1:]))


def _identity(call: Call) -> Value:
    return call.x


_AUGMENTATIONS = (
    *("Brightness", "ColorDegeneration", "ColorJitter", "Contrast", "ElasticTransform", "Erasing", "Flip"),
    *("GaussianBlur", "Grayscale", "Hue", "Invert", "Perspective", "Rotation", "Saturation", "Sharpness"),
    *("Shear", "Translation", "Zoom"),
)
_TRAINING_ONLY = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("ActivityRegularization", "Identity", *(f"Random{kind}" for kind in _AUGMENTATIONS)),
)
_LAYERS: dict[str, LayerLowering] = {
    **activations.LAYERS,
    **attention.LAYERS,
    **kernels.LAYERS,
    **movement.LAYERS,
    **norms.LAYERS,
    **recurrent.LAYERS,
    **dict.fromkeys(_TRAINING_ONLY, _identity),
    **dict.fromkeys(("UpSampling1D", "UpSampling2D"), up_sampling),
    "Add": partial(_merge, "add"),
    "Subtract": partial(_merge, "sub"),
    "Multiply": _product,
    "Maximum": partial(_extreme, "max"),
    "Minimum": partial(_extreme, "min"),
    "Masking": _masking,
    "Average": _average,
    "TimeDistributed": _time_distributed,
}
# By their names in Keras 3 and in Keras 2. The slices take options, and the others none.
_SLICES: dict[str, LayerLowering] = {
    **dict.fromkeys(("GetItem", "__operators__.getitem"), movement.get_item),
    **dict.fromkeys(("Slice", "slice"), movement.box),
    **dict.fromkeys(("Split", "split"), movement.split),
    "StridedSlice": movement.strided_slice,
}
_DIVISIONS = ("Divide", "TrueDivide", "math.divide", "math.truediv")
_OPERATIONS: dict[str, LayerLowering] = {
    **_SLICES,
    **dict.fromkeys(("Add", "__operators__.add", "math.add"), partial(_arithmetic, "add")),
    **dict.fromkeys(("Subtract", "math.subtract"), partial(_arithmetic, "sub")),
    **dict.fromkeys(("Multiply", "math.multiply"), partial(_arithmetic, "mul")),
    **dict.fromkeys(_DIVISIONS, partial(_arithmetic, "div")),
    "Cast": _identity,
    "Concatenate": movement.LAYERS["Concatenate"],
}
_TAKE_INTEGERS = ("Cast", "Dense", "Embedding", "Normalization", "Rescaling", *_DIVISIONS)


def kind_of(layer: Config, writer: Writer) -> tuple[str, bool]:
    """The class of a layer or the name of an operation on tensors, and whether it is such an operation."""
    kind: str = layer["class_name"]
    config = layer["config"]
    wrapped = kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
    if wrapped or (writer.major >= 3 and "trainable" not in config):
        return config.get("function") or config.get("node_def", {}).get("op", kind), True
    return kind, False


def lower_layer(layer: Config, call: Call) -> list[tuple[Value, str]]:
    """The layer's outputs, each with the type that Keras holds it in."""
    config = layer["config"]
    require(is_builtin(layer), "it is custom code, which is not in the file")
    kind, operation = kind_of(layer, call.writer)
    if operation and kind in mask_operations.OPERATIONS:
        made = mask_operations.OPERATIONS[kind](call)
        return [(made, made.dtype)]
    if operation and kind == "Cast" and config.get("dtype") == "bool":
        return [(masks.as_mask(call.x), "bool")]
    require(not operation or kind in _OPERATIONS, f"the operation {kind!r} is not supported")
    require(operation or kind in _LAYERS, "this kind of layer is not supported")
    for key, value in call.options.items():
        unset = key == "name" or not (any(value) if isinstance(value, list) else value)
        known = kind in _SLICES or (kind in attention.LAYERS and key in attention.OPTIONS)
        require(unset or known, f"it is called with the argument {key!r}, which is not supported")

    given = {x.dtype for x in call.inputs if x.varies}
    if not given <= set(FLOATS) and kind not in _SLICES and kind not in movement.LAYERS:
        require(kind in _TAKE_INTEGERS, "it is given integers: put a Rescaling or a cast before it")
        call = replace(call, inputs=[x if x.floating else cast(x, "float32") for x in call.inputs])
        given = {"float32"}
    if not given <= set(FLOATS):
        require(len(given) == 1, f"its inputs mix the types {sorted(given)}")
        (dtype,) = given
    elif operation and kind != "Cast":
        dtype = "float32" if given == {"float16", "bfloat16"} else max(given, key=FLOATS.index)
    else:
        dtype, quantised = policy_of(config)
        require(dtype in FLOATS, f"it computes in {dtype}, and only floats are supported")
        require(
            quantised is None or (quantised, kind) == ("int8", "Dense"),
            f"its policy is {quantised}, and of Keras's quantised policies only int8 is supported: "
            "quantise the float model to that, or convert it to TFLite",
        )
    result = (_OPERATIONS if operation else _LAYERS)[kind](call)
    return [(value, dtype) for value in (result if isinstance(result, list) else [result])]
