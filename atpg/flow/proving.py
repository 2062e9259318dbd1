"""Proofs for the faults that no candidate detects.

They follow the search because a solver looks at the clock, and so must not steer what a seed has to repeat.
"""

from functools import partial

import numpy as np

from atpg.flow.options import PROOF_SECONDS
from atpg.flow.preparing import Plan
from atpg.generators import Candidates, allowance

_SHARE_OF_SEARCH = 0.2


def prove_missed(plan: Plan, candidates: Candidates) -> dict[int, str]:
    """The reason for each fault that no input in the space detects, by its position in the list."""
    problem, options, deadline = plan.problem, plan.options, plan.problem.deadline
    missed, space, seconds = (
        np.flatnonzero(~candidates.matrix.detected()),
        problem.conditions.space,
        options.proof_time,
    )
    if seconds is None:
        seconds = max(PROOF_SECONDS * options.effort, _SHARE_OF_SEARCH * allowance(problem, options.effort))
    if space is None or not seconds or not len(missed):
        return {}

    def prove() -> dict[int, str]:
        deadline.stage("proving")
        shape = problem.simulator.model.input_shape
        low, high = (np.full(shape, end, np.float32) for end in space.ends(shape)[:2])
        proofs = problem.simulator.prove(
            problem.faults[missed],
            low,
            high,
            observe=problem.observe,
            time_limit=min(seconds, deadline.seconds_left / 3),
            # Not the stage's own reporter: at the time limit that would throw away the proofs so far.
            progress=partial(deadline.progress, "proving"),
        )
        return {int(missed[at]): reason for at, reason in proofs.items()}

    return deadline.if_time_allows(prove) or {}
