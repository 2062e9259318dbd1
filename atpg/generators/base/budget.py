"""How much work a search may do.

Work is counted, never timed, so that a seed reproduces a run on any machine. One unit is about a second on
one core of a server. Only the user's own time limit looks at the clock.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from atpg.deadline import Deadline
from atpg.patterns.tokenizing import text_port
from faultsim.model import ModelInfo

BLOCK = 16
"""The simulator works on so many patterns at once or, with fewer, on several faults side by side."""

_CALL = 3e-4
_CALL_TENSOR = 4e-5  # for each tensor of the model, in each call
_PRODUCT = 2e-11
_ELEMENT = 2e-9
_FUSED_ELEMENT = 5e-10  # in a large network with no gradient, whose steps are fused
_INPUT = 3e-8  # for each element of a pattern: the optimiser's own work, and a first layer's
_FAULT_SHARE = 0.1  # of a whole pass, for the difference that one fault makes
_TEXT_FAULT_SHARE = 0.2  # the same in a text model, where attention spreads the difference at once
_LARGE_FAULT_SHARE = 0.3  # the same in a large network, which has few patterns to put side by side
_LARGE = 0.01  # the cost of a pattern, past which a search cannot simulate each fault in every round
_TRIAL_ELEMENT = 5e-10  # with a fault in the hardware, which takes a whole pass on packed bytes
_TRIAL = 8e-6
_TRIAL_OPERATION = 2e-9  # for each product that a trial's faulty PE makes
_LEAST_WORK = 6.0
_MOST_WORK = (180.0, 900.0)  # the second is for networks so large that the first buys only a few rounds


class Budget:
    """Counts the work of one run, shows its progress, and ends it after this share of the time left.

    large: a pass costs so much that a run can simulate each fault only a few times. Text has its own search.
    fused_pass_cost: of simulating one pattern of a large network. `pass_cost` has a search's work too.
    """

    def __init__(
        self,
        model: ModelInfo,
        *,
        effort: float = 1.0,
        deadline: Deadline | None = None,
        share: float = 1.0,
    ) -> None:
        sites = model.sites
        activations = [site for site in sites.values() if site.kind == "activation"]
        products = sum(
            site.size * (sites[site.layer].size // sites[site.layer].channels if site.layer in sites else 1)
            for site in sites.values()
            if site.role == "kernel"
        )
        self.effort = effort
        self.spent = 0.0
        elements = sum(site.size for site in activations)
        self.pattern_cost = products * _PRODUCT + elements * _ELEMENT + _INPUT * math.prod(model.input_shape)
        trial = products * _PRODUCT + elements * _TRIAL_ELEMENT
        self._trial_cost: float | None = None
        if array := model.hardware:
            self._trial_cost = _TRIAL + trial + products * _TRIAL_OPERATION / (array.rows * array.columns)
        self._call_cost = _CALL + _CALL_TENSOR * len(activations)
        computed = sum(site.size for site in activations if site.role != "reshape")
        self.fused_pass_cost = self._call_cost + products * _PRODUCT + computed * _FUSED_ELEMENT
        if text_port(model) and not array:
            self._trial_cost = _TEXT_FAULT_SHARE * self.pass_cost(1)
        self.large = self.pattern_cost > _LARGE and not text_port(model)
        if self.large and not array:
            self._trial_cost = _LARGE_FAULT_SHARE * self.pass_cost(1)
        self._deadline = deadline or Deadline()
        left = self._deadline.seconds_left
        self._reserve = left * (1 - share) if left < math.inf else 0.0
        self.show = self._deadline.progress
        self._text = ""
        self._start = 0.0
        self._end = 0.0
        self._percent = 0
        self._fixed: tuple[int, int] | None = None

    def allowance(self, faults: int, share: float = 1.0) -> float:
        """The work that this many faults deserve. It grows far more slowly than the problem does."""
        step = self.pass_cost(2 * BLOCK)
        most = min(max(1500 * step, _MOST_WORK[0]), _MOST_WORK[1])
        return self.effort * max(share * min(0.68 * faults * step ** (1 / 3), most), _LEAST_WORK)

    def pass_cost(self, patterns: int) -> float:
        """Of one run of the network, forward or backward."""
        return self._call_cost + patterns * self.pattern_cost

    def simulation_cost(self, patterns: int, faults: int) -> float:
        least = 1 if self.large else BLOCK // 2
        return self.pass_cost(max(patterns, least)) + faults * self.fault_cost(patterns)

    def fault_cost(self, patterns: int) -> float:
        """Of simulating one more fault."""
        if self._trial_cost is not None:
            return max(patterns, 1) * self._trial_cost
        blocks = -(-patterns // BLOCK) if patterns > BLOCK else 1 / (BLOCK // max(patterns, 1))
        return blocks * BLOCK * self.pattern_cost * _FAULT_SHARE

    @contextmanager
    def phase(self, text: str, work: float) -> Iterator[None]:
        """A phase, which may do this much work."""
        self._text = text
        self._start = self.spent
        self._end = self.spent + work
        self._percent = 0
        self._fixed = None
        self.spend(0.0)
        yield
        self.show(text, 100, 100)

    def step(self, text: str, done: int, total: int) -> None:
        """Go on with a phase whose progress is a count of patterns."""
        self._text = text
        self._fixed = (done, total)
        self.spend(0.0)

    def allow_until(self, work: float) -> None:
        """Let the phase go on until the run has done this much, if it would end sooner."""
        self._end = max(self._end, work)

    @property
    def left(self) -> float:
        """The work that the phase may still do."""
        return self._end - self.spent

    def spend(self, work: float) -> None:
        """Count work that is about to be done, or raise `OutOfTimeError`."""
        self._deadline.check(self._reserve)
        self.spent += work
        share = (self.spent - self._start) / max(self._end - self._start, 1e-9)
        self._percent = max(self._percent, min(int(100 * share), 100))  # it waits when a phase is extended
        self.show(self._text, *self._fixed or (self._percent, 100))
