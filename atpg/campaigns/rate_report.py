"""A sweep of bit error rates as terminal text, as CSV files, as a plot and as an HTML page."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from atpg.campaigns import reporting
from atpg.campaigns.error_rates import SINGLE_TRIALS, ErrorRates
from atpg.campaigns.outcomes import ACCURACY, MASKED, NOT_FINITE
from atpg.campaigns.reporting import Plot, heading, percent, share_text
from atpg.campaigns.subject import CLIPPED, PLAIN
from atpg.pages import page
from atpg.pages.fault_kinds import kind_counts, noun
from atpg.pages.figures import FAINT, blank_figure
from atpg.pages.numbers import Table, count_of
from atpg.report.terminal import aligned, named_lines
from faultsim.base.arrays import ranges
from faultsim.faults.csv_file import write_faults
from faultsim.faults.fault_list import FaultList
from faultsim.io.files import write_file
from faultsim.io.tables import write_table

_MOST_SAVED_FLIPS = 10**6


def save(result: ErrorRates, folder: Path, record: Mapping[str, str]) -> Path:
    """Write the tables, the trials' faults, the plot and the page, whose path is returned."""
    campaign = "transient error rates" if result.sweep.transient else "error rates"
    with reporting.campaign_folder(folder, result.subject, campaign) as (staged, plot):
        write_table(staged / "error-rates.csv", result.table)
        write_table(staged / "error-rate-trials.csv", result.trials)
        if 0 < _flips(result) <= _MOST_SAVED_FLIPS:
            _write_faults(result, staged / "error-rate-faults.csv")
        write_file(staged / reporting.PAGE, _page(result, record, plot))
    return folder / reporting.PAGE


def terminal_text(result: ErrorRates) -> str:
    table = _clipping_table(result) if result.subject.ranges else _outcome_table(result, most=3)
    return "\n\n".join([_verdict(result), named_lines(_conditions(result)), aligned(table)])


def _write_faults(result: ErrorRates, path: Path) -> None:
    """They are drawn again, as keeping them would take the memory of every trial at once."""
    sweep = result.sweep
    batches = [batch for rate in sweep.rates for batch in sweep.batches(rate)]
    columns = {
        "rate": np.concatenate([np.full(len(batch.faults), batch.rate) for batch in batches]),
        "trial": np.concatenate([batch.trials for batch in batches]),
    }
    if sweep.transient or sweep.single:
        columns["input"] = np.concatenate([batch.inputs for batch in batches if batch.inputs is not None])
    write_faults(path, FaultList.join([batch.faults for batch in batches]), columns=columns)


def _page(result: ErrorRates, record: Mapping[str, str], plot: Plot) -> str:
    subject = result.subject
    description = f"{heading(_headline(result))} against the bit error rate"
    parts = [plot("error-rates.png", _chart(result), description), "The bands are the intervals."]
    if subject.ranges:
        parts.append(reporting.html_table(_clipping_table(result), 2))
        parts.append("The outcomes of the plain network:")
    parts.append(reporting.html_table(_outcome_table(result), 2))
    if _flips(result) > _MOST_SAVED_FLIPS:
        parts.append("The flips are too many to be saved. The seed repeats them.")
    figures = {"Trials at each rate": f"{result.sweep.trials:,}", "Inputs": f"{subject.input_count:,}"}
    if subject.plain.labels is not None:
        figures = {"Accuracy with no fault": percent(subject.plain.right.mean()), **figures}
    return page.page(
        title=f"Bit errors in {subject.model.name}",
        verdict=_verdict(result),
        figures=figures,
        conditions=_conditions(result),
        sections=[page.section(description, *parts), reporting.outcomes_section(subject)],
        record=reporting.closing_record(subject, record),
    )


def _verdict(result: ErrorRates) -> str:
    """About the lowest rate at which harm is beyond doubt, or else about the highest rate."""
    rows = result.rows()
    outcome = _headline(result)
    if outcome == ACCURACY:
        harmed = rows[rows[f"{ACCURACY}_high"] < rows["fault_free_accuracy"] - 0.01]
    else:
        harmed = rows[rows[f"{outcome}_low"] > 0.01]
    row = (harmed if len(harmed) else rows.tail(1)).to_dict("records")[0]
    share = share_text(row, outcome)
    if outcome == ACCURACY:
        effect = f"accuracy is {share}, where it is {percent(row['fault_free_accuracy'])} with no fault"
    else:
        effect = f"the damage {reporting.EFFECTS[outcome]} in {share} of inferences"
    text = f"At a bit error rate of {_rate_text(row['rate'])}, {effect}."
    if not result.subject.ranges:
        return text
    clipped = result.rows(CLIPPED).set_index("rate").loc[row["rate"]]
    return f"{text} With clipping it is {share_text(clipped, outcome)}."


def _conditions(result: ErrorRates) -> dict[str, str]:
    subject = result.subject
    sweep = result.sweep
    population = sweep.population
    at_first_places = population.rows(ranges(population.starts()[:-1], population.widths))
    kinds = kind_counts(FaultList.from_rows(population.model, at_first_places))
    inputs = count_of(subject.input_count, "input")
    if sweep.single:
        trial = f"A trial draws its flips, and runs one of {inputs}, at random."
    elif sweep.transient:
        trial = f"A trial runs {inputs}, and each inference draws flips of its own."
    else:
        trial = f"A trial draws its flips once, and runs {inputs}."
    conditions = {
        "Faults": f"Each of {population.parts:,} places fails independently, with the rate as its chance, "
        f"and then has one {' or '.join(map(noun, kinds))}. So the number of flips is binomial, and may "
        "be 0.",
        **reporting.model_condition(subject),
        **reporting.danger_condition(subject),
    }
    if subject.ranges:
        conditions["Clipping"] = reporting.clipping_method(subject)
    covered = "that draw" if sweep.single else "the sampling of faults, not of inputs"
    method = (
        f"{count_of(sweep.trials, 'trial')} at each rate. {trial} In brackets are "
        f"{result.confidence * 100:g}% intervals, for {covered}."
    )
    if subject.plain.labels is not None:
        method += " An output that is not finite counts as a wrong answer."
    elif subject.plain.has_label:
        method += " Accuracy needs the right classes (--labels)."
    conditions["Method"] = method
    if sweep.single:
        conditions["Sample"] = (
            "Each trial runs one input, to save work. Four times the --effort gives about four times the "
            f"trials, up to {SINGLE_TRIALS[1]:,}, and so halves the intervals. With --trials N, each runs "
            "every input."
        )
    return conditions


def _outcome_table(result: ErrorRates, most: int | None = None) -> Table:
    outcomes = [one for one in reporting.shown_outcomes(result.subject) if one != MASKED]
    outcomes = list(dict.fromkeys([_headline(result), outcomes[0], NOT_FINITE, *outcomes]))
    return _table(result, [(heading(outcome), PLAIN, outcome) for outcome in outcomes[:most]])


def _clipping_table(result: ErrorRates) -> Table:
    return _table(result, reporting.clipping_columns(_headline(result)))


def _table(result: ErrorRates, columns: list[tuple[str, str, str]]) -> Table:
    """columns: (heading, network, outcome)."""
    records = {network: result.rows(network).to_dict("records") for network in result.subject.networks}
    rows = [
        [
            _rate_text(row["rate"]),
            f"{row['mean_flips']:,.0f}" if row["mean_flips"] >= 100 else f"{row['mean_flips']:.3g}",
            *(share_text(records[network][n], outcome) for _, network, outcome in columns),
        ]
        for n, row in enumerate(records[PLAIN])
    ]
    return ["Rate", "Mean flips", *(title for title, _, _ in columns)], rows


def _chart(result: ErrorRates) -> Figure:
    figure, axes = blank_figure(3.6)
    outcome = _headline(result)
    for network in result.subject.networks:
        rows = result.rows(network).query("rate > 0")
        colour = reporting.COLOURS[network]
        ends = rows["rate"], rows[f"{outcome}_low"], rows[f"{outcome}_high"]
        axes.fill_between(*ends, color=colour, alpha=0.18, linewidth=0)
        axes.vlines(*ends, color=colour, linewidth=0.7)
        axes.plot(rows["rate"], rows[outcome], "o-", color=colour, markersize=4, label=network.capitalize())
    if outcome == ACCURACY:
        good = float(result.subject.plain.right.mean())
        axes.axhline(good, color=FAINT, linestyle=":", linewidth=1, label="No fault")
    if max(result.sweep.rates):
        axes.set_xscale("log")
    axes.set(xlabel="Bit error rate", ylabel=heading(outcome), ylim=(-0.02, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return figure


def _rate_text(rate: float) -> str:
    return np.format_float_scientific(rate, precision=5, trim="-", exp_digits=1) if rate else "0"


def _headline(result: ErrorRates) -> str:
    plain = result.subject.plain
    return plain.gravest if plain.labels is None else ACCURACY


def _flips(result: ErrorRates) -> int:
    return int(result.trials.loc[result.trials["network"] == PLAIN, "flips"].sum())
