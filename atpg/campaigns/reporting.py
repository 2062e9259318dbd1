"""What the reports of all campaigns share: their words, their figures and their folder."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from atpg.campaigns.outcomes import CHANGED_LABEL, CHANGED_OUTPUT, DANGEROUS, MASKED, NOT_FINITE
from atpg.campaigns.subject import CLIPPED, PLAIN, Subject
from atpg.pages import page
from atpg.pages.figures import ACCENT, ALERT, wide_and_narrow
from atpg.pages.numbers import Table, count_of
from faultsim.io.files import write_file
from faultsim.io.saving import CAMPAIGN_INDEX, saving_folder
from faultsim.io.tables import write_table

PAGE = "vulnerability.html"
UNKNOWN = "?"
COLOURS = {PLAIN: ALERT, CLIPPED: ACCENT}
EFFECTS = {
    CHANGED_OUTPUT: "changes the output",
    CHANGED_LABEL: "changes the label",
    DANGEROUS: "is dangerous",
}

Row = Mapping[str, Any]
Plot = Callable[[str, Figure, str], Markup]
"""Saves a figure under a file name, and gives it for the page, with a description."""


@contextmanager
def campaign_folder(folder: Path, subject: Subject, campaign: str | None) -> Iterator[tuple[Path, Plot]]:
    """Where to write. A result replaces only one of the same model and campaign."""
    with saving_folder(folder, CAMPAIGN_INDEX) as output:

        def plot(name: str, figure: Figure, description: str) -> Markup:
            wide, narrow = wide_and_narrow(figure)
            write_file(output.staged / name, wide)
            return page.picture(wide, narrow, description)

        yield output.staged, plot
        if subject.ranges:
            low, high = zip(*subject.ranges.values(), strict=True)
            write_table(
                output.staged / "clip-ranges.csv", {"tensor": list(subject.ranges), "low": low, "high": high}
            )
        model = {"name": subject.model.name, "id": subject.model.id}
        output.commit({"format_version": 1, "model": model, "campaign": campaign})


def shown_outcomes(subject: Subject) -> list[str]:
    """The gravest first."""
    plain = subject.plain
    return [
        *([DANGEROUS] if plain.danger else []),
        *([CHANGED_LABEL] if plain.has_label else []),
        CHANGED_OUTPUT,
        MASKED,
    ]


def outcomes_section(subject: Subject) -> page.Section:
    plain = subject.plain
    unit = "" if subject.model.output_step is None else " steps"
    texts = [f"Masked: no output is off by more than {plain.tolerance:g}{unit}."]
    if plain.has_label:
        texts.append("Changed output: some output is off by more than that, but the label is the same.")
        texts.append("Changed label: another class comes out on top, or an output is not finite.")
    else:
        texts.append("Changed output: some output is off by more than that, or is not finite.")
    texts.append("Not finite: an output is NaN or infinite. These inferences are counted above too.")
    return page.section("The outcomes", *texts)


def model_condition(subject: Subject) -> dict[str, str]:
    warning = subject.model.import_warning
    return {"Model": f"{warning}."} if warning else {}


def danger_condition(subject: Subject) -> dict[str, str]:
    danger = subject.plain.danger
    if danger is None:
        return {}
    if danger.label_of is not None:
        return {"Dangerous": f"Another class leads in {danger.label_of}, or an output is not finite."}
    return {"Dangerous": f"{danger.to_dict()['function']} says so, or an output is not finite."}


def clipping_method(subject: Subject) -> str:
    plain = subject.plain
    source = count_of(subject.learnt_from, "other input")
    if subject.learnt_from_own_inputs:
        source = "the campaign's own inputs (--clip-data takes others)"
    text = (
        f"The clipped network holds {count_of(len(subject.ranges), 'activation')} to the range seen on "
        f"{source}, and meets the same faults. A fault acts before the clip. Infinity is clipped, and NaN "
        "passes. Each network is compared with its own fault-free outputs."
    )
    if not plain.has_label or subject.learnt_from_own_inputs:
        return text
    changed = np.count_nonzero(plain.answers != subject.networks[CLIPPED].answers)
    return f"{text} With no fault, clipping changes {changed:,} of {subject.input_count:,} labels."


def closing_record(subject: Subject, record: Mapping[str, str]) -> dict[str, str]:
    return {"Model": f"{subject.model.name}, SHA-256 {subject.model.id}", **record}


def html_table(table: Table, plain_columns: int) -> Markup:
    """After the plain columns, each interval is set small, and goes below its share on a narrow screen."""

    def cell(share: str) -> Markup:
        return Markup("{0} <small>{2}</small>").format(*share.partition(" "))

    headings, rows = table
    return page.table(headings, [[*row[:plain_columns], *map(cell, row[plain_columns:])] for row in rows])


def share_text(row: Row, outcome: str) -> str:
    """With its interval, unless that has no width."""
    low = row[f"{outcome}_low"]
    high = row[f"{outcome}_high"]
    return percent(row[outcome]) if low == high else f"{percent(row[outcome])} {interval_text(low, high)}"


def interval_text(low: float, high: float) -> str:
    """In per cent, rounded outwards."""
    return f"({math.floor(low * 1e4 + 1e-9) / 100:.2f} to {math.ceil(high * 1e4 - 1e-9) / 100:.2f})"


def percent(share: float) -> str:
    """Finer than a coverage figure, as rare outcomes are the point here."""
    if math.isnan(share):
        return UNKNOWN
    if 0 < share < 1e-4:
        return "<0.01%"
    return ">99.99%" if 1 - 1e-4 < share < 1 else f"{share:.2%}"


def heading(outcome: str) -> str:
    return outcome.replace("_", " ").capitalize()


def clipping_columns(outcome: str) -> list[tuple[str, str, str]]:
    """(heading, network, outcome) of a table that compares the two networks."""
    return [
        (f"{heading(outcome)}, plain", PLAIN, outcome),
        (f"{heading(outcome)}, clipped", CLIPPED, outcome),
        ("Not finite, clipped", CLIPPED, NOT_FINITE),
    ]
