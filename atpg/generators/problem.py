"""What a generator is asked for, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from atpg.patterns.fragility import fragile
from atpg.patterns.input_space import InputSpace
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator


@dataclass(frozen=True, eq=False)
class Problem:
    """Faults to detect, and the rules that patterns must keep.

    data: real inputs [input, *input shape], to choose from and to start from.
    detections: how many different patterns should detect each fault.
    admit: takes patterns and gives a bool mask of those that may be delivered.
    """

    simulator: BaseSimulator
    faults: FaultList
    observe: Observation
    space: InputSpace
    data: Array | None = field(default=None, repr=False)
    detections: int = 1
    admit: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        model = self.simulator.model
        self.faults.check_model(model)
        if self.detections < 1:
            raise InputError(f"each fault needs at least 1 detection, not {self.detections}")
        object.__setattr__(self, "observe", observation.resolve(self.observe, model))
        if self.data is not None:
            object.__setattr__(self, "data", model.check_patterns(self.data) if len(self.data) else None)

    @property
    def threshold(self) -> float:
        """The lead that a label needs, or the difference that an output must exceed."""
        return observation.threshold(self.observe, self.simulator.model)

    def deliverable(self, values: Array) -> Array:
        """The nearest patterns that a tester can apply, in the model's own shape and type."""
        model = self.simulator.model
        return model.check_patterns(self.space.snap(values).reshape(len(values), *model.input_shape))

    def usable(self, patterns: Array) -> Array:
        """bool [pattern]: it is admitted, and a good device gives one finite response to it for certain."""
        usable = ~fragile(self.simulator, patterns, self.observe)
        if self.admit and usable.any():
            usable[usable] = self.admit(patterns[usable])
        return usable


@dataclass(frozen=True, eq=False)
class Generated:
    """Candidates for compaction, as they will be delivered.

    inputs: [pattern, *input shape], all different. The usable patterns of a set to top up come first.
    matrix: their whole detection matrix, with no fault dropped.
    untestable: the reason for each fault that is proved untestable, by its position in the list.
    stopped: "interrupted" or "time limit" if the work was cut short.
    """

    inputs: Array = field(repr=False)
    matrix: DetectionMatrix
    untestable: dict[int, str] = field(repr=False)
    stopped: str | None
