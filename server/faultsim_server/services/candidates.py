"""Pattern sets that clients bring: what they claim is checked, and their coverage is found here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import atpg
from atpg.flow.options import RunOptions
from atpg.flow.user_patterns import read_patterns
from atpg.patterns.checking import Checker
from atpg.patterns.conditions import COARSE
from atpg.patterns.fragility import fragile
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.remote import decode_conditions
from atpg.progress import StageProgress
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator
from faultsim_proto.v1.pattern_sets_pb2 import TestConditions

if TYPE_CHECKING:
    from atpg.results.result import Result


@dataclass(frozen=True, eq=False)
class Candidate:
    """The message of pattern_sets.proto, with None for what it leaves unset."""

    simulator: BaseSimulator
    inputs: Array
    expected: Array | None
    faults: FaultList | None
    data: Array | None
    conditions: TestConditions
    criteria: list[str] | None
    proof_time: float

    def grade(self, progress: StageProgress, *, to_deliver: bool) -> "Result":
        """A set that is `to_deliver` may hold no pattern that a good device fails."""
        simulator, model = self.simulator, self.simulator.model
        if not len(self.inputs):
            raise InputError("there are no patterns")
        conditions = decode_conditions(self.conditions, classifier=model.classifier).for_model(model)
        sent = PatternSet.under(conditions, simulator, self.inputs)
        conditions, inputs, _ = read_patterns(model, sent, RunOptions())
        applied = PatternSet.under(conditions, simulator, inputs)
        checker = Checker.of(simulator, applied)
        if self.expected is not None:
            _refuse(
                checker.failing(checker.check_responses(self.expected)),
                "the model does not give the expected response to",
            )
        if to_deliver:
            _refuse(
                fragile(simulator, applied.inputs, applied.observe),
                "a good device may fail",
                "; `atpg compact` leaves them out",
            )
            if applied.arithmetic in COARSE:
                rounded = simulator.rounded_responses(applied.inputs, applied.arithmetic)
                _refuse(checker.failing(rounded), f"a good device in {applied.arithmetic} fails")
        return atpg.grade(
            simulator,
            sent,
            data=self.data,
            faults=self.faults,
            proof_time=self.proof_time,
            criteria=self.criteria,
            compare=False,
            progress=progress,
        )


def _refuse(bad: Array, problem: str, remedy: str = "") -> None:
    if bad.any():
        positions = np.flatnonzero(bad)
        raise InputError(
            f"{problem} {len(positions):,} of the patterns, the first at position {positions[0]}{remedy}"
        )
