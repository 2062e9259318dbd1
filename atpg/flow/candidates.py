"""The patterns to choose from, with their detection matrix: new ones, or those of the user."""

from atpg import generators
from atpg.flow.preparing import Plan, usable_only
from atpg.generators import Candidates


def generate_candidates(plan: Plan) -> Candidates:
    options = plan.options
    return generators.generate(
        plan.problem,
        method=options.method,
        effort=options.effort,
        count=options.count,
        max_patterns=plan.limit,
        min_coverage=options.min_coverage,
        start=plan.inputs if len(plan.inputs) else None,
    )


def simulate_candidates(plan: Plan, *, only_usable: bool) -> Candidates:
    inputs = usable_only(plan.problem, plan.inputs, plan.warnings) if only_usable else plan.inputs
    return Candidates(inputs, plan.problem.simulate("simulating", inputs, drop=plan.options.drop))
