"""Keras itself, as the independent implementation, and files as Keras 2 wrote them."""

import functools
import io
import json
import os
import tempfile
from unittest import mock

import h5py
import numpy as np


@functools.cache
def import_keras():
    """Keras on torch. It writes its settings at import, so it is kept away from the user's own."""
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, KERAS_BACKEND="torch", KERAS_HOME=home, KERAS_TORCH_DEVICE="cpu"),
    ):
        import keras
    return keras


def layer(kind, name, inbound=None, **config):
    """A layer's entry. `inbound` is its list of calls, in a Functional model."""
    entry = {"class_name": kind, "config": {"name": name, **config}}
    return entry if inbound is None else {**entry, "name": name, "inbound_nodes": inbound}


def sequential(*layers):
    return {"class_name": "Sequential", "config": {"name": "sequential", "layers": list(layers)}}


def functional(layers, inputs, outputs, name="model"):
    config = {"name": name, "layers": layers, "input_layers": inputs, "output_layers": outputs}
    return {"class_name": "Model", "config": config}


def keras2_file(config, weights, version="2.2.4"):
    """The bytes of an .h5 file. `weights` is {outermost layer: {weight's name: values}}."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["keras_version"] = np.bytes_(version)
        file.attrs["model_config"] = json.dumps(config).encode()
        for owner, named in weights.items():
            group = file.create_group(f"model_weights/{owner}")
            group.attrs["weight_names"] = np.array(list(named), "S")
            for name, values in named.items():
                group[name] = values if isinstance(values, np.ndarray) else np.array(values, np.float32)
    return buffer.getvalue()
