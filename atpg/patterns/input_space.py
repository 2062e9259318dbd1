"""The inputs that a tester can apply: a range and, optionally, a grid."""

from dataclasses import dataclass

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape
from faultsim.errors import InputError
from faultsim.model import ModelInfo


@dataclass(frozen=True)
class InputSpace:
    """Every input element lies from `low` to `high` and, with `levels`, on that many even steps."""

    low: float
    high: float
    levels: int | None = None

    def __post_init__(self) -> None:
        if not -np.finfo(np.float32).max < self.low < self.high < np.finfo(np.float32).max:
            raise InputError(f"the input range needs finite ends, low first, not {self.low:g} {self.high:g}")
        if self.levels is not None and self.levels < 2:
            raise InputError(f"the input needs at least 2 levels, not {self.levels}")

    @classmethod
    def for_model(
        cls,
        model: ModelInfo,
        *,
        data: Array | None = None,
        input_range: tuple[float, float] | None = None,
        levels: int | None = None,
    ) -> "InputSpace":
        """The stated range, else an integer input's own, else the data's, else 0 to 1.

        Data that lies outside a stated range is refused: it is almost always in other units.
        """
        whole = None if model.input_dtype == "float32" else dtypes.integer_range(model.input_dtype)
        seen = (float(data.min()), float(data.max())) if data is not None and data.size else None
        low, high = input_range or whole or (seen if seen and seen[0] < seen[1] else (0.0, 1.0))
        space = cls(float(low), float(high), levels or (int(high - low) + 1 if whole else None))
        if whole and (low < whole[0] or high > whole[1] or low % 1 or space.step % 1):
            raise InputError(
                f"the model takes whole numbers from {whole[0]} to {whole[1]}, "
                f"and {space.levels} levels from {low:g} to {high:g} are not such numbers"
            )
        slack = 1e-4 * (high - low)
        if input_range and seen and (seen[0] < low - slack or seen[1] > high + slack):
            raise InputError(
                f"the data runs from {seen[0]:g} to {seen[1]:g}, outside the input range "
                f"{low:g} to {high:g}: scale the data, or state its range"
            )
        return space

    @property
    def step(self) -> float:
        """The distance between levels, or 0 with no grid."""
        return (self.high - self.low) / (self.levels - 1) if self.levels else 0.0

    def snap(self, values: Array) -> Array:
        """The nearest inputs that can be applied, as float32."""
        clipped = np.clip(np.nan_to_num(np.asarray(values, np.float64), nan=self.low), self.low, self.high)
        if self.levels:
            clipped = self.low + np.rint((clipped - self.low) / self.step) * self.step
        return clipped.astype(np.float32)

    def random(self, count: int, shape: Shape, rng: np.random.Generator) -> Array:
        """Uniform noise [count, *shape]."""
        half = self.step / 2
        return self.snap(rng.uniform(self.low - half, self.high + half, (count, *shape)))
