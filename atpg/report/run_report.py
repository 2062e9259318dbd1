"""report.html for a graded pattern set. Its size is bounded, however long the fault list or the set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from atpg.grading.findings import Findings
from atpg.grading.statuses import Tally
from atpg.grading.summary import Summary, leading_coverages
from atpg.pages.numbers import Share, count_of, percent
from atpg.pages.page import Section, folded, page, plot, png_address, render, section, table
from atpg.patterns.tokenizing import text_port
from atpg.report import plots, program_report, tables, wording
from atpg.report.array_report import array_section
from atpg.report.missed_faults import missed_section
from atpg.report.pictures import picture
from atpg.report.scan_report import scan_section
from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.detection.observation import Label
from faultsim.detection.proofs import STATUSES, UNDETECTED, UNTESTABLE
from faultsim.faults.population import choose

_MOST_TEXTS = 256
_MOST_PICTURES = 48
_DRAWN = 2**18  # faults of a long list, in the picture of the matrix


def run_report(result: Findings) -> str:
    summary = result.summary
    hardware = result.model.hardware
    tally = result._statuses.tally(result.matrix, hardware.rows * hardware.columns if hardware else 0)
    sampled = bool(summary["estimate"]) and not summary["not_simulated"]
    subject = "a test program" if "program" in summary else summary["model"]["name"]
    on_array = f" on the {hardware.rows} x {hardware.columns} array" if hardware else ""
    sections = [
        _program(summary),
        _estimate(summary),
        _coverage(summary, in_hardware=bool(result.faults.in_hardware().any())),
        scan_section(summary.get("scan")),
        array_section(hardware, result._statuses, tally, result.model.off_array, sampled=sampled),
        _missed(result, tally),
        _sets(summary),
        _comparison(summary),
        _groups(summary),
        _matrix(result),
        _patterns(result),
        *_structure(result),
    ]
    return page(
        title=f"Test report for {subject}{on_array}",
        verdict=wording.verdict(summary),
        figures=_figures(summary),
        warnings=wording.warnings(summary),
        conditions=wording.conditions(summary),
        sections=[part for part in sections if part],
        record=_record(summary),
    )


def _figures(summary: Summary) -> dict[str, str]:
    facts: dict[str, Any] = dict(summary)
    figures = {"Patterns": f"{summary['patterns']:,}"}
    for name, share in leading_coverages(summary).items():
        if name != "network_coverage" or summary["unused"]:
            fresh = f" on fresh faults ({wording.interval(share)})" if summary["estimate"] else ""
            figures[wording.coverage_name(name).capitalize() + fresh] = percent(share["value"])
    if not summary["estimate"]:
        figures |= {status.title(): f"{facts[status]:,}" for status in tables.shown_statuses(summary)}
    return figures


def _coverage(summary: Summary, *, in_hardware: bool) -> Section:
    scope = (
        "This is coverage of the listed faults in the hardware, as this network uses it."
        if in_hardware
        else "This is coverage of faults in the model: its neurons, channels and stored values. It is not "
        "coverage of a chip's gates."
    )
    return section(
        "Coverage",
        f"{scope} Fault coverage is the share of all the faults that the set detects. Test coverage is the "
        "same share without the faults that are proved untestable.",
        "Network coverage also leaves out those that this network is proved not to show."
        if summary["unused"]
        else "",
        plot(plots.coverage_curves(summary), "Fault coverage against the number of patterns applied"),
        " ".join(wording.notes(summary)),
    )


def _sets(summary: Summary) -> Section | None:
    if len(summary["sets"]) < 2:
        return None
    return section(
        "Compaction",
        "The full set holds all the candidate patterns. Each other row is what one method keeps of them, "
        "simulated again. The smallest subset is that of these candidates: others might allow a smaller one.",
        table(*tables.sets_table(summary, summary["sets"]), remarks=True),
    )


def _comparison(summary: Summary) -> Section | None:
    if not summary["comparison"]:
        return None
    return section(
        "At equal size",
        "What the same number of other inputs would detect, under the same conditions. The real inputs are "
        "drawn at random from the data, and the best real ones are picked for these faults. FGSM (the fast "
        "gradient sign method) moves inputs by a tenth of their range, towards a wrong answer.",
        table(
            *tables.sets_table(summary, [wording.delivered(summary), *summary["comparison"]]), remarks=True
        ),
    )


def _program(summary: Summary) -> Section | None:
    if not (program := summary.get("program")):
        return None
    return section(
        program_report.TITLE, program_report.EXPLANATION, table(*program_report.coverage_table(program))
    )


def _estimate(summary: Summary) -> Section | None:
    if not (estimate := summary["estimate"]):
        return None
    rows = [
        [name, one["population"] or "-", one["faults"], Share(one["fault_coverage"]), wording.interval(one)]
        for name, one in [("All", estimate), *estimate["by_layer"].items()]
    ]
    group = tables.group_name(summary).capitalize()
    interval = f"{100 * estimate['confidence']:g}% interval"
    return section(
        "Fresh faults",
        "The list is a sample, and a set that was made for a sample does better on it than on the rest. "
        "These estimates come from other faults of the same population.",
        table([group, "Population", "Simulated", "Fault coverage", interval], rows),
    )


def _groups(summary: Summary) -> Section:
    others = "The last columns are the fault coverage of the other sets." if len(summary["sets"]) > 1 else ""
    groups = (table(*tables.group_table(summary, by)) for by in ("layer", "kind"))
    return section(f"By {tables.group_name(summary)} and by kind", others, *groups)


def _missed(result: Findings, tally: Tally) -> Section:
    no_range = "" if wording.range_is_known(result.summary) else " With --input-range, more may be proved."
    if result.summary["undetected"]:
        meaning = f"An undetected fault is not proved untestable: another pattern may detect it.{no_range}"
    else:
        meaning = "With this network, no input in the range can detect these."
    return missed_section(result.summary, result._statuses, tally, meaning)


def _matrix(result: Findings) -> Section | None:
    if not len(result.patterns):
        return None
    drop = result.summary["drop"]
    faults = result.faults
    count = _DRAWN if len(faults) > limits.LONG_LIST else len(faults)
    drawn = choose(len(faults), count, np.random.default_rng(0))
    undetected = result._statuses.codes(result.matrix, drawn) == STATUSES.index(UNDETECTED)
    layers = result._statuses.exemplars["layer"].to_numpy()[faults.locate(drawn)[0]]
    figure = plots.matrix_picture(result.matrix.of_faults(drawn), layers, undetected, len(faults))
    return section(
        "Detection matrix",
        "Dark where a pattern detects a fault. In a large matrix, the shade is the share of detections."
        + (f" Each fault was dropped after {count_of(drop, 'detection')}." if drop else ""),
        f"It is drawn from {len(drawn):,} of the faults, taken at random."
        if len(drawn) < len(faults)
        else "",
        plot(figure, "The detection matrix"),
    )


def _patterns(result: Findings) -> Section | None:
    patterns = result.patterns
    space = result.patterns.space
    if not len(patterns):
        return None
    low, high = (
        (space.low, space.high) if space else (float(patterns.inputs.min()), float(patterns.inputs.max()))
    )
    curve = wording.delivered(result.summary)["curve"]
    added = np.zeros(len(patterns), np.int64)
    added[np.array(curve["patterns"], np.int64) - 1] = np.diff(curve["detected"], prepend=0)
    if port := text_port(result.model):
        return _texts(result, result.model.split_inputs(patterns.inputs)[port.name], added)
    shown = []
    for number, pattern in enumerate(patterns.inputs[:_MOST_PICTURES]):
        label = [f"label {patterns.expected[number]}"] if isinstance(patterns.observe, Label) else []
        lines = [*label, f"adds {count_of(added[number], 'fault')}"]
        shown.append((png_address(picture(pattern, low, high)), f"Pattern {number}", lines))
    which = f"The first {len(shown)} of {len(patterns):,}, in" if len(shown) < len(patterns) else "In"
    return section(
        "Patterns",
        f"{which} the order in which to apply them. Each has the shape {patterns.inputs.shape[1:]}, and "
        f"is drawn from black at {low:g} to white at {high:g}. "
        f"As firmware tables, the set takes at most {result.summary['bytes']:,} bytes.",
        render("report/templates/gallery.html", {"patterns": shown}),
    )


def _texts(result: Findings, tokens: Array, added: Array) -> Section:
    """Where the tokenizer is not known, they are shown as the numbers of their tokens."""
    patterns = result.patterns
    texts = result.summary.get("texts")
    columns: dict[str, Sequence[object]] = {"Pattern": range(len(patterns))}
    numbers = [" ".join(map(str, row.ravel())) for row in tokens[:_MOST_TEXTS]]
    if texts:
        columns["Text"] = [text or f"tokens {row}" for text, row in zip(texts, numbers, strict=False)]
    else:
        columns["Tokens"] = numbers
    if isinstance(patterns.observe, Label):
        columns["Label"] = [str(label) for label in patterns.expected]
    columns["Faults added"] = added.tolist()
    rows = list(zip(*columns.values(), strict=False))[:_MOST_TEXTS]
    which = f"The first {len(rows)} of {len(patterns):,}, in" if len(rows) < len(patterns) else "In"
    return section(
        "Patterns",
        f"{which} the order in which to apply them. "
        f"As firmware tables, the set takes at most {result.summary['bytes']:,} bytes.",
        table(list(columns), rows, text_columns=2),
    )


def _structure(result: Findings) -> list[Section]:
    if result.structural is None:
        return []
    from atpg.structural.drawing import network_drawing

    profile = result.structural.profile
    ranges = (
        [f"The neurons' ranges come from {count_of(profile.inputs, 'input')} of the data."] if profile else []
    )
    overview = section(
        "Structural coverage",
        " ".join(["Which states of the neurons each set reaches.", *ranges, *result.structural.notes]),
        table(*tables.structural_table(result.summary)),
        folded("What the criteria count", table(*tables.criteria_table(result.summary), text_columns=2)),
    )
    entries = {one["name"]: one for one in (*result.summary["sets"], *result.summary["comparison"])}
    sets = [replace(one, name=wording.set_name(result.summary, entries[one.name])) for one in result._drawn]
    return [overview, network_drawing(sets, result.faults, result.proofs.having(UNTESTABLE))]


def _record(summary: Summary) -> dict[str, str]:
    model = summary["model"]
    kinds = ", ".join(
        f"{one['faults']:,} {kind}" for kind, one in wording.delivered(summary)["by_kind"].items()
    )
    return {
        "Model": f"{model['name']} ({model['format']})",
        "SHA-256": model["id"],
        "Fault model": f"{summary['fault_list']}: {kinds}",
        **({"Hardware": hardware["id"]} if (hardware := summary.get("hardware")) else {}),
        "Observation": wording.observation_text(summary),
        "Inputs": wording.inputs_text(summary),
        "Made for": wording.device_text(summary),
        "Seed": str(summary["seed"]),
        "Command": summary["command"],
    }
