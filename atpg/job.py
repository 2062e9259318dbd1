"""What the stages of one run share, and how they end early without losing the result."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import faultsim
from atpg.progress import StageProgress
from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.errors import FaultError, InputError
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator
from faultsim.model import Model, ModelInfo, Patterns

INTERRUPTED, TIME_LIMIT = "interrupted", "time limit"

T = TypeVar("T")


class _OutOfTimeError(Exception):
    pass


@dataclass(eq=False)
class Job:
    """One call of `run`, `generate`, `compact` or `grade`.

    call: that call in words, for the report.
    deadline: on the monotonic clock.
    stopped: why the work was cut short, if it was.
    warnings: what the user must hear of, in sentences.
    """

    simulator: BaseSimulator
    faults: FaultList
    observe: Observation
    data: Array | None
    detections: int
    seed: int
    call: str
    progress: StageProgress | None = None
    deadline: float = math.inf
    stopped: str | None = None
    warnings: list[str] = field(default_factory=list)
    _optional: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.faults, FaultList):
            raise FaultError(f"faults must be a FaultList, as from read_faults, not {self.faults!r}")
        self.faults.check_model(self.simulator.model)
        if not len(self.faults):
            raise FaultError("the fault list is empty")
        if self.detections < 1:
            raise InputError(f"each fault needs at least 1 detection, not {self.detections}")

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.stopped == INTERRUPTED else max(self.deadline - time.monotonic(), 0.0)

    def stage(self, text: str) -> Progress:
        """Announce a stage, and give the function that takes its progress."""

        def report(done: int, total: int) -> None:
            if self._optional and not self.seconds_left:
                raise _OutOfTimeError
            if self.progress:
                self.progress(text, done, total)

        report(0, 1)
        return report

    def simulate(
        self, text: str, inputs: Array, *, faults: FaultList | None = None, drop: int | None = None
    ) -> DetectionMatrix:
        faults = self.faults if faults is None else faults
        return self.simulator.detect(
            inputs, faults, observe=self.observe, drop=drop, progress=self.stage(text)
        )

    def surely(self, step: Callable[[], T]) -> T:
        """Do a step that the result needs. The first Ctrl-C restarts it, with no time to spare."""
        try:
            return step()
        except KeyboardInterrupt:
            if self.stopped == INTERRUPTED:
                raise
            self.stopped = INTERRUPTED
        return step()

    def if_time_allows(self, step: Callable[[], T]) -> T | None:
        """Do a step that only adds to the report. Ctrl-C and the time limit end it, and skip later ones."""
        self._optional = True
        try:
            if self.seconds_left:
                return step()
        except KeyboardInterrupt:
            self.stopped = INTERRUPTED
        except _OutOfTimeError:
            pass
        finally:
            self._optional = False
        self.stopped = self.stopped or TIME_LIMIT
        return None


def simulator_of(model: Model | BaseSimulator) -> BaseSimulator:
    return model if isinstance(model, BaseSimulator) else faultsim.Simulator(model)


def checked_data(model: ModelInfo, data: Patterns | None) -> Array | None:
    checked = None if data is None else model.check_patterns(data)
    if checked is not None and not len(checked):
        raise InputError("the data holds no inputs")
    return checked


def call_in_words(function: Callable[..., object], arguments: dict[str, Any]) -> str:
    """Such as "atpg.run(model, data=data, seed=3)": the options that differ from their defaults."""
    defaults = function.__kwdefaults__ or {}
    words: list[str] = [name for name in ("model", "patterns") if name in arguments]
    for name, default in defaults.items():
        value = arguments[name]
        plain = isinstance(value, str | int | float | Observation) or name in ("input_range", "criteria")
        if name != "progress" and value is not default and not (plain and repr(value) == repr(default)):
            words.append(f"{name}={value!r}" if plain else f"{name}={name}")
    return f"atpg.{function.__name__}({', '.join(words)})"
