"""Proofs for the faults that no candidate detects.

They follow the search, which leaves them few faults. The quickest ones and those for an accelerator come
first, as they spare the search faults that it would aim at in every round.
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
_QUICK_WORK = 0.2


def prove_first(plan: Plan) -> Proofs:
    """Before any pattern is made: all proofs for an accelerator's faults, and the quickest for the rest."""
    problem = plan.problem
    of_hardware = _in_hardware(plan, np.ones(len(problem.faults), bool))
    if problem.text:
        return of_hardware
    work = min(_QUICK_WORK, _work(plan, searched=True))
    return of_hardware.adding(_prove(problem, ~problem.faults.in_hardware(), work))


def prove_missed(plan: Plan, missed: Array, first: Proofs | None = None) -> Proofs:
    """For the faults bool [fault] that no pattern detects. first: from `prove_first`, if a search ran."""
    work = _work(plan, searched=first is not None)
    known = _in_hardware(plan, missed) if first is None else first
    wanted = missed & ~known.proved & ~plan.problem.faults.in_hardware()
    return known.adding(_prove(plan.problem, wanted, work))


def prove_piece(plan: Plan) -> Proofs:
    """For all the faults of the plan, which are missed ones of a longer list."""
    return prove_missed(plan, np.ones(len(plan.problem.faults), bool))


def _work(plan: Plan, *, searched: bool) -> float:
    """For the model's own faults. searched: the few that a search leaves deserve more."""
    problem = plan.problem
    effort = plan.options.effort
    if plan.options.proof_time is not None:
        return plan.options.proof_time
    budget = Budget(problem.simulator.model)
    if budget.large:
        return _LARGE_WORK * effort if budget.pattern_cost < _TOO_LARGE else 0.0
    if searched and not problem.text:  # no bound passes an embedding
        return max(PROOF_SECONDS * effort, _SHARE_OF_SEARCH * allowance(problem, effort))
    return PROOF_SECONDS * effort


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
