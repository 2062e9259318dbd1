"""The tables and the plot of structural coverage, as sections of a report."""

from collections.abc import Mapping
from typing import Any

from atpg.report.page import Section, Share, plot, section, table
from atpg.structural.comparison import compare
from atpg.structural.coverage import Coverage
from atpg.structural.criteria import TITLES

_LISTED_NEURONS = 30


def criteria_section(results: Mapping[str, Coverage]) -> Section:
    """Several results side by side. The first is the baseline of the normalised difference."""
    compared = compare(results)
    shares = [[name, *(_share(cell) for cell in row.values())] for name, row in compared.items()]
    normalised = [
        [
            name,
            *("-" if cell["normalised"] is None else f"{cell['normalised']:+.2f}" for cell in row.values()),
        ]
        for name, row in compared.items()
    ]
    sizes = ["Inputs", *(result.inputs for result in results.values())]
    return section(
        "Side by side",
        table(["Criterion", *results], [sizes, *shares]),
        f"The normalised difference is the coverage less that of {next(iter(results))}, over the range of "
        "those differences.",
        table(["Normalised difference", *results], normalised),
    )


def figures_section(result: Coverage) -> Section:
    rows = []
    for criterion, row in zip(result.parts, result.summary().values(), strict=True):
        hits = row["hits"]
        spread = [
            f"{hits[key]:,.2f}" if hits[key] < 1e5 else f"{hits[key]:.3g}"
            for key in ("mean", "std", "variance")
        ]
        counts = [row["covered"], row["total"], _share(row), hits["min"], hits["max"]]
        rows.append([criterion.name, TITLES[criterion.kind], *counts, *spread])
    headings = [
        "Criterion",
        "",
        "Covered",
        "Total",
        "Coverage",
        "Min",
        "Max",
        "Mean",
        "Deviation",
        "Variance",
    ]
    return section(
        "Criteria",
        "The last five columns describe how many inputs meet each obligation, or for MC/DC how many pairs of "
        "inputs. Obligations that are not covered count as 0.",
        table(headings, rows, text_columns=2),
    )


def layers_section(result: Coverage) -> Section:
    tables = []
    for heading, pairwise in (("Layer", False), ("Condition -> decision", True)):
        columns = {one.name: result.by_layer(one.name) for one in result.parts if one.pairwise == pairwise}
        if columns := {name: column for name, column in columns.items() if column}:
            layers = next(iter(columns.values()))
            rows = [[layer, *(_share(column[layer]) for column in columns.values())] for layer in layers]
            tables.append(table([heading, *columns], rows))
    return section("By layer", *tables or ["None of these criteria has figures by layer."])


def growth_section(result: Coverage) -> Section:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 3.6), layout="constrained")
    axes, sizes = figure.subplots(), result.growth_sizes()
    for n, (name, row) in enumerate(result.summary().items()):
        shares = 100 * result.growth(name)[sizes - 1] / max(row["total"], 1)
        axes.plot(
            sizes, shares, ("-", "--", ":")[n // 10 % 3], label=name, marker="." if len(sizes) < 20 else ""
        )
    axes.set(xlabel="test inputs", ylabel="coverage (%)", ylim=(-2, 102))
    axes.set_xscale("log" if result.inputs > 100 else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False, ncols=1 + len(result.parts) // 16)
    return section(
        "Growth",
        "Coverage as the inputs are applied in order. Where a curve is flat, more inputs add nothing to it.",
        plot(figure, "Coverage under each criterion against the number of test inputs"),
    )


def never_covered_section(result: Coverage) -> Section:
    rows = []
    for criterion in result.criteria:
        for layer, neurons in result.never_covered(criterion).items():
            listed = ", ".join(map(str, neurons[:_LISTED_NEURONS])) + ", ..." * (
                len(neurons) > _LISTED_NEURONS
            )
            rows.append([criterion, layer, listed, len(neurons)])
    if not rows:
        return section("Never covered", "Every neuron has an obligation covered under every criterion.")
    return section(
        "Never covered",
        "The neurons with no obligation covered. coverage.json lists them all.",
        table(["Criterion", "Layer", "Neurons", "Count"], rows, text_columns=3),
    )


def _share(figures: Mapping[str, Any]) -> Share | str:
    return "-" if figures["coverage"] is None else Share(figures["coverage"])
