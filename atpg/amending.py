"""Changing a delivered set under the rules that it was made by, as verification and diagnosis do."""

from dataclasses import dataclass, field

from atpg.flow.stages import grade
from atpg.generators import Problem
from atpg.patterns import arithmetic
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from atpg.progress import StageProgress
from atpg.results.result import Result
from atpg.results.run_folder import RunFolder
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.interface import BaseSimulator


@dataclass(frozen=True, eq=False)
class Amendment:
    """A run's set and its faults.

    sample: the stratified sample that the faults are, if they are one.
    data: real inputs for new patterns to start from.
    """

    folder: RunFolder
    simulator: BaseSimulator
    patterns: PatternSet
    faults: FaultList
    sample: Sample | None = None
    data: Array | None = field(default=None, repr=False)
    seed: int = 0

    def problem(self) -> Problem:
        """The rules for new patterns: the set's own observation, inputs, arithmetic and activation ranges."""
        simulator, patterns = self.simulator, self.patterns
        ranges = (
            arithmetic.ActivationRanges(simulator, self.data, seed=self.seed) if patterns.in_range else None
        )
        admit = arithmetic.admission(simulator, patterns.observe, patterns.arithmetic, ranges)
        space = patterns.space or InputSpace.for_model(simulator.model, data=patterns.inputs)
        return Problem(simulator, self.faults, patterns.observe, space, self.data, self._detections, admit)

    def regrade(self, inputs: Array, *, progress: StageProgress | None = None) -> Result:
        """Grade these inputs as the set's successor."""
        old = self.patterns
        patterns = PatternSet.from_inputs(
            self.simulator,
            inputs,
            observe=old.observe,
            space=old.space,
            arithmetic=old.arithmetic,
            in_range=old.in_range,
        )
        return grade(
            self.simulator,
            patterns,
            faults=self.sample or self.faults,
            data=self.data,
            detections=self._detections,
            compare=False,
            seed=self.seed,
            progress=progress,
        )

    @property
    def _detections(self) -> int:
        return int(self.folder.summary().get("detections", 1))
