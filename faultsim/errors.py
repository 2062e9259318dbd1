"""The exceptions that callers can rely on, from a local simulator and a remote one alike."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The caller's input cannot be used. The message names the cause."""


class ModelError(InputError):
    """A model is unreadable, or uses something that is not supported."""


class FaultError(InputError):
    """A fault list is malformed, or names something that the model does not have."""


class LimitError(InputError):
    """The input is past a stated limit."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a mistyped name: " Did you mean 'x'?", or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""
