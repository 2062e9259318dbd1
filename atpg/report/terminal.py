"""A result as plain text, for a terminal or a log."""

import pandas as pd

from atpg.pages.numbers import cell_text, shortened
from atpg.report import wording
from atpg.report.wording import Summary, Table

_MOST_ROWS = 24


def terminal_text(summary: Summary) -> str:
    """The tables, and then the verdict, which is so the last thing on the screen."""
    entries = [*summary["sets"], *summary["comparison"]]
    headings, rows = wording.sets_table(summary, entries)
    remarks_last = [[row[0], *row[2:], row[1]] for row in (headings, *rows)]
    blocks = [
        aligned(with_short_names(wording.group_table(summary, "layer"))),
        aligned(wording.group_table(summary, "kind")),
        aligned(wording.structural_table(summary)),
        aligned((remarks_last[0], remarks_last[1:]), text=(0, len(headings) - 1)) if len(rows) > 1 else "",
    ]
    closing = [*wording.notes(summary), *(f"Warning: {text}" for text in wording.warnings(summary))]
    return "\n\n".join(filter(None, [*blocks, "\n".join([*closing, wording.verdict(summary)])]))


def aligned(table: Table, text: tuple[int, ...] = (0,), *, most_rows: int | None = _MOST_ROWS) -> str:
    """The columns `text` are set left, and the others right. `most_rows=None` shows every row."""
    headings, rows = table
    if not rows:
        return ""
    cells = pd.DataFrame([headings, *rows[:most_rows]]).map(_printable)
    columns = [
        cells[n].str.pad(cells[n].str.len().max(), "right" if n in text else "left") for n in cells.columns
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    left = len(rows) + 1 - len(lines)
    return "\n".join(lines + [f"... and {left:,} more in summary.json"] * bool(left))


def with_short_names(table: Table) -> Table:
    """With long names in the first column cut, if that leaves them all different."""
    headings, rows = table
    short = [[shortened(row[0]), *row[1:]] for row in rows]
    return (headings, short) if len({row[0] for row in short}) == len(rows) else table


def _printable(cell: object) -> str:
    """A tensor's name could hold a line break or a terminal's control codes."""
    text = cell_text(cell)
    return text if text.isprintable() else ascii(text)
