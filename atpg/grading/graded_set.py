"""One set of inputs, with what the simulator found it to detect."""

from dataclasses import dataclass, field

import numpy as np

from atpg.compaction.methods import SelectionFacts
from atpg.grading.summary import Curve
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix


@dataclass(frozen=True, eq=False)
class GradedSet:
    """first: int [fault], the first pattern that detects it, or -1. facts: how the set was chosen.

    sample: the positions of the faults that `first` is for, if the set was graded on a sample of the list.
    """

    name: str
    inputs: Array = field(repr=False)
    first: Array = field(repr=False)
    facts: SelectionFacts = field(default_factory=lambda: SelectionFacts())
    sample: Array | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, name: str, inputs: Array, matrix: DetectionMatrix, facts: SelectionFacts | None = None
    ) -> "GradedSet":
        return cls(name, inputs, matrix.first_detections().astype(np.int32), facts or {})

    @property
    def detected(self) -> Array:
        """bool [fault]."""
        return self.first >= 0

    def curve(self) -> Curve:
        """The coverage curve where it rises."""
        places, added = np.unique(self.first[self.detected], return_counts=True)
        return {"patterns": (places + 1).tolist(), "detected": np.cumsum(added).tolist()}
