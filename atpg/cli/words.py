"""The words of a command line: how they are parsed, and how they are quoted for a report."""

import argparse
import re
import shlex
from collections.abc import Iterable
from typing import Any

from faultsim.io.names import as_text


class Parser(argparse.ArgumentParser):
    """Takes every negative number for a value. argparse takes -1e-3, -inf and -1,-2 for unknown options."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf|nan)", re.IGNORECASE)
        self.register("type", float, lambda text: float(text.replace("\N{MINUS SIGN}", "-")))


def command_line(words: Iterable[str]) -> str:
    """Text that a shell reads back as these words, even those with bytes that are not UTF-8."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if as_text(word) == word:
        return shlex.quote(word)
    escaped = re.sub(r"([\\'])", r"\\\1", word)
    return f"$'{as_text(escaped)}'"
