"""What the terminal and the HTML report both say, from the content of summary.json."""

import math
from collections.abc import Mapping
from typing import Any

from atpg.compaction.requirements import FaultCoverage
from atpg.grading.summary import Interval, SetEntry
from atpg.grading.summary import Summary as Summary
from atpg.pages.numbers import Share, count_of, percent

Table = tuple[list[str], list[list[Any]]]
"""Headings, and rows."""

_POSITIONS_SHOWN = 8


def verdict(summary: Summary) -> str:
    patterns, faults = count_of(summary["patterns"], "pattern"), count_of(summary["faults"], "fault")
    text = f"{patterns} detect{'s' * (summary['patterns'] == 1)} {summary['detected']:,} of {faults}"
    if not summary["untestable"]:
        return f"{text} ({percent(summary['fault_coverage'])})."
    return (
        f"{text} ({percent(summary['fault_coverage'])}). With {summary['untestable']:,} proved untestable, "
        f"test coverage is {percent(summary['test_coverage'])}."
    )


def warnings(summary: Summary) -> list[str]:
    """What must not be overlooked."""
    found = []
    if not summary["requirement_met"]:
        reached, wanted = (
            math.floor(1e4 * summary["test_coverage"]) / 100,
            100 * (summary["min_coverage"] or 0),
        )
        found.append(f"Requirement not met: test coverage is {reached:g}%, and {wanted:g}% is required.")
    if positions := summary["fragile_patterns"]:
        shown = ", ".join(map(str, positions[:_POSITIONS_SHOWN])) + ", ..." * (
            len(positions) > _POSITIONS_SHOWN
        )
        found.append(
            f"A good device may fail {count_of(len(positions), 'fragile pattern')} ({shown}): the good label "
            "leads by less than the guard, or a good output is not finite. `atpg compact` leaves them out."
        )
    if summary["stopped"]:
        cause = "was interrupted" if summary["stopped"] == "interrupted" else "reached its time limit"
        found.append(f"The run {cause}. The figures are true of this set, but the seed may not repeat it.")
    if lost := delivered(summary).get("lost_faults", 0) * (not delivered(summary).get("repair_patterns")):
        found.append(f"K-means lost {count_of(lost, 'fault')}, and was not repaired.")
    return found + summary["warnings"]


def notes(summary: Summary) -> list[str]:
    """The conditions under which the verdict holds."""
    found = [f"Observed: {observation_text(summary)}. The set is for {device_text(summary)}."]
    if summary["input_space"]:
        found.append(f"Patterns and proofs are for the inputs {inputs_text(summary)}.")
    if other := summary["by_output"]:
        found.append(
            f"If the tester read the {observation_text(summary, other['observe'])}, the set would detect "
            f"{count_of(other['detected'], 'fault')} ({percent(other['fault_coverage'])})."
        )
    nonfinite = summary["detected_by_nonfinite_only"]
    among = " (among the detections that dropping keeps)" * bool(summary["drop"] and nonfinite)
    found.append(f"Detected by NaN or infinite outputs alone: {count_of(nonfinite, 'fault')}{among}.")
    if summary["detections"] > 1:
        enough = count_of(summary["detected_enough"], "fault")
        found.append(f"Detected by at least {summary['detections']} patterns: {enough}.")
    if estimate := summary["estimate"]:
        whole = f"all {estimate['population']:,} faults" if estimate["population"] else "such faults"
        found.append(
            f"On {estimate['faults']:,} fresh faults, the set's coverage of {whole} is estimated at "
            f"{percent(estimate['fault_coverage'])} ({100 * estimate['confidence']:g}% interval: "
            f"{interval(estimate)})."
        )
    return found


def interval(estimate: Interval) -> str:
    return f"{percent(estimate['low'])} to {percent(estimate['high'])}"


def observation_text(summary: Summary, observe: Mapping[str, Any] | None = None) -> str:
    observe = observe or summary["observe"]
    if observe["mode"] == "exact":
        return "exact outputs"
    unit = " steps" * (summary["arithmetic"] == "integer")
    tolerance = f", tolerance {observe['tolerance']:g}{unit}" if observe.get("tolerance") else ""
    return (
        f"{'label' if observe['mode'] == 'label' else 'outputs'}{tolerance}, guard {observe['guard']:g}{unit}"
    )


def inputs_text(summary: Summary) -> str:
    if not (space := summary["input_space"]):
        return "no range stated"
    grid = f"{space['levels']:,} levels" if space["levels"] else "no grid"
    return f"{space['low']:g} to {space['high']:g}, with {grid}"


def device_text(summary: Summary) -> str:
    in_range = ", and keeps every layer inside the range that it has on the data" * summary["stay_in_range"]
    return f"{summary['arithmetic']} arithmetic{in_range}"


def delivered(summary: Summary) -> SetEntry:
    return next(entry for entry in summary["sets"] if entry["name"] == summary["delivered"])


def set_name(summary: Summary, entry: SetEntry) -> str:
    marked = entry["name"] == summary["delivered"] and entry["name"] != "given"
    return f"{entry['name']} (delivered)" if marked else entry["name"]


def sets_table(summary: Summary, entries: list[SetEntry]) -> Table:
    headings = ["Set", "Remarks", "Patterns", "Detected", "Fault coverage", "Test coverage"]
    return headings, [
        [
            set_name(summary, entry),
            _remarks(entry),
            entry["patterns"],
            entry["detected"],
            Share(entry["fault_coverage"]),
            percent(entry["test_coverage"]),
        ]
        for entry in entries
    ]


def structural_table(summary: Summary) -> Table:
    """Fault coverage and each structural criterion, for every set. It has no rows if none was measured."""
    criteria = list(summary["structural"])
    rows = [
        [
            set_name(summary, entry),
            percent(entry["fault_coverage"]),
            *(
                "-" if (one := entry["structural"][name]["coverage"]) is None else percent(one)
                for name in criteria
            ),
        ]
        for entry in (*summary["sets"], *summary["comparison"])
        if criteria
    ]
    return ["Set", "Faults", *criteria], rows


def group_table(summary: Summary, by: str) -> Table:
    """By "layer" or by "kind": the delivered set in full, and the fault coverage of each other set."""
    others = [entry for entry in summary["sets"] if entry["name"] != summary["delivered"]]
    rows = [
        [
            name,
            group["faults"],
            group["detected"],
            group["untestable"],
            Share(group["fault_coverage"]),
            *(percent(_groups(entry, by)[name]["fault_coverage"]) for entry in others),
        ]
        for name, group in _groups(delivered(summary), by).items()
    ]
    return [
        by.title(),
        "Faults",
        "Detected",
        "Untestable",
        "Coverage",
        *(one["name"] for one in others),
    ], rows


def _groups(entry: SetEntry, by: str) -> dict[str, FaultCoverage]:
    return entry["by_layer"] if by == "layer" else entry["by_kind"]


def _remarks(entry: SetEntry) -> str:
    if "lower_bound" in entry:
        least = entry["lower_bound"]
        return f"lower bound {least:,}" + ", so no smaller choice exists" * (least >= entry["patterns"])
    if "clusters" in entry:
        repair = f", {entry['repair_patterns']:,} added to repair" * bool(entry["repair_patterns"])
        return f"k = {entry['clusters']:,} loses {count_of(entry['lost_faults'], 'fault')}{repair}"
    if "cut_from" in entry:
        return f"cut from {entry['cut_from']:,}"
    return f"all of them detect {entry['detected_by_all']:,}" if "detected_by_all" in entry else ""
