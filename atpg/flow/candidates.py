"""The patterns to choose from, with their detection matrix: new ones, or those of the user."""

from collections.abc import Collection

from atpg import generators
from atpg.flow.preparing import Plan, usable_only
from atpg.generators import Candidates


def generate_candidates(plan: Plan, untestable: Collection[int]) -> Candidates:
    options = plan.options
    return generators.generate(
        plan.problem,
        method=options.method,
        effort=options.effort,
        count=options.count,
        max_patterns=plan.limit,
        min_coverage=options.min_coverage,
        start=plan.inputs if len(plan.inputs) else None,
        untestable=untestable,
    )


def simulate_candidates(plan: Plan, *, only_usable: bool) -> Candidates:
    inputs = usable_only(plan.problem, plan.inputs, plan.warnings) if only_usable else plan.inputs
    drop = plan.options.drop
    return Candidates(inputs, plan.problem.simulate("simulating", inputs, drop=drop), drop)
