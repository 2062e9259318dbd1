"""What a generator is asked for, and what it gives back."""

from dataclasses import dataclass, field
from functools import cached_property

from atpg.compaction.budgets import Room
from atpg.compaction.requirements import Requirements
from atpg.deadline import Deadline
from atpg.devices.guard import Admit, Relabel
from atpg.generators.base.budget import BLOCK, Budget
from atpg.patterns.conditions import Conditions
from atpg.patterns.fragility import fragile
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.text_rules import TextRules
from atpg.patterns.tokenizing import text_port, with_rules
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator

_MATRIX_WORK = 20.0  # the most that a whole matrix of one block of patterns may take


@dataclass(frozen=True, eq=False)
class Problem:
    """Faults to detect, and the rules that patterns must keep. Every stage works on one.

    data: checked real inputs [input, *input shape], to choose from and to start from.
    detections: how many different patterns should detect each fault.
    admit: takes patterns and gives a bool mask of those that may be delivered.
    search_space: where to look for patterns when the conditions state no input space.
    climb_to_brink: new patterns may be on the brink. A set that is topped up can hold some without this.
    of_tiles: each input is a tile, which is repeated over the network's own input.
    relabel: tells which class wins on a runtime for whose sake a pattern is not admitted.
    """

    simulator: BaseSimulator
    faults: FaultList
    conditions: Conditions
    data: Array | None = field(default=None, repr=False)
    detections: int = 1
    admit: Admit | None = None
    seed: int = 0
    deadline: Deadline = field(default_factory=Deadline)
    search_space: InputSpace | None = None
    climb_to_brink: bool = False
    of_tiles: bool = False
    relabel: Relabel | None = None

    @cached_property
    def observe(self) -> Observation:
        return observation.resolve(self.conditions.observe, self.simulator.model)

    @cached_property
    def space(self) -> InputSpace:
        model = self.simulator.model
        space = self.conditions.space or self.search_space or InputSpace.for_model(model)
        return with_rules(space, model, self.data)

    @property
    def text(self) -> TextRules | None:
        """The rules of a model that takes text."""
        rules = self.space.text
        return rules if rules and rules.has_words else None

    @cached_property
    def drop(self) -> int | None:
        """After how many detections a search drops a fault: only where there are many slow ones."""
        model = self.simulator.model
        budget = Budget(model)
        slow = len(self.faults) if budget.large or text_port(model) else self.faults.in_hardware().sum()
        return self.detections if slow * budget.fault_cost(BLOCK) > _MATRIX_WORK else None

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

    def simulate(self, stage: str, inputs: Array, *, drop: int | None = None) -> DetectionMatrix:
        progress = self.deadline.stage(stage)
        return self.simulator.detect(inputs, self.faults, observe=self.observe, drop=drop, progress=progress)

    def pattern_set(self, inputs: Array) -> PatternSet:
        """These inputs, with their expected responses."""
        return PatternSet.under(self.conditions, self.simulator, inputs)

    def room(self, wanted: Requirements, inputs: Array) -> Room:
        """What the budgets leave for a choice among these inputs."""
        if wanted.max_bytes is None:  # the responses, which take a pass, decide only the sizes
            return wanted.room_by_count(len(inputs))
        return wanted.room(self.pattern_set(inputs))


@dataclass(frozen=True, eq=False)
class Candidates:
    """Patterns to choose from, as they would be delivered, with their detection matrix.

    drop: the detections after which the matrix leaves a fault out, if it does.
    """

    inputs: Array = field(repr=False)
    matrix: DetectionMatrix
    drop: int | None = None
