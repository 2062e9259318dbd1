"""A result as plain text, for a terminal or a log."""

import shutil
import textwrap
from collections.abc import Mapping
from itertools import zip_longest

from atpg.grading.summary import Summary
from atpg.pages.numbers import Table, cell_text, count_of, shortened
from atpg.report import program_report, tables, wording

_MOST_LAYERS = 12
_WIDEST = 98
_NARROWEST = 40
_INDENT = "    "


def terminal_text(summary: Summary, *, verbose: bool = False) -> str:
    """The verdict, its conditions and one short table. `verbose` puts every table, whole, before them."""
    verdict = [wording.verdict(summary), *(f"Warning: {text}" for text in wording.warnings(summary))]
    opening = ["\n".join(verdict), named_lines(wording.conditions(summary))]
    if program := summary.get("program"):
        opening.append(f"{program_report.TITLE}:\n{aligned(program_report.coverage_table(program))}")
    if verbose:
        blocks = [*_all_tables(summary), *opening]
    else:
        blocks = opening if program else [*opening, _weakest_layers(summary)]
    return "\n\n".join(filter(None, blocks))


def named_lines(conditions: Mapping[str, str]) -> str:
    """Each text beside its name, wrapped to the terminal."""
    indent = " " * (max(map(len, conditions)) + 2)
    return "\n".join(
        wrapped(f"{name}:".ljust(len(indent)) + text, indent) for name, text in conditions.items()
    )


def wrapped(line: str, indent: str = "") -> str:
    """In lines that fit the terminal. All but the first start with `indent`."""
    return textwrap.fill(line, min(_columns(), _WIDEST), subsequent_indent=indent, break_on_hyphens=False)


def fitted(table: Table, text: tuple[int, ...] = (0,)) -> str:
    """`aligned`, if that fits the terminal. If not, each row's name stands above its other cells."""
    in_columns = aligned(table, text)
    if all(len(line) <= _columns() for line in in_columns.splitlines()):
        return in_columns
    headings, rows = table
    lines = [f"{headings[0]}:"]
    for name, *cells in rows:
        words = [
            _printable(cell) if column in text else f"{headings[column].lower()} {_printable(cell)}"
            for column, cell in enumerate(cells, 1)
            if cell != ""
        ]
        lines += [wrapped(_printable(name), " "), wrapped(_INDENT + ", ".join(words), _INDENT)]
    return "\n".join(lines)


def _columns() -> int:
    return max(shutil.get_terminal_size((_WIDEST, 0)).columns, _NARROWEST)


def _weakest_layers(summary: Summary) -> str:
    headings, rows = with_short_names(tables.brief_layer_table(summary))
    if len(rows) <= _MOST_LAYERS:
        return aligned((headings, rows))
    undetected = headings.index("Undetected")
    weakest = sorted(range(len(rows)), key=lambda row: -rows[row][undetected])[:_MOST_LAYERS]
    table = aligned((headings, [rows[row] for row in sorted(weakest)]))
    groups = count_of(len(rows), tables.group_name(summary))
    return f"The {_MOST_LAYERS} of {groups} with the most undetected faults (--verbose shows all):\n{table}"


def _all_tables(summary: Summary) -> list[str]:
    sets = tables.sets_table(summary, [*summary["sets"], *summary["comparison"]])
    others = ", with the coverage of the other sets in the last columns" if len(summary["sets"]) > 1 else ""
    titled = {
        f"By {tables.group_name(summary)}{others}": aligned(
            with_short_names(tables.group_table(summary, "layer"))
        ),
        "By kind of fault": aligned(tables.group_table(summary, "kind")),
        "Structural coverage": aligned(tables.structural_table(summary)),
        "The criteria": aligned(tables.criteria_table(summary), (0, 1)),
        "The sets": aligned(sets, (0, len(sets[0]) - 1)) if len(sets[1]) > 1 else "",
    }
    return [
        *(f"{title}:\n{text}" for title, text in titled.items() if text),
        "\n".join(wording.notes(summary)),
    ]


def aligned(table: Table, text: tuple[int, ...] = (0,)) -> str:
    """The columns `text` are set left, and the others right."""
    headings, rows = table
    if not rows:
        return ""
    columns = []
    for number, column in enumerate(zip_longest(headings, *rows, fillvalue="")):
        cells = list(map(_printable, column))
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if number in text else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def with_short_names(table: Table) -> Table:
    """With long names in the first column cut, if that leaves them all different."""
    headings, rows = table
    short = [[shortened(row[0]), *row[1:]] for row in rows]
    return (headings, short) if len({row[0] for row in short}) == len(rows) else table


def _printable(cell: object) -> str:
    """A tensor's name could hold a line break or a terminal's control codes."""
    text = cell_text(cell)
    return text if text.isprintable() else ascii(text)
