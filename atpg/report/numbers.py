"""Figures as people read them."""

from dataclasses import dataclass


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


def cell_text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
