"""Figures as people read them."""

import re
from dataclasses import dataclass

_LONG_WORD = re.compile(r"(\S{36})\S{4,}(\S{12})")


@dataclass(frozen=True)
class Share:
    """A table cell that shows a fraction as a percentage, over a bar where there is room for one."""

    value: float

    def __str__(self) -> str:
        return percent(self.value)


def percent(fraction: float) -> str:
    """To one decimal, but never rounded up to 100% or down to 0%."""
    return f"{min(max(fraction, 0.001), 0.999) if 0 < fraction < 1 else fraction:.1%}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str) -> str:
    """Without the middle of long names. TFLite joins the names of all the layers that it fuses."""
    return _LONG_WORD.sub(r"\1...\2", text)


def cell_text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
