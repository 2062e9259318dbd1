"""The last stage: grades the delivered set and the others, and puts the result together."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial

from atpg.compaction.requirements import device_bytes
from atpg.flow.compacting import Delivery
from atpg.flow.preparing import Plan
from atpg.grading.comparison import baseline_sets
from atpg.grading.graded_set import GradedSet
from atpg.grading.output_view import output_view
from atpg.grading.population import estimate
from atpg.grading.statuses import FaultStatuses
from atpg.grading.structure import measure_sets
from atpg.grading.summary import FORMAT_VERSION, SetEntry, Summary
from atpg.results.result import Result
from faultsim.detection import observation


def grade_delivery(
    plan: Plan, delivery: Delivery, untestable: Mapping[int, str], *, baselines: bool = False
) -> Result:
    """Every headline figure comes from `delivery.matrix`, the simulation of the set as it is delivered."""
    others = baseline_sets(plan.problem, len(delivery.delivered.inputs)) if baselines else []
    return plan.problem.deadline.must_finish(partial(_result, plan, delivery, untestable, others))


def _result(
    plan: Plan, delivery: Delivery, untestable: Mapping[int, str], others: Sequence[GradedSet]
) -> Result:
    problem, options, targets, matrix = plan.problem, plan.options, plan.targets, delivery.matrix
    model, deadline, statuses = (
        problem.simulator.model,
        problem.deadline,
        FaultStatuses(problem.faults, untestable),
    )
    patterns = problem.pattern_set(delivery.delivered.inputs)
    fresh = None
    if targets.fresh:
        fresh = deadline.if_time_allows(partial(estimate, problem, targets.fresh, patterns.inputs))
    by_output = deadline.if_time_allows(partial(output_view, problem, patterns)) if options.compare else None
    structure = measure_sets(problem, [*delivery.sets, *others], options.criteria, plan.warnings)

    def entry(graded: GradedSet) -> SetEntry:
        return statuses.grade(graded, structure[graded.name].summary() if graded.name in structure else {})

    sets = [entry(graded) for graded in delivery.sets]
    delivered = sets[delivery.sets.index(delivery.delivered)]
    summary = Summary(
        format_version=FORMAT_VERSION,
        patterns=delivered["patterns"],
        **statuses.coverage(delivery.delivered),
        bytes=device_bytes(patterns, len(patterns)),
        min_coverage=options.min_coverage,
        requirement_met=options.requirements.met_by(delivered["test_coverage"]),
        stopped=deadline.stopped,
        detected_by_nonfinite_only=int(matrix.nonfinite_only().sum()),
        detections=problem.detections,
        detected_enough=int((matrix.counts() >= problem.detections).sum()),
        drop=options.drop,
        fragile_patterns=delivery.fragile,
        warnings=plan.warnings,
        model={"name": model.name, "id": model.id, "format": model.format},
        fault_list=targets.origin,
        observe=observation.to_dict(patterns.observe),
        input_space=asdict(patterns.space) if patterns.space else None,
        arithmetic=patterns.arithmetic,
        stay_in_range=patterns.in_range,
        seed=problem.seed,
        command=plan.call,
        estimate=fresh,
        by_output=by_output,
        structural=delivered["structural"],
        delivered=delivered["name"],
        sets=sets,
        comparison=[entry(graded) for graded in others],
    )
    coverage = structure.get(delivered["name"])
    return Result(
        model, patterns, problem.faults, matrix, dict(untestable), summary, coverage, targets.sample
    )
