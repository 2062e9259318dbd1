"""Walks Sequential, Functional and nested models, in the configurations of Keras 1 to 3."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from faultsim.base import limits
from faultsim.errors import ModelError
from faultsim.graph import Graph, Layer, Port
from faultsim.graph.builder import require
from faultsim.graph.channels_last import ChannelsLastBuilder
from faultsim.importers.examples import how_to_give
from faultsim.importers.keras.call import Call
from faultsim.importers.keras.config import (
    FLOATS,
    MODELS,
    Config,
    Trail,
    all_layers,
    layer_name,
    layers_of,
    names_on,
    policy_of,
)
from faultsim.importers.keras.container import Saved
from faultsim.importers.keras.layers import kind_of, lower_layer
from faultsim.importers.keras.masks import Masks, Named, as_mask
from faultsim.importers.keras.wiring import read_wiring, references
from faultsim.importers.lowering.values import Batch, Lowering, Value, failing_as

_INPUT_TYPES = (*FLOATS, "uint8", "int8", "int16", "int32", "int64", "bool")


def lower(saved: Saved) -> Graph:
    model = saved.config
    kind = model["class_name"]
    ports = declared_ports(model)
    if saved.input_shapes:
        ports = [replace(port, shape=tuple(one)) for port, one in zip(ports, saved.input_shapes, strict=True)]
    for port in ports:
        fixed = all(type(n) is int and n > 0 for n in port.shape)
        way_on = how_to_give([one.name for one in ports])
        require(fixed, f"the input {port.name!r} needs a fixed shape, not {port.shape}: {way_on}")
    builder = ChannelsLastBuilder()
    if len(types := {port.dtype for port in ports}) > 1 and types <= set(FLOATS):
        ports = [replace(port, dtype="float32") for port in ports]
    walk = _Walk(builder, saved)
    inputs = walk.inputs(ports)
    outputs = walk.model(model, inputs, ())
    if layers_of(model)[0]["class_name"] != "InputLayer" and kind == "Sequential":
        builder.layers.append(Layer(ports[0].name, "InputLayer", inputs[0].emit()))
    builder.layers += [layer for _, layer in sorted(walk.listed, key=lambda entry: entry[0])]
    declared = None if kind == "Sequential" else model["config"]["output_layers"]
    keyed = isinstance(declared, dict)
    require(
        all(value in walk.names for value in outputs),
        "an output that is a mask is not supported: export the model without it",
    )
    names = list(declared) if isinstance(declared, dict) else [walk.names[value] for value in outputs]
    require(
        len(set(names)) == len(outputs),
        "the model's outputs are nested, or one is given twice: give them as one flat list",
    )
    tensors = {name: value.emit() for name, value in zip(names, outputs, strict=True)}
    return builder.finish(tensors, keyed_outputs=keyed and len(tensors) > 1)


class _Walk:
    """Lowers each call of each layer, and makes its output a site."""

    def __init__(self, builder: ChannelsLastBuilder, saved: Saved) -> None:
        self.listed: list[tuple[list[int], Layer]] = []  # each with its place in the file's list
        self.names: dict[Value, str] = {}
        self._builder = builder
        self._net = Lowering(1, recognises=False, builder=builder)
        formats = [layer["config"].get("data_format") for layer in all_layers(saved.config)]
        self._channels_first = "channels_first" in formats
        self._saved = saved
        self._masks = Masks(saved.writer)
        self._weights: dict[str, dict[str, Value]] = {}
        self._weight_names: set[str] = set()
        self._calls: Counter[str] = Counter()
        self._steps = 0

    def inputs(self, ports: Sequence[Port]) -> list[Value]:
        require(bool(ports), "the model has no input")
        values = self._net.inputs(ports)
        for value in values:
            self._count_channels(value.emit())
        return values

    def model(self, model: Config, inputs: list[Value], trail: Trail) -> list[Value]:
        layers = layers_of(model)
        if model["class_name"] == "Sequential":
            for position in range(len(layers)):
                inputs = self._layer([*trail, (layers, position)], inputs)
            return inputs
        positions = {layer_name(layer): position for position, layer in enumerate(layers)}
        wiring = read_wiring(model["config"], self._saved.writer.major)
        results = {
            (name, 0): self._layer([*trail, (layers, positions[name])], [value])
            for name, value in zip(wiring.inputs, inputs, strict=True)
        }
        for (name, number), arguments in wiring.calls.items():
            given = [
                results[one[:2]][one[2]] if isinstance(one, tuple) else self._net.plain(one)
                for one in arguments
            ]
            masks = {
                key: [one and results[one[:2]][one[2]] for one in named]
                for key, named in wiring.masks[name, number].items()
            }
            results[name, number] = self._layer(
                [*trail, (layers, positions[name])], given, wiring.options[name, number], masks
            )
        return [results[end[:2]][end[2]] for end in wiring.outputs]

    def _layer(
        self,
        trail: Trail,
        inputs: list[Value],
        options: Mapping[str, Any] | None = None,
        masks: Named | None = None,
    ) -> list[Value]:
        self._steps += 1
        limits.check(self._steps, limits.MODEL_LAYERS, "layers")
        layers, position = trail[-1]
        layer = layers[position]
        kind = layer["class_name"]
        path = "/".join(names_on(trail))
        options = options or {}
        masks = masks or {}
        if kind in MODELS:
            for key in ("training", "mask"):
                value = options.get(key)
                unset = not (any(value) if isinstance(value, list) else value)
                require(unset, f"model {path!r} is called with the argument {key!r}, which is not supported")
            for x, mask in zip(inputs, masks.get("mask", ()), strict=False):
                self._masks.attach(x, mask)
            return self.model(layer, inputs, trail)
        if kind == "InputLayer":
            if len(trail) > 1:
                return inputs
            (value,) = inputs
            outputs = {path: value}
        else:
            with failing_as(f"layer {path!r} ({kind})"):
                outputs = self._called(trail, inputs, options, masks)
        for name, value in outputs.items():
            if value.dtype != "bool":
                self.names[value] = name
                self.listed.append(([at for _, at in trail], Layer(name, kind, value.emit())))
        return list(outputs.values())

    def _called(
        self, trail: Trail, inputs: list[Value], options: Mapping[str, Any], masks: Named
    ) -> dict[str, Value]:
        """The outputs of one call of a layer, by name."""
        layers, position = trail[-1]
        layer = layers[position]
        path = "/".join(names_on(trail))
        self._calls[path] += 1
        name = f"{path}@{self._calls[path]}" if self._calls[path] > 1 else path
        kind, is_operation = kind_of(layer, self._saved.writer)
        kind = "operation" if is_operation else kind  # they neither take masks nor pass them on
        (attention_mask,) = masks.get("attention_mask", [None])

        def inner_site(value: Value, part: str) -> Value:
            return self._site(value, f"{name}/{part}", policy_of(layer["config"]).dtype)

        call = Call(
            self._net,
            self._builder,
            self._saved.writer,
            layer["config"],
            inputs,
            options,
            partial(self._load, trail),
            self._channels_first,
            self._masks.enter(kind, inputs, masks),
            attention_mask and as_mask(attention_mask),
            inner_site,
        )
        results = lower_layer(layer, call)
        outputs = {}
        for count, (value, dtype) in enumerate(results):
            own = f"{name}:{count}" if count else name
            is_mask = value.dtype == "bool"
            require(value.varies or is_mask, "its result is empty, or does not depend on the input")
            outputs[own] = value if is_mask else self._site(value, own, dtype)
        self._masks.leave(kind, call, [value for value, _ in results], list(outputs.values()))
        return outputs

    def _site(self, value: Value, name: str, dtype: str) -> Value:
        tensor = self._builder.name(value.shaped(value.shape[1:]), name)
        self._builder.tensors[tensor] = replace(self._builder.tensors[tensor], dtype=dtype)
        self._count_channels(tensor)
        return Value(self._net, value.shape, dtype, True, Batch(0), tensor)

    def _count_channels(self, tensor: str) -> None:
        if not self._channels_first:
            self._builder.count_channels_last(tensor)

    def _load(
        self, trail: Trail, roles: Sequence[str], optional: Sequence[str], folders: Sequence[str]
    ) -> dict[str, Value]:
        """A layer's weights under their names in the file or, failing a name of their own, as layer/role."""
        if (path := "/".join(names_on(trail))) in self._weights:
            return self._weights[path]
        first_use, stored = self._saved.store.weights(trail, folders)
        if (owner := "/".join(names_on(first_use))) not in self._weights:
            found = _roles_of([name for name, _ in stored], roles, optional)
            self._weights[owner] = {}
            for role in (one for one in [*roles, *optional] if one in found):
                name, values = stored[found.index(role)]
                if name is None or "/" not in name or name in self._weight_names:
                    name = f"{owner}/{role}"
                require(name not in self._weight_names, f"two weights are named {name!r}")
                self._weight_names.add(name)
                self._weights[owner][role] = self._net.weight(name, values)
        return self._weights.setdefault(path, self._weights[owner])


def _roles_of(names: Sequence[str | None], roles: Sequence[str], optional: Sequence[str]) -> list[str]:
    """The role of each stored weight. An .h5 file has the trainable ones first, so names beat the order."""
    known = [*roles, *optional]
    paths = [f"/{name or ''}".removesuffix(":0") for name in names]
    found = [next((role for role in known if path.endswith(f"/{role}")), "") for path in paths]
    if not ({*roles} <= {*found} <= {*known} and len({*found}) == len(found)):
        found = list(roles)
        if len(names) > len(roles):
            found += [role for role in optional if role.endswith("alpha")]
    require(len(names) == len(found), f"the file has {len(names)} weights for {', '.join(found)}")
    return found


def declared_ports(model: Config) -> list[Port]:
    """The inputs, with None for a size that the file leaves free."""
    kind = model["class_name"]
    require(
        kind in MODELS,
        f"the model is the custom class {kind!r}, whose code is not in the file: export it to ONNX or TFLite",
    )
    layers = layers_of(model)
    if model["class_name"] != "Sequential":
        named = {layer_name(layer): layer for layer in layers}
        return [_port(named[name]) for name, _, _ in references(model["config"]["input_layers"])]
    if layers[0]["class_name"] in MODELS:
        return declared_ports(layers[0])
    return [
        _port(layers[0], model["config"].get("build_input_shape") if "layers" in model["config"] else None)
    ]


def _port(layer: Config, built_shape: Sequence[Any] | None = None) -> Port:
    config = layer["config"]
    name = layer_name(layer) + ("" if layer["class_name"] == "InputLayer" else "_input")
    shape = config.get("batch_shape") or config.get("batch_input_shape") or built_shape
    if not shape:
        raise ModelError(f"the input {name!r} needs a fixed shape, and has none: build the model first")
    dtype = config.get("input_dtype") or config.get("dtype")
    dtype = dtype if isinstance(dtype, str) and "_" not in dtype else "float32"  # else the layer's policy
    require(
        dtype in _INPUT_TYPES,
        f"the input {name!r} has the type {dtype}, not one of {', '.join(_INPUT_TYPES)}: "
        "give the part of the model after its preprocessing",
    )
    return Port.of_input(name, tuple(shape[1:]), dtype)
