"""A model's configuration: its layers, where each one is, and the type that each computes in."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from faultsim.base import limits
from faultsim.graph.builder import require

Config = dict[str, Any]
Trail = Sequence[tuple[Sequence[Config], int]]
"""Where a layer is: for each model from the outermost in, its layers and a position among them."""

MODELS = ("Sequential", "Functional", "Model")
FLOATS = ("float16", "bfloat16", "float32", "float64")


class Policy(NamedTuple):
    """The type of a layer's results, and how its weights are quantised, such as "int8", if they are."""

    dtype: str
    quantised: str | None = None


def policy_of(config: Config) -> Policy:
    stated = config.get("dtype") or "float32"
    if isinstance(stated, dict):
        parts = stated["config"]
        stated = f"{parts['mode']}_from_{parts['source_name']}" if "mode" in parts else parts["name"]
    mode, _, name = stated.rpartition("_from_")
    # The suffix and "infer" are TensorFlow's spellings from before mixed precision was settled.
    name = name.removeprefix("mixed_").removesuffix("_with_float32_vars")
    name = "float32" if name in ("infer", "_infer") else name
    return Policy(name, mode or None)


def layer_name(layer: Config) -> str:
    name = layer.get("name") or layer["config"]["name"]
    require(isinstance(name, str), f"a layer's name must be text, not {name!r}")
    return name


def layers_of(model: Config) -> list[Config]:
    config = model["config"]
    layers = config if isinstance(config, list) else config["layers"]
    require(bool(layers), "a model has no layers")
    limits.check(len(layers), limits.MODEL_LAYERS, "layers")
    return layers


def leaves(model: Config, trail: Trail = ()) -> Iterator[Trail]:
    """Every layer that is no model itself."""
    layers = layers_of(model)
    for position, layer in enumerate(layers):
        here = [*trail, (layers, position)]
        yield from leaves(layer, here) if layer["class_name"] in MODELS else [here]


def all_layers(model: Config) -> list[Config]:
    return [layers[position] for *_, (layers, position) in leaves(model)]


def names_on(trail: Trail) -> list[str]:
    return [layer_name(layers[position]) for layers, position in trail]
