"""Progress of work that has several stages."""

from collections.abc import Callable

StageProgress = Callable[[str, int, int], None]
"""Called with (stage, done, total). An exception that it raises stops the work."""


def silent(stage: str, done: int, total: int) -> None:
    """Shows nothing."""
