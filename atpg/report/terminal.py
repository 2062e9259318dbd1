"""A result as plain text, for a terminal or a log."""

import pandas as pd

from atpg.report import wording
from atpg.report.numbers import cell_text
from atpg.report.wording import Summary, Table

_MOST_ROWS = 24


def terminal_text(summary: Summary) -> str:
    """The tables, and then the verdict, which is so the last thing on the screen."""
    entries = [*summary["sets"], *summary["comparison"]]
    headings, rows = wording.sets_table(summary, entries)
    remarks_last = [[row[0], *row[2:], row[1]] for row in (headings, *rows)]
    blocks = [
        _aligned(wording.group_table(summary, "layer")),
        _aligned(wording.group_table(summary, "kind")),
        _aligned(wording.structural_table(summary)),
        _aligned((remarks_last[0], remarks_last[1:]), text=(0, len(headings) - 1)) if len(rows) > 1 else "",
    ]
    closing = [*wording.notes(summary), *(f"Warning: {text}" for text in wording.warnings(summary))]
    return "\n\n".join(filter(None, [*blocks, "\n".join([*closing, wording.verdict(summary)])]))


def _aligned(table: Table, text: tuple[int, ...] = (0,)) -> str:
    """The columns `text` are set left, and the others right."""
    headings, rows = table
    if not rows:
        return ""
    cells = pd.DataFrame([headings, *rows[:_MOST_ROWS]]).map(_printable)
    columns = [
        cells[n].str.pad(cells[n].str.len().max(), "right" if n in text else "left") for n in cells.columns
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    more = [f"... and {len(rows) - _MOST_ROWS:,} more in summary.json"] * (len(rows) > _MOST_ROWS)
    return "\n".join(lines + more)


def _printable(cell: object) -> str:
    """A tensor's name could hold a line break or a terminal's control codes."""
    text = cell_text(cell)
    return text if text.isprintable() else ascii(text)
