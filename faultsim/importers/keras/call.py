"""What a layer's lowering is given. Shapes and axes are Keras's own, with the batch axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape
from faultsim.graph.builder import require
from faultsim.graph.channels_last import ChannelsLastBuilder
from faultsim.importers.keras.config import Config
from faultsim.importers.keras.container import Writer
from faultsim.importers.lowering import movement
from faultsim.importers.lowering.values import Lowering, Value

Load = Callable[[Sequence[str], Sequence[str], Sequence[str]], dict[str, Value]]
"""Takes roles, optional roles, and the folders of a .keras archive that hold them. Gives weights by role."""


@dataclass(frozen=True)
class Call:
    """One use of a layer.

    options: what it is called with, other than tensors.
    channels_first: some layer of the model has its channels first.
    masks: for each input, bool [batch, step]: the steps that are not padding. None where it has no mask.
    attention_mask: the keys that each query may see, if it is called with that.
    inner_site: makes a tensor inside the layer a site, under a name that follows the layer's own.
    """

    net: Lowering
    builder: ChannelsLastBuilder
    writer: Writer
    config: Config
    inputs: Sequence[Value]
    options: Mapping[str, Any]
    load: Load
    channels_first: bool
    masks: Sequence[Value | None]
    attention_mask: Value | None
    inner_site: Callable[[Value, str], Value]

    @property
    def x(self) -> Value:
        require(len(self.inputs) == 1, f"it takes one input, not {len(self.inputs)}")
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.x.shape

    @property
    def channel_axis(self) -> int:
        return 1 if self.config.get("data_format") == "channels_first" else -1

    @property
    def spatial_axes(self) -> range:
        return range(2, self.x.rank) if self.channel_axis == 1 else range(1, self.x.rank - 1)

    def image(self) -> Value:
        """The input with its channels on axis 1, as the shared image operators take it."""
        return movement.move_axis(self.x, self.channel_axis, 1)

    def in_own_layout(self) -> Value:
        """The input, for a layer after which the channels no longer belong to an image."""
        return replace(self.x, tensor=self.builder.keep_channels_last(self.x.emit()))

    def from_image(self, image: Value) -> Value:
        """An image operator's result in the layer's own layout."""
        return movement.move_axis(image, 1, self.channel_axis)

    def weights(
        self, roles: Mapping[str, bool], optional: Sequence[str] = (), folders: Sequence[str] = ("",)
    ) -> dict[str, Value]:
        """The weights by role. `roles` is in Keras's order, and says which ones this layer has."""
        present = [role for role, used in roles.items() if used]
        found = self.load(present, optional, folders) if present else {}
        whole = [
            weight.label
            for role, weight in found.items()
            if "int" in weight.dtype and role != "count" and (role != "kernel" or "kernel_scale" not in found)
        ]
        require(not whole, f"the weights {whole} are quantised: export the model to TFLite")
        return found

    def wrapped(self, layer: Config, x: Value) -> "Call":
        """The call of the one layer that this one wraps, whose weights are among this one's."""
        prefix = f"{layer['config']['name']}/"

        def load(roles: Sequence[str], optional: Sequence[str], folders: Sequence[str]) -> dict[str, Value]:
            found = self.load(
                [prefix + role for role in roles],
                [prefix + role for role in optional],
                [f"layer/{folder}" for folder in folders],
            )
            return {role.removeprefix(prefix): weight for role, weight in found.items()}

        return replace(self, config=layer["config"], inputs=[x], load=load, masks=[None])

    def sizes(self, key: str, default: int = 1) -> list[int]:
        """An option with one number for each spatial axis."""
        value = self.config.get(key) or default
        return [int(n) for n in (value if isinstance(value, list) else [value] * len(self.spatial_axes))]

    def axes(self) -> list[int]:
        """The `axis` option, counted from the front."""
        axis = self.config.get("axis", -1)
        if axis is None:
            return []
        rank = self.inputs[0].rank
        listed = axis if isinstance(axis, list) else [axis]
        self.require_no_batch_axis(listed, rank)
        return sorted(n % rank for n in listed)

    @staticmethod
    def require_no_batch_axis(axes: Sequence[int], rank: int) -> None:
        for axis in axes:
            require(0 < abs(axis) < rank, f"the axis {axis} is the batch axis or out of range")

    def spread_over(self, axes: Sequence[int]) -> list[int]:
        """The shape in which values for these axes broadcast against the input."""
        return [size if axis in axes else 1 for axis, size in enumerate(self.shape)][1:]

    def numbers(self, key: str, default: float = 0.0) -> Array:
        """An option, which Keras may have written as a wrapped array or scalar."""
        value = self.config.get(key, default)
        if isinstance(value, dict):
            value = value.get("config", value)["value"]
        return np.asarray(value, np.float64)

    def number(self, key: str, default: float = 0.0) -> float:
        return float(self.numbers(key, default).item())


LayerLowering = Callable[[Call], Value | list[Value]]
