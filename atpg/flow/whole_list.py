"""A list that is too long to search on: the search takes a sample, and the set is then graded on all of it.

A list is too long by its size, or for the time limit. What was not simulated in time counts as undetected.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from atpg.flow.preparing import Plan
from atpg.flow.proving import prove_piece
from atpg.grading.graded_set import GradedSet
from atpg.grading.statuses import FaultStatuses
from atpg.grading.summary import SetEntry
from faultsim import long_lists
from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix, FirstDetections
from faultsim.detection.proofs import NOT_SIMULATED, Proofs, ProofsSoFar
from faultsim.faults.fault_list import FaultList
from faultsim.faults.product_list import ProductList
from faultsim.hardware.mapping import Mapping
from faultsim.model import Model

_SIMULATION_SHARE = 0.85  # of the time that is left. The rest is for proofs.
# Under a time limit, the faults of one piece, for each one that was searched on.
_HARDWARE_PIECE = 4
_LARGE_PIECE = 0.125


@dataclass(frozen=True, eq=False)
class GradedList:
    """What is known of a list under the delivered set. drop: as in `FinalSet`."""

    faults: FaultList
    matrix: DetectionMatrix
    proofs: Proofs
    drop: int | None
    not_simulated: int = 0

    def entry(self, delivered: GradedSet, structural: dict[str, Any]) -> SetEntry:
        """That of the delivered set in summary.json."""
        graded = GradedSet.of(delivered.name, delivered.inputs, self.matrix, delivered.facts)
        return FaultStatuses(self.faults, self.proofs).grade(graded, structural)

    def count(self, holds: Callable[[DetectionMatrix], Array]) -> int:
        """Of how many faults something holds. holds: gives bool [fault] for a part of the matrix."""
        return sum(int(holds(self.matrix.of_faults(span)).sum()) for span in self.faults.spans())


def grade_whole_list(plan: Plan, faults: FaultList, inputs: Array, drop: int | None) -> GradedList:
    """Ctrl-C and the time limit end it, and leave what it has found."""
    deadline = plan.problem.deadline
    grading = _Grading(plan, faults, inputs, drop or plan.problem.detections)
    deadline.release()
    deadline.if_time_allows(grading.settle_idle)
    with deadline.share(_SIMULATION_SHARE):
        deadline.if_time_allows(grading.simulate)
    if not deadline.if_time_allows(grading.prove):
        grading.found.cut_short = True
    proofs = grading.found.proofs()
    code = proofs.reasons.index(NOT_SIMULATED)
    not_simulated = sum(np.count_nonzero(proofs.codes[span] == code) for span in faults.spans())
    return GradedList(faults, grading.matrix, proofs, grading.drop, int(not_simulated))


class _Grading:
    def __init__(self, plan: Plan, faults: FaultList, inputs: Array, drop: int) -> None:
        self._plan = plan
        self._faults = faults
        self._inputs = inputs
        self.drop = drop
        form = FirstDetections if drop == 1 and isinstance(faults, ProductList) else DetectionMatrix
        self.matrix = form.empty(len(inputs), len(faults))
        self.found = ProofsSoFar(len(faults), NOT_SIMULATED)
        model = plan.problem.simulator.model
        self._idle: Array | None = None
        if isinstance(faults, ProductList) and isinstance(model, Model) and model.hardware:
            self._idle = Mapping(model.hardware, model.graph).idle

    def settle_idle(self) -> None:
        if isinstance(self._faults, ProductList) and self._idle is not None:
            long_lists.settle_idle(self.found, self._prove, self._faults, self._idle)

    def simulate(self) -> None:
        problem = self._plan.problem
        faults = self._faults
        size = limits.PIECE_FAULTS
        if self._plan.options.time_limit:  # the piece that is under way when the time ends is lost
            share = _HARDWARE_PIECE if problem.faults.in_hardware().any() else _LARGE_PIECE
            size = min(size, math.ceil(share * len(problem.faults)))
        pieces = faults.pieces(size)
        count = len(faults)
        if isinstance(faults, ProductList) and self._idle is not None:
            pieces = faults.pieces(size, ~self._idle)
            count -= int(self._idle.sum()) * len(faults.exemplars)
        detect = partial(problem.simulator.detect, self._inputs, observe=problem.observe, drop=self.drop)
        progress = problem.deadline.stage("simulating the whole list")
        for positions in long_lists.fill_matrix(self.matrix, detect, faults, pieces, count, progress):
            self.found.codes[positions] = 0

    def prove(self) -> bool:
        """True, once it has been through the list."""
        for positions in long_lists.batches(self._faults, self._missed):
            self.found.put(positions, self._prove(self._faults[positions]))
        return True

    def _missed(self, span: slice) -> Array:
        missed = (self.found.codes[span] == 0) & ~self.matrix.of_faults(span).detected()
        if self._idle is not None:
            pes = self._faults.locate(span.start + np.flatnonzero(missed))[1]
            missed[missed] = ~self._idle.ravel()[pes]
        return np.asarray(missed)

    def _prove(self, piece: FaultList) -> Proofs:
        problem = self._plan.problem
        problem.deadline.check()
        return prove_piece(replace(self._plan, problem=replace(problem, faults=piece)))
