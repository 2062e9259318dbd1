"""Turns real values into the stored integers of a quantised model's input."""

from dataclasses import dataclass

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.model import Model, ModelInfo

_STRAY_SHARE = 0.01  # a converter's range cuts off the tails of good data, but not so many values so far out


@dataclass(frozen=True)
class Quantiser:
    """scale, zero: they broadcast against one pattern. Halves round as the format's own operator does."""

    scale: Array
    zero: Array
    dtype: str
    halves_away: bool

    @classmethod
    def of(cls, model: ModelInfo) -> "Quantiser":
        from faultsim.importers.scales import scales_of

        by_hand = "give --scale and --mean in the place of --quantise"
        if not isinstance(model, Model):
            raise InputError(f"the input's scale is in the model's file: give that, or {by_hand}")
        found = scales_of(model)
        for port in model.inputs:
            if port.name not in found or found[port.name].scale.size != 1:
                raise InputError(f"the model states no single scale for its input {port.name!r}: {by_hand}")
        scale, zero = (
            np.concatenate([np.full(port.size, found[port.name][part].item()) for port in model.inputs])
            for part in (0, 1)
        )
        shape = model.input_shape
        return cls(scale.reshape(shape), zero.reshape(shape), model.input_dtype, model.format == "tflite")

    def __call__(self, reals: Array) -> Array:
        if not np.isfinite(reals).all():
            raise InputError("an input holds NaN or infinity")
        low, high = dtypes.integer_range(self.dtype)
        steps = (reals.astype(np.float32) / self.scale.astype(np.float32)).astype(np.float64)
        whole = (
            np.trunc(steps + np.copysign(0.5, steps)) if self.halves_away else np.rint(steps)
        ) + self.zero
        if np.mean((whole < 2 * low - high) | (whole > 2 * high - low)) > _STRAY_SHARE:
            raise InputError(
                f"the inputs run from {reals.min():g} to {reals.max():g}, far outside the {self.span} that "
                "the model's input holds: state their units, such as with --scale 1/255"
            )
        return np.clip(whole, low, high)

    @property
    def span(self) -> str:
        low, high = ((end - self.zero) * self.scale for end in dtypes.integer_range(self.dtype))
        return f"{low.min():.4g} to {high.max():.4g}"
