"""Layers that are not Keras's own. For those of well-known toolkits, a refusal names the way on."""

import re
from typing import Any

from faultsim.errors import ModelError
from faultsim.importers.keras.config import Config

# A pattern for "module:class", and what to do about it.
_TOOLKITS = {
    r"(?i:hgq)|:(H(Quantize|Dense|Conv[12]D|Activation|Add)|FixedPointQuantizer|UnaryLUT)": (
        "HGQ: convert the model to QONNX, which is read, and give the .onnx file"
    ),
    r"qkeras|[:>](Q(Dense|Conv|Depthwise|Separable|Activation|Adaptive|Batch|Average|Global)|quantized_)": (
        "QKeras: convert the model to QONNX with qonnx.converters.from_keras(model, "
        "output_path='model.onnx'), which is in qonnx 0.4, and give that file"
    ),
    r"[:>]Quantize(Wrapper|Layer)": (
        "TensorFlow's quantisation-aware training: convert the model with tf.lite.TFLiteConverter, "
        "and give the .tflite file"
    ),
    r"[:>]PruneLowMagnitude": "TensorFlow's pruning: save the result of its strip_pruning(model)",
}


def is_builtin(entry: Config) -> bool:
    """A user's class or function may have the name of one of Keras's, and do something else."""
    return str(entry.get("module") or "keras").partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def refuse_toolkits(model: Config) -> None:
    classes = _classes(model)
    for pattern, advice in _TOOLKITS.items():
        if found := next((one for one in classes if re.search(pattern, one)), None):
            raise ModelError(f"{found.partition(':')[2][:80]} is from {advice}")


def _classes(nest: Any) -> list[str]:
    if not isinstance(nest, dict | list):
        return []
    own = (
        [f"{nest.get('module')}:{nest['class_name']}"]
        if isinstance(nest, dict) and "class_name" in nest
        else []
    )
    return own + [
        one for part in (nest.values() if isinstance(nest, dict) else nest) for one in _classes(part)
    ]
