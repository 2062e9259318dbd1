"""Puts the findings of a run together: the delivered set, and the content of summary.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from atpg.delivery import Delivery
from atpg.grading.graded_set import GradedSet
from atpg.grading.output_view import output_view
from atpg.grading.population import Targets, estimate
from atpg.grading.structure import measure_sets
from atpg.grading.tables import Ledger
from atpg.job import Job
from atpg.patterns.pattern_set import PatternSet
from atpg.requirements import Requirements, device_bytes
from atpg.results.result import Result
from atpg.results.run_folder import FORMAT_VERSION
from faultsim.detection import observation

_HEADLINE = ("patterns", "faults", "detected", "untestable", "undetected", "fault_coverage", "test_coverage")


def conclude(
    job: Job,
    targets: Targets,
    delivery: Delivery,
    patterns: PatternSet,
    requirements: Requirements,
    untestable: Mapping[int, str],
    *,
    criteria: Sequence[str] | None,
    compare: bool,
    baselines: Sequence[GradedSet] = (),
    fragile: Sequence[int] = (),
    drop: int | None = None,
) -> Result:
    """Every headline figure comes from `delivery.matrix`, the simulation of the set as it is delivered."""
    model, matrix, ledger = job.simulator.model, delivery.matrix, Ledger(job.faults, untestable)
    fresh = targets.fresh and job.if_time_allows(partial(estimate, job, targets.fresh, patterns.inputs))
    by_output = job.if_time_allows(partial(output_view, job, patterns)) if compare else None
    structure = measure_sets(job, [*delivery.sets, *baselines], criteria)

    def entry(graded: GradedSet) -> dict[str, Any]:
        measured = structure[graded.name].summary() if graded.name in structure else {}
        return ledger.grade(graded) | {"structural": measured}

    sets = [entry(graded) for graded in delivery.sets]
    delivered = sets[delivery.sets.index(delivery.delivered)]
    wanted = requirements.min_coverage
    summary = {
        "format_version": FORMAT_VERSION,
        **{key: delivered[key] for key in _HEADLINE},
        "bytes": device_bytes(patterns, len(patterns)),
        "min_coverage": wanted,
        "requirement_met": wanted is None or delivered["test_coverage"] >= wanted - 1e-12,
        "stopped": job.stopped,
        "detected_by_nonfinite_only": int(matrix.nonfinite_only().sum()),
        "detections": job.detections,
        "detected_enough": int((matrix.counts() >= job.detections).sum()),
        "drop": drop,
        "fragile_patterns": list(fragile),
        "warnings": job.warnings,
        "model": {"name": model.name, "id": model.id, "format": model.format},
        "fault_list": targets.origin,
        "observe": observation.to_dict(patterns.observe),
        "input_space": asdict(patterns.space) if patterns.space else None,
        "arithmetic": patterns.arithmetic,
        "stay_in_range": patterns.in_range,
        "seed": job.seed,
        "command": job.call,
        "estimate": fresh,
        "by_output": by_output,
        "structural": delivered["structural"],
        "delivered": delivered["name"],
        "sets": sets,
        "comparison": [entry(graded) for graded in baselines],
    }
    coverage = structure.get(delivered["name"])
    return Result(model, patterns, job.faults, matrix, dict(untestable), summary, coverage, targets.sample)
