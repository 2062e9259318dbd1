"""Making texts: one for each round of a search, or near ties alone."""

from collections.abc import Iterator

import numpy as np

from atpg.generators.base.search import Search
from atpg.generators.steering.effects import Aims
from atpg.generators.text.breeding import CHILDREN, PARENTS, Breeder
from atpg.generators.text.closing import Closer
from atpg.generators.text.swaps import Swaps
from atpg.patterns.text_rules import TextRules
from faultsim.base.arrays import Array

_STARTS = 32
_MOST_STEPS = 8  # of breeding, for one pattern
_STEP_PASSES = 2 * PARENTS * (CHILDREN + 2)
_BREEDING_SHARE = 0.5  # of the allowance
_FIRST_ROUND = 3  # times the steps: later patterns start from its relatives


class TextMaker:
    """Breeds each text for the aims that are left, and closes its tie."""

    def __init__(self, search: Search, aims: Aims, rounds: int, *, rules: TextRules) -> None:
        budget = search.budget
        swaps = Swaps(search, rules)
        self._search = search
        self._closer = Closer(search, swaps)
        self._breeder = Breeder(search, swaps, aims, _starts(search, swaps, _STARTS))
        self.first_strengths = self._breeder.best_strengths
        work = budget.allowance(aims.population.size, _BREEDING_SHARE) / rounds
        most = max(_MOST_STEPS * budget.effort, 1)
        self._steps = round(np.clip(work / budget.pass_cost(_STEP_PASSES), 1, most))

    def make(self, done: int) -> Array:
        for _ in range(self._steps if done else _FIRST_ROUND * self._steps):
            self._breeder.step()
        best = self._breeder.take_best(self._closer.reach)
        if not self._search.by_label:
            return np.asarray(best.patterns[0])
        return self._closer.close(best.patterns[0], int(best.labels[0]))

    def strengths_of(self, patterns: Array) -> Array:
        return self._breeder.strengths_of(patterns)


def near_ties(search: Search, rules: TextRules, count: int) -> Iterator[Array]:
    """Real and random texts, each moved to a tie of its two leading classes."""
    swaps = Swaps(search, rules)
    closer = Closer(search, swaps)
    for done, start in enumerate(_starts(search, swaps, count)):
        search.budget.step("near ties", done, count)
        yield closer.close(start, int(search.scores(start[None]).argmax()))[None]


def _starts(search: Search, swaps: Swaps, count: int) -> Array:
    """Random texts, and real ones that are as long. A shorter one has fewer words to steer by."""
    starts = search.noise(count)
    real = search.real(count // 2)
    full = np.array([len(swaps.places(one)) >= len(swaps.places(starts[0])) for one in real], bool)
    starts[: full.sum()] = real[full]
    return swaps.with_fine_words(starts)
