"""A network as the kernels see it: a list of steps, each with the arrays that it reads."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from faultsim.base.arrays import Array, Shape
from faultsim.engines.native.kernels.records import Op
from faultsim.graph import Node


@dataclass
class Step:
    """fields: the values of its `STEP` record. Arrays among them become addresses."""

    op: Op
    inputs: tuple[int, ...]
    shape: Shape
    fields: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    whole: bool = False  # it holds faulty values, and not differences
    values: Array | None = None  # for bounds: those of a constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def plane(self) -> int:
        return self.size // self.channels

    @property
    def width(self) -> int:
        return self.shape[-1] if len(self.shape) > 2 else 1

    @property
    def work(self) -> int:
        """About how many operations on vectors it takes when everything has changed."""
        factors = ("group_inputs", "kernel_y", "kernel_x", "taps", "length")
        terms = math.prod(self.fields.get(name, 1) for name in factors)
        return int(self.size * (terms + 8))


class ParamUse(NamedTuple):
    """A node's parameter, which starts at `offset` in the `params` of a step."""

    node: Node
    role: str
    step: int
    offset: int


@dataclass
class Program:
    """steps[0] is the input. `places` has the step of each tensor, and `uses` the readers of each weight."""

    steps: list[Step] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)
    uses: dict[str, list[ParamUse]] = field(default_factory=dict)
    scores: int = 0
    output: int = 0

    def last_uses(self) -> list[int]:
        """For each step, the last one that reads it. The verdict, which reads two, comes after them all."""
        last = list(range(len(self.steps)))
        for number, step in enumerate(self.steps):
            for source in step.inputs:
                last[source] = number
        last[self.scores] = last[self.output] = len(self.steps)
        return last
