"""The last stage: grades the delivered set and the others, and puts the result together."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from atpg.deadline import TIME_LIMIT
from atpg.devices.runtimes import rounds_its_own_way, simulated_runtime
from atpg.flow.compacting import FinalSet
from atpg.flow.preparing import Plan
from atpg.flow.proving import prove_missed
from atpg.flow.user_patterns import own_set
from atpg.flow.whole_list import GradedList, grade_whole_list
from atpg.generators.base.budget import Budget
from atpg.grading.beside_scan import scan_entry
from atpg.grading.comparison import baseline_sets
from atpg.grading.graded_set import GradedSet
from atpg.grading.output_view import aliased, exact_view, output_view
from atpg.grading.statuses import FaultStatuses, coverage_in
from atpg.grading.structure import drawn_sets, measure_sets
from atpg.grading.summary import (
    FORMAT_VERSION,
    CommonSummary,
    Estimate,
    SetEntry,
    Summary,
    hardware_entry,
    judged_coverages,
)
from atpg.patterns import record
from atpg.patterns.checking import Checker
from atpg.patterns.firmware import device_bytes
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.tokenizing import texts_of
from atpg.results.result import Result
from faultsim.base.arrays import Array, spans
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.proofs import Proofs
from faultsim.faults.extent import extent_of

# Shares of the time that is left: the most for fresh faults, and then the least for a whole list.
_BEFORE_WHOLE_LIST = 0.6
_FOR_WHOLE_LIST = 0.85
_FRESH_PARTS = 8  # between which a time limit is looked at
_LEAST_FRESH = 64
_FRESH_SHARE = 0.6  # of the time that is left. The rest is for their proofs.


def grade_final_set(plan: Plan, final: FinalSet, proofs: Proofs, *, generated: bool = False) -> Result:
    """Every headline figure comes from a simulation of the set as it is delivered."""
    problem = plan.problem
    list_waits = plan.targets.whole is not None
    problem.deadline.release()
    with problem.deadline.share(_BEFORE_WHOLE_LIST if list_waits else 1.0):
        fresh = problem.deadline.must_finish(partial(_on_fresh_faults, plan, final, proofs))
    if list_waits:
        problem.deadline.hold_back(_FOR_WHOLE_LIST)
    others = baseline_sets(problem, len(final.delivered.inputs)) if generated and plan.options.compare else []
    return problem.deadline.must_finish(partial(_result, plan, final, proofs, fresh, others, generated))


class _OnFresh(NamedTuple):
    estimate: Estimate | None = None
    proofs_cut_short: bool = False


def _result(
    plan: Plan,
    final: FinalSet,
    proofs: Proofs,
    fresh: _OnFresh,
    others: Sequence[GradedSet],
    generated: bool,
) -> Result:
    problem = plan.problem
    options = plan.options
    targets = plan.targets
    model = problem.simulator.model
    deadline = problem.deadline
    statuses = FaultStatuses(problem.faults, proofs)
    patterns = _tried(plan, final.delivered.inputs)
    false_fails = record.false_fails(patterns.verification)
    # No coverage is worth anything if the set rejects good devices, or if there is no set.
    # Another model's set gets its responses anew, so its stored ones count only against a goal.
    responses_count = options.requirements.goals or own_set(model, plan.patterns) is not None
    sound = not false_fails and not (final.wrong_responses and responses_count)
    by_exact = None
    if generated:
        share = float(final.delivered.detected.mean())
        by_exact = deadline.if_time_allows(partial(exact_view, problem, patterns, share))
    by_output = deadline.if_time_allows(partial(output_view, problem, patterns)) if options.compare else None
    structure = measure_sets(problem, [*final.sets, *others], options.criteria, plan.warnings)

    def entry(graded: GradedSet) -> SetEntry:
        return statuses.grade(graded, structure[graded.name].summary() if graded.name in structure else {})

    sets = [entry(graded) for graded in final.sets]
    comparison = [entry(graded) for graded in others]
    place = final.sets.index(final.delivered)
    aliases = aliased(problem, patterns, final.matrix)
    drawn = drawn_sets([final.delivered, *final.sets, *others], structure)
    listed = GradedList(problem.faults, final.matrix, proofs, final.drop)
    on_list = sets[place]
    if targets.whole is not None:
        listed = grade_whole_list(plan, targets.whole, final.delivered.inputs, final.drop)
        on_list = listed.entry(final.delivered, on_list["structural"])
        if not listed.not_simulated:  # else the sample says more of the set, beside the other sets
            sets[place] = on_list
        drawn = [replace(one, detected=None) for one in drawn]
    delivered = sets[place]
    coverage = coverage_in(on_list)
    estimate = fresh.estimate if targets.estimated or listed.not_simulated else None
    extent = extent_of(listed.faults, model)
    common = CommonSummary(
        format_version=FORMAT_VERSION,
        estimate=estimate,
        patterns=delivered["patterns"],
        **coverage,
        bytes=device_bytes(patterns),
        cycles=model.cycles and model.cycles * len(patterns),
        max_patterns=options.max_patterns,
        max_bytes=options.max_bytes,
        include_code=options.include_code,
        inference_time=options.inference_time,
        cpu_share=options.cpu_share,
        max_test_time=options.max_test_time,
        test_time=options.test_time(len(patterns)),
        min_coverage=options.min_coverage,
        min_fault_coverage=options.min_fault_coverage,
        min_network_coverage=options.min_network_coverage,
        requirement_met=sound
        and len(patterns) > 0
        and not options.requirements.unmet(judged_coverages({**coverage, "estimate": estimate})),
        stopped=deadline.stopped,
        withdrawn_proofs=0,
        proofs_cut_short=listed.proofs.cut_short or (bool(estimate) and fresh.proofs_cut_short),
        not_simulated=listed.not_simulated,
        detected_by_nonfinite_only=listed.count(DetectionMatrix.nonfinite_only),
        aliased=aliases,
        detections=problem.detections,
        detected_enough=listed.count(lambda part: part.counts() >= problem.detections),
        drop=listed.drop,
        fragile_patterns=final.fragile,
        wrong_responses=final.wrong_responses,
        false_fails=false_fails,
        warnings=plan.warnings,
        model={"name": model.name, "id": model.id, "format": model.format},
        fault_list=targets.origin,
        covers=str(extent),
        layers_left_out=list(extent.layers_left_out),
        observe=observation.to_dict(patterns.observe),
        input_space=patterns.space.to_dict() if patterns.space else None,
        arithmetic=patterns.arithmetic,
        stay_in_range=patterns.in_range,
        simulated_runtime=simulated_runtime(model) if model.runtime or rounds_its_own_way(model) else None,
        runtimes=list(patterns.runtimes),
        brink=patterns.brink,
        seed=problem.seed,
        command=plan.call,
        by_output=by_output,
        by_exact=by_exact,
        structural=delivered["structural"],
        delivered=delivered["name"],
        sets=sets,
        comparison=comparison,
    )
    summary = cast(Summary, common)
    if model.hardware:
        summary["hardware"] = hardware_entry(model.hardware, model.off_array)
    if (texts := texts_of(patterns.inputs, problem.text)) is not None:
        summary["texts"] = list(texts)
    if listed.faults.scan:
        summary["scan"] = scan_entry(listed.faults, listed.matrix.detected())
    measured = structure.get(delivered["name"])
    return Result(
        model, patterns, listed.faults, listed.matrix, listed.proofs, summary, measured, targets.sample, drawn
    )


def _on_fresh_faults(plan: Plan, final: FinalSet, proofs: Proofs) -> _OnFresh:
    """For a list that is a sample. It is the headline, so a time limit only makes the fresh faults fewer."""
    targets = plan.targets
    if targets.fresh is None:
        return _OnFresh()
    deadline = plan.problem.deadline
    faults = targets.fresh.faults
    order = np.random.default_rng([plan.problem.seed, 7]).permutation(len(faults))
    large = Budget(plan.problem.simulator.model).large
    slow = large or faults.in_hardware().any() or plan.problem.text is not None
    hurried = (plan.options.time_limit or deadline.stopped) and slow
    parts = _FRESH_PARTS if hurried else 1
    detected = np.zeros(len(faults), bool)
    with deadline.share(_FRESH_SHARE):
        for span in spans(len(faults), max(len(faults) // parts, _LEAST_FRESH)):
            if span.start and not deadline.seconds_left:
                deadline.stopped = deadline.stopped or TIME_LIMIT
                picks = np.sort(order[: span.start])
                targets = targets.with_fresh(picks)
                faults = faults[picks]
                detected = detected[picks]
                break
            picks = np.sort(order[span])
            part = replace(plan.problem, faults=faults[picks])
            detected[picks] = part.simulate(
                "simulating fresh faults", final.delivered.inputs, drop=1
            ).detected()
    found = prove_missed(replace(plan, problem=replace(plan.problem, faults=faults)), ~detected)
    estimate = targets.estimate(proofs.statuses(final.matrix.detected()), found.statuses(detected))
    return _OnFresh(estimate, found.cut_short)


def _tried(plan: Plan, inputs: Array) -> PatternSet:
    """The set, with its record on the runtimes. It claims none that it fails."""
    simulator = plan.problem.simulator
    patterns = plan.problem.pattern_set(inputs)
    if plan.runners and len(patterns):
        checker = Checker.of(simulator, patterns)
        ours = simulator.good_responses(inputs)
        checks = tuple(runner.check(checker, ours)[0] for runner in plan.runners)
        failed = {check.runtime for check in checks if check.false_fails}
        simulated = simulated_runtime(simulator.model)  # it stays, as the responses are those of the first
        runtimes = tuple(name for name in patterns.runtimes if name == simulated or name not in failed)
        patterns = replace(patterns, verification=checks, runtimes=runtimes)
    return patterns.with_record_of(plan.patterns) if isinstance(plan.patterns, PatternSet) else patterns
