"""Proofs for the faults that no candidate detects.

They follow the search, which leaves them few faults. Those for an accelerator come first, as they spare the
search thousands of faults that it cannot settle.
"""

import math
from functools import partial

import numpy as np

from atpg.deadline import TIME_LIMIT
from atpg.flow.options import PROOF_SECONDS
from atpg.flow.preparing import Plan
from atpg.generators import Problem, allowance
from atpg.generators.base.budget import Budget
from atpg.patterns.input_space import proof_range
from faultsim.base.arrays import Array
from faultsim.detection.proofs import Proofs

_SHARE_OF_SEARCH = 0.2
_LARGE_WORK = 1.0  # for interval bounds alone: no tighter ones get through a large network
_TOO_LARGE = 0.25  # the cost of a pattern, past which even those take gigabytes
_HARDWARE_WORK = 600.0  # more than the gates of a PE need
_BOUNDS_WORK = 0.2


def prove_hardware(plan: Plan) -> Proofs:
    """For the faults in an accelerator, before any pattern is made."""
    return _in_hardware(plan, np.ones(len(plan.problem.faults), bool))


def prove_missed(plan: Plan, missed: Array, of_hardware: Proofs | None = None) -> Proofs:
    """For the faults bool [fault] that no pattern detects. of_hardware: from `prove_hardware`, if it ran."""
    problem = plan.problem
    effort = plan.options.effort
    work = plan.options.proof_time
    if work is None:
        work = PROOF_SECONDS * effort
        budget = Budget(problem.simulator.model)
        if budget.large:
            work = _LARGE_WORK * effort if budget.pattern_cost < _TOO_LARGE else 0.0
        elif of_hardware is not None and not problem.text:  # no bound passes an embedding
            work = max(work, _SHARE_OF_SEARCH * allowance(problem, effort))
    if of_hardware is None:
        of_hardware = _in_hardware(plan, missed)
    return of_hardware.adding(_prove(problem, missed & ~problem.faults.in_hardware(), work))


def prove_by_bounds(plan: Plan, of_hardware: Proofs) -> Proofs:
    """With the quickest proofs for the model's faults, for a search that would aim at them in every round."""
    work = _BOUNDS_WORK if plan.options.proof_time is None else min(_BOUNDS_WORK, plan.options.proof_time)
    return of_hardware.adding(_prove(plan.problem, ~plan.problem.faults.in_hardware(), work))


def prove_piece(plan: Plan) -> Proofs:
    """For all the faults of the plan, which are missed ones of a longer list."""
    return prove_missed(plan, np.ones(len(plan.problem.faults), bool))


def _in_hardware(plan: Plan, wanted: Array) -> Proofs:
    work = _HARDWARE_WORK if plan.options.proof_time is None else plan.options.proof_time
    return _prove(plan.problem, wanted & plan.problem.faults.in_hardware(), work)


def _prove(problem: Problem, wanted: Array, work: float) -> Proofs:
    deadline = problem.deadline
    none = Proofs.none(len(wanted))
    if not work or not wanted.any():
        return none

    def prove() -> Proofs:
        deadline.stage("proving")
        seconds = deadline.seconds_left
        return problem.simulator.prove(
            problem.faults[wanted],
            *proof_range(problem.conditions.space, problem.simulator.model),
            observe=problem.observe,
            time_limit=work,
            stop_after=seconds / 3 if seconds < math.inf else None,
            # Not the stage's own reporter: at the time limit that would throw away the proofs so far.
            progress=partial(deadline.progress, "proving"),
        )

    proofs = deadline.if_time_allows(prove)
    if proofs is None:
        return Proofs(none.codes, cut_short=True)
    if proofs.cut_short:
        deadline.stopped = deadline.stopped or TIME_LIMIT
    return none.adding(proofs, np.flatnonzero(wanted))
