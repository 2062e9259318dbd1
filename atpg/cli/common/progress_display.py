"""Two ways to show the progress of long work on stderr."""

import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10.0


class Bar:
    """For a terminal: one bar, which follows the stages and leaves nothing behind."""

    def __init__(self, estimating: bool = False) -> None:
        self._times = "{elapsed}, about {remaining} left" if estimating else "{elapsed}"
        self._bar: tqdm | None = None
        self._stage = ""

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, stage: str, done: int, total: int) -> None:
        if self._bar is None or stage != self._stage:
            self.__exit__()
            layout = "{desc}: {percentage:3.0f}%|{bar}| " + self._times
            self._bar = tqdm(desc=stage, leave=False, bar_format=layout, miniters=0, smoothing=0)
            self._stage = stage
        self._bar.total = max(total, done, 1)
        self._bar.update(done - self._bar.n)


class LogLines:
    """For a log file: a line every few seconds, and none for short work."""

    def __init__(self, estimating: bool = False) -> None:
        self._estimating = estimating
        self._started = self._shown = time.monotonic()
        self._stage = ""
        self._first = (self._started, 0.0)  # the time and the share, as the stage was first seen

    def show(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        share = done / max(total, 1)
        if stage != self._stage:
            self._stage = stage
            self._first = (now, share)
        if stage and now - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = now
            line = f"[{now - self._started:4.0f} s] {stage}: {share:.0%}"
            then, share_then = self._first
            if self._estimating and share > share_then:
                left = (now - then) * (1 - share) / (share - share_then)
                line += f", about {tqdm.format_interval(left)} left"
            print(line, file=sys.stderr)
