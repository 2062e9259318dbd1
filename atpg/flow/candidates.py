"""The patterns to choose from, with their detection matrix: new ones, or those of the user."""

import numpy as np

from atpg.flow.preparing import Plan, usable_only
from atpg.generators import Candidates
from atpg.generators.small_sets import generate_within
from faultsim.detection.proofs import UNUSED, Proofs

# Of the time that is left. There, simulating the delivered set can take as long as the search did.
_SHARE_WITH_DROPPING = 0.55


def generate_candidates(plan: Plan, proofs: Proofs) -> Candidates:
    options = plan.options
    wanted = options.requirements.for_search(len(proofs.codes), len(proofs), int(proofs.having(UNUSED).sum()))
    if plan.targets.fresh:  # the goals are for other faults, so meeting them on the sample is not enough
        wanted = wanted.budgets_only()
    with plan.problem.deadline.share(_SHARE_WITH_DROPPING if plan.problem.drop else 1.0):
        return generate_within(
            plan.problem,
            wanted,
            method=options.method,
            effort=options.effort,
            count=options.count,
            start=plan.inputs if len(plan.inputs) else None,
            untestable=np.flatnonzero(proofs.proved).tolist(),
        )


def simulate_candidates(plan: Plan, *, only_usable: bool) -> Candidates:
    inputs = usable_only(plan.problem, plan.inputs, plan.warnings) if only_usable else plan.inputs
    drop = plan.options.drop
    return Candidates(inputs, plan.problem.simulate("simulating", inputs, drop=drop), drop)
