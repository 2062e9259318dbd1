"""How much a campaign may simulate by default. Work is counted as in `Budget`, so a seed repeats a result."""

import math

from atpg.campaigns.subject import Subject
from atpg.generators.base.budget import Budget

_ALLOWED = 240.0
# What one fault on one input takes, as a share of a whole pass.
_IN_A_LARGE_NETWORK = 0.5
_BESIDE_OTHER_INPUTS = 0.03
_ALONE = 0.1
_GOOD_PASSES = 2  # for each input of some pair: the simulator's own, and the one that we compare with
_JUDGE = 1e-4
_FLIP = 1e-6


class Work:
    """dense: a fault has flips in many layers, so that little of a pass is saved."""

    def __init__(self, subject: Subject, effort: float, *, dense: bool = False, flips: float = 1) -> None:
        budget = Budget(subject.model)
        whole_pass = budget.pattern_cost
        in_full = _BESIDE_OTHER_INPUTS * whole_pass
        alone = _ALONE * whole_pass
        if subject.model.hardware:
            in_full = alone = budget.fault_cost(1)
        elif subject.plain.is_large:
            whole_pass = budget.fused_pass_cost
            in_full = alone = (1 if dense else _IN_A_LARGE_NETWORK) * whole_pass
        elif dense:
            in_full = alone = 2 * _ALONE * whole_pass
        judging = _JUDGE if subject.plain.danger and subject.plain.danger.judge else 0.0
        networks = len(subject.networks)
        self._inputs = subject.input_count
        self._fault = networks * (self._inputs * (in_full + judging) + flips * _FLIP)
        self._pair = networks * (alone + judging + flips * _FLIP)
        self._good = networks * _GOOD_PASSES * whole_pass
        self.allowed = effort * _ALLOWED

    def on_every_input(self, faults: float) -> float:
        return faults * self._fault

    def in_pairs(self, pairs: float) -> float:
        return pairs * self._pair + min(pairs, self._inputs) * self._good

    @property
    def most_pairs(self) -> float:
        """That are allowed. The first is for an input to each pair, and the second for all the inputs."""
        return max(
            self.allowed / (self._pair + self._good), (self.allowed - self._inputs * self._good) / self._pair
        )


def effort_for(work: float) -> int:
    """The least whole effort that allows it."""
    return math.ceil(work / _ALLOWED)
