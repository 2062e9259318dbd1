"""What the terminal and the HTML report both say, from the content of summary.json."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from atpg.compaction.requirements import GOALS, FaultCoverage, Requirements, counted
from atpg.grading.output_view import FAR_MORE
from atpg.grading.summary import HardwareEntry, Interval, SetEntry, judged_coverages, leading_coverages
from atpg.grading.summary import Summary as Summary
from atpg.pages.fault_kinds import kinds_in_words, meanings, scope
from atpg.pages.numbers import count_of, percent
from atpg.patterns.conditions import ON_THE_BRINK
from atpg.patterns.firmware import CODE_BYTES
from atpg.report import program_report
from atpg.report.scan_report import scan_conditions, scan_warnings
from faultsim.faults.intervals import Share
from faultsim.runtimes import RUNTIMES

_WORDS = {
    "tokenizer": "New ones are of whole words, as the model's tokenizer gives them.",
    "data": "The tokenizer is not known, so new ones keep to the tokens and the masks that the data shows.",
    "vocabulary": "Neither the tokenizer nor data is known, so new ones may hold any token but 0.",
}
_POSITIONS_SHOWN = 8
GUESSED_RANGE = "That range is a guess, so no proof rests on it: give --input-range if you know it."
_COUNTED = {"fault_coverage": "fault", "test_coverage": "testable fault", "network_coverage": "used fault"}


def verdict(summary: Summary) -> str:
    """For a sample, the figure on fresh faults comes first."""
    estimate = summary["estimate"]
    if not estimate:
        return _on_the_list(summary)
    whole = f"all {estimate['population']:,} faults" if estimate["population"] else "all such faults"
    opening = "On the brink, and on" if summary.get("brink") else "On"
    fresh = count_of(estimate["faults"], "fresh fault")
    sentences = [
        f"{opening} {fresh}, the set's coverage of {whole} is estimated at "
        f"{percent(estimate['fault_coverage'])} ({100 * estimate['confidence']:g}% interval: "
        f"{interval(estimate)})."
    ]
    for (_, before), (name, share) in pairwise(leading_coverages(summary).items()):
        if share["value"] != before["value"]:
            sentences.append(
                f"{coverage_name(name).capitalize()} is {percent(share['value'])} ({interval(share)})."
            )
    return " ".join(sentences)


def _on_the_list(summary: Summary) -> str:
    patterns = count_of(summary["patterns"], "pattern")
    faults = count_of(summary["faults"], "fault")
    verb = "detects" if summary["patterns"] == 1 else "detect"
    text = f"{patterns} {verb} {summary['detected']:,} of {faults}"
    if summary.get("brink"):
        text = f"On the brink, {text}"
    if summary["untestable"] == summary["faults"]:
        return f"{text}: the whole list is proved untestable, so there is no test coverage to give."
    detected = f"{text} ({percent(summary['fault_coverage'])})."
    return " ".join([detected, *proved_sentences(summary, "This network")])


def proved_sentences(coverage: FaultCoverage, network: str) -> list[str]:
    """What the untestable and the unused faults make of the coverage. `network` starts a sentence."""
    sentences = []
    if coverage["untestable"]:
        sentences.append(
            f"With {coverage['untestable']:,} proved untestable, "
            f"test coverage is {percent(coverage['test_coverage'])}."
        )
    if coverage["unused"]:
        sentences.append(
            f"{network} leaves {count_of(coverage['unused'], 'fault')} unused: "
            f"network coverage is {percent(coverage['network_coverage'])}."
        )
    return sentences


def coverage_name(key: str) -> str:
    return key.replace("_", " ")


def goal_in_words(summary: Summary, name: str, goal: float) -> str:
    """What a required coverage is judged on."""
    if summary["estimate"]:
        share = leading_coverages(summary)[name]
        return (
            f"On fresh faults it is {percent(share['value'])} ({interval(share)}), "
            f"and the low end must reach {100 * goal:g}%."
        )
    count = counted(summary["faults"], summary["untestable"], summary["unused"])[name]
    faults = count_of(count, _COUNTED[name])
    return f"{summary['detected']:,} of {faults} are detected, and {100 * goal:g}% is required."


def warnings(summary: Summary) -> list[str]:
    """What must not be overlooked."""
    found = _unmet(summary)
    if summary.get("brink"):
        found.append(ON_THE_BRINK)
    if positions := summary["wrong_responses"]:
        found.append(
            f"The good network does not give {count_of(len(positions), 'stored response')} of the set "
            f"({_some(positions)}), so a good device fails the set as it is stored."
        )
    reached = leading_coverages(summary)["fault_coverage"]["value"]
    if (exact := summary["by_exact"]) and exact["fault_coverage"] >= reached + FAR_MORE:
        found.append(
            f"Comparing the outputs bit for bit, these patterns would detect "
            f"{percent(exact['fault_coverage'])} of the faults. If the tester can do that, use "
            "--observe exact with the device's --runtime."
        )
    if positions := summary["fragile_patterns"]:
        found.append(
            f"A good device may fail {count_of(len(positions), 'fragile pattern')} ({_some(positions)}): the "
            "good label leads by less than the guard, or a good output is not finite. `atpg compact` leaves "
            "them out."
        )
    if summary["stopped"]:
        cause = "was interrupted" if summary["stopped"] == "interrupted" else "reached its time limit"
        found.append(f"The run {cause}. The figures are true of this set, but the seed may not repeat it.")
    if count := summary["not_simulated"]:
        found.append(
            f"The run ended before {count:,} of the {summary['faults']:,} faults were simulated. They count "
            "as undetected in faults.csv and in every count, so the figures come from samples."
        )
    if summary["proofs_cut_short"]:
        found.append("The proofs were cut short, so some undetected faults may be untestable or unused.")
    if (lost := delivered(summary).get("lost_faults")) and not delivered(summary).get("repair_patterns"):
        found.append(f"K-means lost {count_of(lost, 'fault')}, and was not repaired.")
    return found + scan_warnings(summary.get("scan")) + summary["warnings"]


def _unmet(summary: Summary) -> list[str]:
    found = [] if summary["patterns"] else ["The set has no pattern, so it tests nothing."]
    reached = judged_coverages(summary)
    unmet = Requirements.of_summary(summary).unmet(reached)
    verb = "may be as low as" if summary["estimate"] else "is"
    for name, goal in unmet.items():
        shown = math.floor(1e4 * reached[name]) / 100
        found.append(
            f"Requirement not met: {coverage_name(name)} {verb} {shown:g}%, and {100 * goal:g}% is required."
        )
    if not unmet and not summary["requirement_met"] and summary["patterns"]:
        found.append("Requirement not met: coverage does not count for a set that a good device fails.")
    for device, positions in summary["false_fails"].items():
        found.append(
            f"A good device fails {count_of(len(positions), 'pattern')} ({_some(positions)}) on {device}: "
            "mend the set with `atpg verify --replace`."
        )
    return found


def _some(positions: list[int]) -> str:
    return ", ".join(map(str, positions[:_POSITIONS_SHOWN])) + (
        ", ..." if len(positions) > _POSITIONS_SHOWN else ""
    )


def conditions(summary: Summary) -> dict[str, str]:
    """What the verdict means and when it holds, for a reader who knows none of the terms."""
    kinds = {kind: one["faults"] for kind, one in delivered(summary)["by_kind"].items()}
    origin = f"a sample of {summary['fault_list']}" if summary["not_simulated"] else summary["fault_list"]
    holds_for = {"Holds for": _holds_for(summary)}
    found = {
        **(holds_for if "hardware" in summary else {}),  # there, it is the first thing to know
        "Faults": f"{kinds_in_words(kinds)} ({origin}). {meanings(kinds)} {scope(kinds)}",
        **_kinds_apart(summary),
        **scan_conditions(summary.get("scan")),
        "Covers": summary["covers"],
        **_observation(summary),
        **holds_for,
    }
    if program := summary.get("program"):
        found["Program"] = program_report.in_words(program)
    if runtimes := runtimes_text(summary):
        found["Runtime"] = runtimes
    if text := _text_rules(summary):
        found["Inputs"] = f"Patterns are {inputs_text(summary)}. {_WORDS[text['source']]}"
    elif range_is_known(summary):
        found["Inputs"] = f"Patterns and proofs are for the inputs {inputs_text(summary)}."
    elif summary["input_space"]:
        found["Inputs"] = f"Patterns are for the inputs {inputs_text(summary)}. {GUESSED_RANGE}"
    if summary["max_bytes"]:
        found["Size"] = _size(summary)
    if summary["cycles"]:
        found["Cycles"] = f"The busiest PE does {count_of(summary['cycles'], 'operation')} for the set."
    if summary["test_time"] is not None:
        found["Test time"] = test_time(summary)
    if summary["untestable"]:
        any_network = ", in the accelerator under any network" if summary["cycles"] else ""
        found["Untestable"] = (
            f"No input in the range can detect such a fault{any_network}. Test coverage leaves these out."
        )
        if "hardware" in summary and summary["hardware"].get("tied"):
            found["Untestable"] += (
                " That holds while the PE's inputs are tied as described: another mode, such as a stall, "
                "a reset or a scan shift, may show such a fault."
            )
    if summary["unused"]:
        found["Unused"] = (
            "This network cannot show such a fault in the accelerator, but another network may. Test "
            "coverage counts these as missed, and network coverage leaves them out."
        )
    if summary["detected_by_nonfinite_only"]:
        found["Overflow"] = f"{_nonfinite(summary)} A device that drops such values may miss them."
    if summary["detections"] > 1:
        enough = count_of(summary["detected_enough"], "fault")
        found["Repeats"] = f"Detected by at least {summary['detections']} patterns: {enough}."
    if summary["not_simulated"]:
        found["Sample"] = (
            f"In the part of the list that was simulated, the set detects {summary['detected']:,} faults. "
            f"The tables by layer, kind and set count the {delivered(summary)['faults']:,} faults that the "
            "search worked on. Requirements are judged on the fresh ones."
        )
    elif summary["estimate"]:
        found["Sample"] = (
            f"On the list itself, {_on_the_list(summary)} The tables count these faults. A set does better "
            "on the faults that it was made for, so requirements are judged on the fresh ones."
        )
    return found


def _holds_for(summary: Summary) -> str:
    if not (hardware := summary.get("hardware")):
        return f"A device with {device_text(summary)}."
    model = summary["model"]
    network = "The test program's own network" if "program" in summary else f"The network {model['name']}"
    return (
        f"{network} ({model['format']}) on the {hardware_text(hardware)}. "
        f"The device has {device_text(summary)}."
    )


def hardware_text(hardware: HardwareEntry) -> str:
    array = hardware.get("words") or "{rows} x {columns} {dataflow} array".format_map(hardware)
    return f"{array}. The PE's netlist is {name}" if (name := hardware.get("netlist")) else array


def _kinds_apart(summary: Summary) -> dict[str, str]:
    """Transition faults are tested at speed, and are signed off apart from the others."""
    kinds = delivered(summary)["by_kind"]
    if len(kinds) < 2 or not any("transition" in kind for kind in kinds):
        return {}
    found = {}
    for kind, counts in kinds.items():
        figures: Mapping[str, Any] = counts
        if not (estimate := summary["estimate"]):
            words = [f"{coverage_name(name)} {percent(figures[name])}" for name in GOALS]
        elif shares := estimate.get("by_kind", {}).get(kind):
            words = [
                f"{coverage_name(name)} {percent(share['value'])} ({interval(share)})"
                for name, share in shares.items()
            ]
        else:
            continue
        basis = " These are of fresh faults." if estimate else ""
        found[kind.capitalize()] = f"{', '.join(words).capitalize()}.{basis}"
    return found


def _size(summary: Summary) -> str:
    code = f", and its code up to {CODE_BYTES:,}" if summary["include_code"] else ""
    return (
        f"The self-test's tables take {summary['bytes']:,} bytes{code}, "
        f"of a budget of {summary['max_bytes']:,}."
    )


def test_time(summary: Summary) -> str:
    """For a run that knows the time of an inference."""
    whole, each = (_duration(seconds or 0.0) for seconds in (summary["test_time"], summary["inference_time"]))
    limit = f" The limit is {_duration(most)}." if (most := summary["max_test_time"]) else ""
    return (
        f"A full test takes {whole}: {count_of(summary['patterns'], 'inference')} of {each}, "
        f"with {100 * (summary['cpu_share'] or 1):g}% of the processor.{limit}"
    )


def _duration(seconds: float) -> str:
    return f"{seconds:,.6g} s" if seconds >= 1 else f"{1000 * seconds:.6g} ms"


def notes(summary: Summary) -> list[str]:
    """Further findings, which the verdict does not rest on."""
    found = [] if summary["detected_by_nonfinite_only"] else [_nonfinite(summary)]
    if other := summary["by_output"]:
        tried = other.get("faults", summary["faults"])
        sample = f" in a sample of {tried:,}" if tried < summary["faults"] else ""
        found.append(
            f"If the tester read the {observation_text(summary, other['observe'])}, the set would detect "
            f"{count_of(other['detected'], 'fault')}{sample} ({percent(other['fault_coverage'])})."
        )
    return found


def _observation(summary: Summary) -> dict[str, str]:
    observe = summary["observe"]
    unit = " output steps" if summary["arithmetic"] == "integer" else ""
    if bits := observe.get("signature"):
        aliased = count_of(summary["aliased"], "fault")
        return {
            "Observed": f"The outputs, bit for bit, through a signature of {bits} bits. There is no guard.",
            "Aliasing": f"Missed because a wrong response has the right signature: {aliased}.",
        }
    if observe["mode"] == "exact":
        return {"Observed": "The outputs, bit for bit. Any difference counts, so there is no guard."}
    guard = f"{observe['guard']:g}{unit}, a safety margin for the device's rounding."
    if summary.get("brink"):
        guard = f"{observe['guard']:g}{unit}. On the brink, that leaves no room for any other rounding."
    if observe["mode"] == "label":
        return {
            "Observed": "The label. A pattern detects a fault if the fault changes its top class.",
            "Guard": f"{guard} The top class must lead by this much, with the fault and without it.",
        }
    return {
        "Observed": f"The outputs, with a tolerance of {observe['tolerance']:g}{unit}.",
        "Guard": f"{guard} A fault is detected only if it moves an output by more than tolerance plus guard.",
    }


def runtimes_text(summary: Summary) -> str:
    def words(name: str) -> str:
        return RUNTIMES[name].words if name in RUNTIMES else name

    simulated = summary["simulated_runtime"]
    claimed = ", ".join(
        name for name in map(words, summary["runtimes"]) if name not in summary["false_fails"]
    )
    if not claimed:
        good_for = "The set is not known to be good for any runtime."
    elif summary.get("brink"):
        good_for = f"The set is on the brink, and good for {claimed} alone."
    elif summary["observe"]["mode"] == "exact" and len(summary["runtimes"]) == 1:
        good_for = f"The set is good for {claimed} alone."
    else:
        good_for = f"The set is good for {claimed}."
    if simulated:
        return f"Coverage is simulated for {words(simulated)}. {good_for}"
    return good_for if claimed else ""


def _nonfinite(summary: Summary) -> str:
    count = summary["detected_by_nonfinite_only"]
    among = " (among the detections that dropping keeps)" if summary["drop"] and count else ""
    return f"Detected by NaN or infinite outputs alone: {count_of(count, 'fault')}{among}."


def interval(estimate: Interval | Share) -> str:
    return f"{percent(estimate['low'])} to {percent(estimate['high'])}"


def observation_text(summary: Summary, observe: Mapping[str, Any] | None = None) -> str:
    observe = observe or summary["observe"]
    if observe["mode"] == "exact":
        return "outputs, bit for bit"
    unit = " steps" if summary["arithmetic"] == "integer" else ""
    tolerance = f", tolerance {observe['tolerance']:g}{unit}" if observe.get("tolerance") else ""
    return (
        f"{'label' if observe['mode'] == 'label' else 'outputs'}{tolerance}, guard {observe['guard']:g}{unit}"
    )


def range_is_known(summary: Summary) -> bool:
    return bool((summary["input_space"] or {}).get("stated"))


def _text_rules(summary: Summary) -> dict[str, Any] | None:
    rules = (summary["input_space"] or {}).get("text")
    return rules if rules and rules["stop"] else None


def inputs_text(summary: Summary) -> str:
    if not (space := summary["input_space"]):
        return "no range stated"
    if text := _text_rules(summary):
        return f"texts of {count_of(text['stop'] - text['start'], 'token')}"
    grid = f"{space['levels']:,} levels" if space["levels"] else "no grid"
    own = ". Each channel has its own range and grid" if "channels" in space else ""
    return f"{space['low']:g} to {space['high']:g}, with {grid}{own}"


def device_text(summary: Summary) -> str:
    in_range = (
        ". The set keeps every layer inside the range that it has on the data"
        if summary["stay_in_range"]
        else ""
    )
    return f"{summary['arithmetic']} arithmetic{in_range}"


def delivered(summary: Summary) -> SetEntry:
    return next(entry for entry in summary["sets"] if entry["name"] == summary["delivered"])


def set_name(summary: Summary, entry: SetEntry) -> str:
    """What the set is called for a reader. "exact" would be taken for the observation of that name."""
    name = entry["name"]
    if name == "given":
        return "your set"
    if name == "exact":
        name = "smallest subset" + (" found" if entry.get("lower_bound") != entry["patterns"] else "")
    return f"{name} (delivered)" if entry["name"] == summary["delivered"] else name
