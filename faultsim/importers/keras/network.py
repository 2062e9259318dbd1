"""Walks Sequential, Functional and nested models, in the configurations of Keras 2 and 3."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.errors import ModelError
from faultsim.graph import Graph, Layer, Port
from faultsim.graph.builder import require
from faultsim.importers.channels_last import ChannelsLastBuilder, Value
from faultsim.importers.keras.call import Call
from faultsim.importers.keras.container import Config, Saved, Trail, layer_name
from faultsim.importers.keras.layers import find_lowering
from faultsim.importers.keras.wiring import MODELS, read_wiring, references
from faultsim.importers.malformed import refusing


def lower(saved: Saved) -> Graph:
    model = saved.config
    kind = model["class_name"]
    require(kind in MODELS, f"the model is the custom class {kind!r}, whose code is not in the file")
    builder = ChannelsLastBuilder(channels_last=not _has_channels_first(model))
    ports = _ports(model)
    inputs = builder.input_values(ports)
    walk = _Walk(builder, saved)
    outputs = walk.model(model, inputs, ())
    if _layers(model)[0]["class_name"] != "InputLayer" and kind == "Sequential":
        builder.layers.append(Layer(ports[0].name, "InputLayer", inputs[0].tensor))
    builder.layers += [layer for _, layer in sorted(walk.listed, key=lambda entry: entry[0])]
    declared = None if kind == "Sequential" else model["config"]["output_layers"]
    keyed = isinstance(declared, dict)
    names = list(declared) if isinstance(declared, dict) else [walk.names[value] for value in outputs]
    require(len(set(names)) == len(outputs), "the model's outputs are nested, or one is given twice")
    tensors = {name: builder.plain(value) for name, value in zip(names, outputs, strict=True)}
    return builder.finish(tensors, keyed_outputs=keyed and len(tensors) > 1)


class _Walk:
    """Lowers each call of each layer, and makes its output a site."""

    def __init__(self, builder: ChannelsLastBuilder, saved: Saved) -> None:
        self.listed: list[tuple[list[int], Layer]] = []  # each with its place in the file's list
        self.names: dict[Value, str] = {}
        self._builder = builder
        self._saved = saved
        self._weights: dict[str, list[tuple[str, Array]]] = {}
        self._weight_names: set[str] = set()
        self._calls: Counter[str] = Counter()
        self._steps = 0

    def model(self, model: Config, inputs: list[Value], trail: Trail) -> list[Value]:
        layers = _layers(model)
        if model["class_name"] == "Sequential":
            for position in range(len(layers)):
                inputs = self._layer([*trail, (layers, position)], inputs)
            return inputs
        positions = {layer_name(layer): position for position, layer in enumerate(layers)}
        wiring = read_wiring(model["config"], self._saved.version)
        results = {
            (name, 0): self._layer([*trail, (layers, positions[name])], [value])
            for name, value in zip(wiring.inputs, inputs, strict=True)
        }
        for (name, number), arguments in wiring.calls.items():
            given = [
                results[one[:2]][one[2]] if isinstance(one, tuple) else self._builder.fixed(one)
                for one in arguments
            ]
            results[name, number] = self._layer([*trail, (layers, positions[name])], given)
        return [results[end[:2]][end[2]] for end in wiring.outputs]

    def _layer(self, trail: Trail, inputs: list[Value]) -> list[Value]:
        self._steps += 1
        limits.check(self._steps, limits.MODEL_LAYERS, "layers")
        layers, position = trail[-1]
        layer = layers[position]
        kind = layer["class_name"]
        path = name = "/".join(layer_name(siblings[at]) for siblings, at in trail)
        if kind in MODELS:
            return self.model(layer, inputs, trail)
        if kind == "InputLayer":
            if len(trail) > 1:
                return inputs
            (value,) = inputs
        else:
            self._calls[path] += 1
            name = f"{path}@{self._calls[path]}" if self._calls[path] > 1 else path
            with refusing(f"layer {path!r} ({kind})", locate=True):
                lowering = find_lowering(layer, self._saved.version)
                load = partial(self._load, trail, path)
                call = Call(self._builder, self._saved.version, layer["config"], inputs, load)
                value = self._builder.site(lowering(call), name)
        self.names[value] = name
        self.listed.append(([at for _, at in trail], Layer(name, kind, value.tensor)))
        return [value]

    def _load(self, trail: Trail, path: str, roles: Sequence[str]) -> list[tuple[str, Array]]:
        """A layer's weights under their names in the file or, failing a name of their own, as layer/role."""
        if path not in self._weights:
            stored = self._saved.weights(trail)
            require(len(stored) == len(roles), f"the file has {len(stored)} weights for {', '.join(roles)}")
            self._weights[path] = []
            for role, (name, values) in zip(roles, stored, strict=True):
                if name is None or "/" not in name or name in self._weight_names:
                    name = f"{path}/{role}"
                require(name not in self._weight_names, f"two weights are named {name!r}")
                self._weight_names.add(name)
                self._weights[path].append((name, values))
        return self._weights[path]


def _layers(model: Config) -> list[Config]:
    config = model["config"]
    layers = config if isinstance(config, list) else config["layers"]
    require(bool(layers), "a model has no layers")
    limits.check(len(layers), limits.MODEL_LAYERS, "layers")
    return layers


def _has_channels_first(model: Config) -> bool:
    return any(
        _has_channels_first(layer)
        if layer["class_name"] in MODELS
        else layer["config"].get("data_format") == "channels_first"
        for layer in _layers(model)
    )


def _ports(model: Config) -> list[Port]:
    layers = _layers(model)
    if model["class_name"] != "Sequential":
        named = {layer_name(layer): layer for layer in layers}
        return [_port(named[name]) for name, _, _ in references(model["config"]["input_layers"])]
    if layers[0]["class_name"] in MODELS:
        return _ports(layers[0])
    return [
        _port(layers[0], model["config"].get("build_input_shape") if "layers" in model["config"] else None)
    ]


def _port(layer: Config, built_shape: Sequence[Any] | None = None) -> Port:
    config = layer["config"]
    name = layer_name(layer) + ("" if layer["class_name"] == "InputLayer" else "_input")
    shape = config.get("batch_shape") or config.get("batch_input_shape") or built_shape
    if not shape or not all(type(n) is int for n in shape[1:]):
        raise ModelError(f"the input {name!r} needs a fixed shape, not {shape}")
    dtype = config.get("dtype") or "float32"
    require("float" in str(dtype), f"the input {name!r} has the type {dtype}, and only floats are supported")
    return Port(name, tuple(shape[1:]), "float32")
