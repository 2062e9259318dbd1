"""The patterns to choose from, with their detection matrix: new ones, or those of the user."""

from collections.abc import Collection

from atpg.flow.preparing import Plan, usable_only
from atpg.generators import Candidates, brinks
from atpg.generators.generation import FLOWS
from atpg.generators.small_sets import generate_within


def generate_candidates(plan: Plan, untestable: Collection[int]) -> Candidates:
    options = plan.options
    if options.method in FLOWS and plan.problem.faults.in_hardware().any() and brinks.suit(plan.problem):
        plan.warnings.append(
            "These labels rest on the runtime's own roundings, so that weak faults change them. A good "
            "device that rounds in any other way will fail."
        )
    return generate_within(
        plan.problem,
        options.requirements,
        method=options.method,
        effort=options.effort,
        count=options.count,
        start=plan.inputs if len(plan.inputs) else None,
        untestable=untestable,
    )


def simulate_candidates(plan: Plan, *, only_usable: bool) -> Candidates:
    inputs = usable_only(plan.problem, plan.inputs, plan.warnings) if only_usable else plan.inputs
    drop = plan.options.drop
    return Candidates(inputs, plan.problem.simulate("simulating", inputs, drop=drop), drop)
