"""A campaign of single faults as terminal text, as CSV files, as plots and as an HTML page."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from atpg.campaigns import reporting
from atpg.campaigns.draws import Saving
from atpg.campaigns.outcomes import ACCURACY, MASKED
from atpg.campaigns.reporting import EFFECTS, Plot, Row, heading, percent, share_text, shown_outcomes
from atpg.campaigns.single_faults import SingleFaults
from atpg.campaigns.subject import CLIPPED, PLAIN
from atpg.pages import page
from atpg.pages.fault_kinds import group_noun, kind_counts, kinds_in_words, meanings, noun
from atpg.pages.figures import blank_figure
from atpg.pages.numbers import Table, count_of, shortened
from atpg.report.terminal import aligned, named_lines, with_short_names
from faultsim.faults.csv_file import write_faults
from faultsim.io.files import write_file
from faultsim.io.tables import write_table

_FLOAT_FIELDS = {"float32": (31, 23), "float16": (15, 10), "bfloat16": (15, 7), "float64": (63, 52)}
"""The sign bit, and the lowest bit of the exponent."""
_GROUPINGS = ("layer", "bit")
_MOST_NAMED = 4  # of the layers or bits that may be the worst
_MOST_TICKS = 12
_LONGEST_TICK = 16


def save(result: SingleFaults, folder: Path, record: Mapping[str, str]) -> Path:
    """Write the tables, each fault's counts, the plots and the page, whose path is returned."""
    columns = result.draws.columns()
    for network, counts in result.counts.items():
        prefix = "" if network == PLAIN else f"{network}_"
        columns |= {prefix + name: counts[name].to_numpy() for name in counts}
    campaign = "transient" if result.draws.transient else None
    with reporting.campaign_folder(folder, result.subject, campaign) as (staged, plot):
        write_table(staged / "vulnerability.csv", result.table)
        write_faults(staged / "vulnerability-faults.csv", result.draws.faults, columns=columns)
        write_file(staged / reporting.PAGE, _page(result, record, plot))
    return folder / reporting.PAGE


def terminal_text(result: SingleFaults, *, verbose: bool = False) -> str:
    """The verdict, its conditions and the table by layer. `verbose` adds the table by bit."""
    groups = _GROUPINGS if verbose else ("layer",)
    table = _clipping_table if result.subject.ranges else _outcome_table
    tables = (aligned(with_short_names(_drawn_rows(table(result, by)))) for by in groups)
    return "\n\n".join(filter(None, [_verdict(result), named_lines(_conditions(result)), *tables]))


def _drawn_rows(table: Table) -> Table:
    """The conditions count the layers and bits that had no draw, and the page lists them."""
    headings, rows = table
    return headings, [row for row in rows if row[1]]


def _page(result: SingleFaults, record: Mapping[str, str], plot: Plot) -> str:
    subject = result.subject
    sections = [_section(result, by, plot) for by in _GROUPINGS if len(result.rows(by))]
    overall = _overall(result)
    figures = {heading(outcome): percent(overall[outcome]) for outcome in reversed(shown_outcomes(subject))}
    return page.page(
        title=f"Vulnerability of {subject.model.name}",
        verdict=_verdict(result),
        figures=figures
        | {"Faults simulated": f"{overall['faults']:,}", "Inputs": f"{subject.input_count:,}"},
        conditions=_conditions(result),
        sections=[reporting.outcomes_section(subject), *sections],
        record=reporting.closing_record(subject, record),
    )


def _title(result: SingleFaults, by: str) -> str:
    return group_noun(kind_counts(result.draws.faults)) if by == "layer" else by


def _section(result: SingleFaults, by: str, plot: Plot) -> page.Section:
    name = _title(result, by)
    description = f"The share of inferences in which a fault in each {name} {EFFECTS[_ranked_by(result)]}"
    parts = [
        plot(f"vulnerability-{by}s.png", _chart(result, by), description),
        f"{description}." if result.draws.complete else f"{description}. The thin lines are the intervals.",
    ]

    def html(table: Table) -> Markup:
        headings, rows = table
        if _is_numbered(result, by):
            rows = [[f"{number}. {name}", *cells] for number, (name, *cells) in enumerate(rows, 1)]
        return reporting.html_table((headings, rows), 2)

    if result.subject.ranges:
        parts.append(html(_clipping_table(result, by)))
        parts.append("The outcomes of the plain network:")
    parts.append(html(_outcome_table(result, by)))
    if not result.draws.paired:
        title = "The same as shares of the faults, each under its worst outcome on any input"
        parts.append(page.folded(title, html(_outcome_table(result, by, "fault"))))
    return page.section(f"By {name}", *parts)


def _verdict(result: SingleFaults) -> str:
    outcome = result.subject.plain.gravest
    kinds = kind_counts(result.draws.faults)
    fault = noun(*kinds) if len(kinds) == 1 else "fault"
    effect = f"{EFFECTS[outcome]} in {share_text(_overall(result), outcome)} of inferences"
    if result.draws.transient:
        return f"One transient {fault} {effect}."
    if result.draws.paired:
        return f"One {fault} {effect}."
    ever = share_text(_overall(result, per="fault"), outcome)
    return f"One {fault} {effect}, and {ever} of the faults do such harm on some input."


def _conditions(result: SingleFaults) -> dict[str, str]:
    kinds = kind_counts(result.draws.faults)
    return {
        "Faults": f"{kinds_in_words(kinds)}. {meanings(kinds)}",
        **_accuracy(result),
        **_worst(result, "layer"),
        **_worst(result, "bit"),
        **reporting.model_condition(result.subject),
        **reporting.danger_condition(result.subject),
        **_clipping(result),
        "Method": _method(result),
        **_sample(result),
    }


def _accuracy(result: SingleFaults) -> dict[str, str]:
    if result.subject.plain.labels is None:
        return {}

    def of(network: str) -> str:
        row = _overall(result, network=network)
        good = percent(row["fault_free_accuracy"])
        return f"{share_text(row, ACCURACY)} with one fault, and {good} with none."

    clipped = f" Clipped, it is {of(CLIPPED)}" if result.subject.ranges else ""
    return {"Accuracy": f"{of(PLAIN)}{clipped} An output that is not finite counts as a wrong answer."}


def _worst(result: SingleFaults, by: str) -> dict[str, str]:
    """One is named the worst only if its interval lies above those of all the others."""
    outcome = _ranked_by(result)
    groups = len(result.rows(by))
    if groups < 2 or not _overall(result)[outcome]:
        return {}
    rivals = result.may_be_worst(by, outcome).to_dict("records")
    title = _title(result, by)
    prefix = "bit " if by == "bit" else ""
    names = [prefix + shortened(name) for name in _names(result, by, rivals)]
    if len(rivals) == 1:
        share = share_text(rivals[0], outcome)
        text = f"A fault in {names[0]} does most harm. It {EFFECTS[outcome]} in {share} of inferences."
        return {f"Worst {title}": text}
    if result.draws.complete:
        text = f"{count_of(len(rivals), title)} tie."
    else:
        text = f"The sample cannot tell which of {count_of(len(rivals), title)} does most harm."
    if len(rivals) <= _MOST_NAMED:
        shares = ", ".join(
            f"{name} {share_text(row, outcome)}" for name, row in zip(names, rivals, strict=True)
        )
        text += f" The shares of inferences in which a fault {EFFECTS[outcome]}: {shares}."
    return {f"Worst {title}": text}


def _clipping(result: SingleFaults) -> dict[str, str]:
    if not result.subject.ranges:
        return {}
    outcome = result.subject.plain.gravest
    saved = result.saved_by_clipping(outcome)
    points = f"{0 - 100 * saved['value']:+.2f}"
    if not result.draws.complete:
        points += f" {reporting.interval_text(-saved['high'], -saved['low'])}"
    clipped = share_text(_overall(result, network=CLIPPED), outcome)
    effect = f"With it, a fault {EFFECTS[outcome]} in {clipped} of inferences: a change of {points} points."
    return {"Clipping": f"{effect} {reporting.clipping_method(result.subject)}"}


def _method(result: SingleFaults) -> str:
    overall = _overall(result)
    inputs = count_of(result.subject.input_count, "input")
    intervals = f"In brackets are {result.draws.confidence * 100:g}% intervals"
    population = "all such faults" if result.draws.endless else f"{overall['population']:,} faults"
    if result.draws.paired:
        lasting = "A transient fault lasts for one inference. " if result.draws.transient else ""
        return (
            f"{lasting}{overall['faults']:,} pairs of a fault and an input were drawn from {population} and "
            f"{inputs}. {intervals}, for that draw."
        )
    if result.draws.complete:
        basis = f"Every fault of the list ({overall['faults']:,}) was simulated on {inputs}."
    else:
        basis = (
            f"{overall['faults']:,} of {population} were simulated on {inputs}. "
            f"{intervals}, for the sampling of faults, not of inputs."
        )
    return f"{basis} An inference is one input, run with one fault."


def _sample(result: SingleFaults) -> dict[str, str]:
    """What a thin sample leaves open, and how to get more."""
    saving = result.draws.saving or Saving()
    texts = []
    if saving.thinned:
        texts.append("It is thinner than usual, to save work.")
        texts.append(_supported(result))
    if missed := " and ".join(filter(None, (_without_value(result, by) for by in _GROUPINGS))):
        texts.append(
            f"The draws missed all or a part of {missed}. Such a share is shown as {reporting.UNKNOWN}, and "
            "may lie anywhere in its interval."
        )
    if saving.thinned:
        texts.append(f"For more, raise --effort, state a smaller --margin, or {_narrower(result)}.")
    if saving.effort_for_all:
        texts.append(
            "Each fault met one input, so there is no share of the faults that do harm on some input. "
            f"For that, give fewer inputs, or --effort {saving.effort_for_all}."
        )
    return {"Sample": " ".join(texts)} if texts else {}


def _supported(result: SingleFaults) -> str:
    outcome = _ranked_by(result)
    parts = []
    for by, name in (("all", "overall"), *((by, f"for a typical {_title(result, by)}") for by in _GROUPINGS)):
        rows = result.rows(by)
        if len(rows):
            parts.append(f"{100 * (rows[f'{outcome}_high'] - rows[f'{outcome}_low']).median():.1f} {name}")
    return f"The intervals' widths in points are {', '.join(parts)}."


def _without_value(result: SingleFaults, by: str) -> str:
    rows = result.rows(by)
    names = [shortened(name) for name in rows.loc[rows[MASKED].isna(), "group"]]
    if not names:
        return ""
    which = f" ({', '.join(names)})" if len(names) <= _MOST_NAMED else ""
    return count_of(len(names), _title(result, by)) + which


def _narrower(result: SingleFaults) -> str:
    """Draws on the one bit that does the harm rank the layers soonest."""
    worst = result.may_be_worst("bit", _ranked_by(result))["group"].tolist()
    if len(worst) == 1 and len(result.rows("bit")) > 1:
        return f"spend all the draws on the worst bit, with --bits {worst[0]}"
    return "narrow the faults down with --layers or --bits"


def _outcome_table(result: SingleFaults, by: str, per: str = "inference") -> Table:
    outcomes = shown_outcomes(result.subject)
    if per == "inference" and result.subject.plain.labels is not None:
        # It takes the place of the masked share, which is what the others leave.
        outcomes = [ACCURACY, *(one for one in outcomes if one != MASKED)]
    return _table(result, by, per, [(heading(outcome), PLAIN, outcome) for outcome in outcomes])


def _clipping_table(result: SingleFaults, by: str) -> Table:
    return _table(result, by, "inference", reporting.clipping_columns(result.subject.plain.gravest))


def _table(result: SingleFaults, by: str, per: str, columns: list[tuple[str, str, str]]) -> Table:
    """columns: (heading, network, outcome)."""
    records = {network: result.rows(by, per, network).to_dict("records") for network in result.counts}
    rows = [
        [name, records[PLAIN][n]["faults"], *(share_text(records[one][n], what) for _, one, what in columns)]
        for n, name in enumerate(_names(result, by, records[PLAIN]))
    ]
    return [_title(result, by).capitalize(), "Faults", *(title for title, _, _ in columns)], rows


def _chart(result: SingleFaults, by: str) -> Figure:
    figure, axes = blank_figure(3.2)
    outcome = _ranked_by(result)
    groups = result.rows(by)["group"]
    places = groups.astype(int).to_numpy() if by == "bit" else np.arange(1, len(groups) + 1)
    width = 0.8 / len(result.counts)
    for number, network in enumerate(result.counts):
        rows = result.rows(by, network=network)
        centres = places - 0.4 + (number + 0.5) * width
        label = network.capitalize() if result.subject.ranges else None
        axes.bar(centres, rows[outcome].fillna(0), width, color=reporting.COLOURS[network], label=label)
        if not result.draws.complete:
            ends = rows[f"{outcome}_low"], rows[f"{outcome}_high"]
            axes.vlines(centres, *ends, color="black", linewidth=0.7 if len(groups) <= 32 else 0.4)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel=heading(outcome), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 10], min_n_ticks=1))
    if by == "bit":
        axes.set_xlabel("Bit (0 is the least significant)")
    elif not _is_numbered(result, by):
        axes.set_xticks(places, groups, rotation=40, ha="right", rotation_mode="anchor", parse_math=False)
    else:
        label = f"{_title(result, by).capitalize()}, by its number in the table"
        axes.set(xlabel=label, xlim=(0.4, len(groups) + 0.6))
    if result.subject.ranges:
        axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


def _is_numbered(result: SingleFaults, by: str) -> bool:
    """Whether the chart has no room for the names."""
    names = result.rows(by)["group"]
    return by == "layer" and (len(names) > _MOST_TICKS or names.str.len().max() > _LONGEST_TICK)


def _ranked_by(result: SingleFaults) -> str:
    """The gravest outcome that occurs."""
    overall = _overall(result)
    occurring = (one for one in shown_outcomes(result.subject) if one != MASKED and overall[one])
    return next(occurring, result.subject.plain.gravest)


def _names(result: SingleFaults, by: str, rows: list[Row]) -> list[str]:
    """A bit is named with its field, if all the faults are in tensors of one float type."""
    faults = result.draws.faults
    types = {faults.sites[number].dtype for number in np.unique(faults.rows["site"])}
    fields = _FLOAT_FIELDS.get(types.pop()) if by == "bit" and len(types) == 1 else None
    if fields is None:
        return [row["group"] for row in rows]
    return [f"{row['group']} ({_field(int(row['group']), *fields)})" for row in rows]


def _field(bit: int, sign: int, lowest_exponent: int) -> str:
    if bit == sign:
        return "sign"
    return "exponent" if bit >= lowest_exponent else "mantissa"


def _overall(result: SingleFaults, per: str = "inference", network: str = PLAIN) -> Row:
    row: Row = result.rows("all", per, network).to_dict("records")[0]
    return row
