"""A few texts that grow more sensitive to the faults that are left, one word at a time.

A fault's effect is the faulty score less the good one, so the difference of two gradients says which words
would enlarge it. That is only a hint, so each child is then estimated as it is, and the best are kept.
"""

from dataclasses import dataclass, fields

import numpy as np

from atpg.generators.base.search import Search
from atpg.generators.steering.effects import Aims
from atpg.generators.steering.ties import least_lead
from atpg.generators.text.swaps import Swaps
from faultsim.base.arrays import Array

PARENTS = 2
CHILDREN = 7  # of each parent in a step, each with another place changed
_KEPT = 64
_JOINT_FAULTS = 32
_BEST_WORDS = 16  # of a place, to draw the new word from
_TIE_PULL = 1.0  # what a swap must gain, as a share of the effects, to move a usual lead away from a tie
_TIE_DISCOUNT = 0.3  # of the logarithm of a merit, for a usual lead
_CLOSING_LOSS = 0.3  # of a merit


@dataclass(frozen=True, eq=False)
class Texts:
    """Patterns with their estimates.

    strengths: [pattern, aim], each effect as a multiple of the least that detects, were the tie closed.
    probes: [pattern, score]: the weights of the sum of scores that the faults should raise.
    labels: [pattern], the one of the two leading classes that should win. leads: by how much it does.
    """

    patterns: Array
    strengths: Array
    probes: Array
    labels: Array
    leads: Array

    def __getitem__(self, which: Array | slice) -> "Texts":
        return Texts(*(getattr(self, one.name)[which] for one in fields(self)))

    def __add__(self, other: "Texts") -> "Texts":
        parts = ([getattr(self, one.name), getattr(other, one.name)] for one in fields(self))
        return Texts(*map(np.concatenate, parts))


class Breeder:
    def __init__(self, search: Search, swaps: Swaps, aims: Aims, starts: Array) -> None:
        self._search = search
        self._swaps = swaps
        self._aims = aims
        lead = least_lead(search) if search.by_label else 0.0
        self._least_effect = max(lead + search.problem.threshold, 1e-7)
        self._texts = self._estimates(starts, aims.tensors())
        self._usual_lead = max(float(np.abs(self._texts.leads).mean()), 1e-6)
        self._seen = {pattern.tobytes() for pattern in starts}

    @property
    def best_strengths(self) -> Array:
        return np.asarray(self._ranked().strengths[0])

    def step(self) -> None:
        parents = self._ranked()[:PARENTS]
        children = []
        for pattern, scores in zip(parents.patterns, self._word_scores(parents), strict=True):
            children += list(self._children(pattern, scores))
        new = {child.tobytes(): child for child in children if child.tobytes() not in self._seen}
        self._seen.update(new)
        if new:
            self._texts += self._estimates(np.array(list(new.values())), self._aims.tensors(worth_it=True))
        self._texts = self._ranked()[:_KEPT]

    def take_best(self, reach: float | None) -> Texts:
        """One text. It leaves, unless it is the last: its relatives carry on.

        reach: the lead that can be closed at no loss. A larger one costs a word that was bred.
        """
        far = np.abs(self._texts.leads) > (reach or np.inf)
        ranked = self._ranked(np.where(far, 1 - _CLOSING_LOSS, 1))
        self._texts = ranked[1:] if len(ranked.patterns) > 1 else ranked
        return ranked[:1]

    def strengths_of(self, patterns: Array) -> Array:
        """[pattern, aim], under the labels and with the leads that the patterns have."""
        texts = self._estimates(patterns, self._aims.tensors())
        if not self._search.by_label:
            return texts.strengths
        shares = self._least_effect / (np.abs(texts.leads) + self._search.problem.threshold + 1e-12)
        return np.asarray(texts.strengths * (np.sign(texts.leads) * shares)[:, None])

    def _estimates(self, patterns: Array, tensors: list[str]) -> Texts:
        """For the aims in these tensors."""
        parts = [self._estimate(patterns[part], tensors) for part in self._search.batches(len(patterns))]
        return sum(parts[1:], parts[0])

    def _estimate(self, patterns: Array, tensors: list[str]) -> Texts:
        search = self._search
        linear = search.linearize(patterns, tensors, by=tensors)
        scores = linear.scores
        if not search.by_label:
            effects, probes = self._aims.effects_on_outputs(linear, tensors, search.rng)
            none = np.zeros(len(patterns), np.int64)
            return Texts(patterns, effects / self._least_effect, probes, none, none.astype(np.float64))
        rows = np.arange(len(patterns))
        top, second = np.argsort(-scores, axis=1, kind="stable")[:, :2].T
        probes = np.zeros_like(scores)
        probes[rows, top] = -1
        probes[rows, second] = 1
        strengths = self._aims.effects_on(linear, probes, tensors) / np.float32(self._least_effect)
        # A tie can be closed from either side, and each side shows the faults of one sign.
        as_it_is = self._aims.merits(strengths) >= self._aims.merits(-strengths)
        signs = np.where(as_it_is, 1, -1).astype(np.float32)
        leads = signs * (scores[rows, top] - scores[rows, second])
        labels = np.where(as_it_is, top, second)
        return Texts(patterns, signs[:, None] * strengths, signs[:, None] * probes, labels, leads)

    def _ranked(self, factors: Array | float = 1.0) -> Texts:
        texts = self._texts
        discounts = factors * np.exp(-_TIE_DISCOUNT * np.abs(texts.leads) / self._usual_lead)
        return texts[np.argsort(-discounts * self._aims.merits(texts.strengths), kind="stable")]

    def _word_scores(self, parents: Texts) -> list[Array]:
        """[place, word] for each: the share that a swap should add to the effects, less what a tie loses."""
        search = self._search
        swaps = self._swaps
        places = [swaps.coarse_places(pattern) for pattern in parents.patterns]
        if swaps.embedding is None:
            return [search.rng.random((len(own), len(swaps.words))) for own in places]
        by = [swaps.embedding]
        faults = self._aims.joint_faults(parents.strengths, _JOINT_FAULTS, search.rng)
        good = search.linearize(parents.patterns, by, by=by)
        faulty = search.linearize(parents.patterns, faults=faults, by=by)
        moves = faulty.scores - good.scores
        probes = parents.probes if search.by_label else moves
        effects = np.abs((moves * probes).sum(axis=1, keepdims=True)) + 1e-12
        slopes = good.gradient(probes)
        growths = (faulty.gradient(probes) - slopes) / effects.astype(np.float32)
        found = []
        for number, own in enumerate(places):
            embedded = good.tensors[swaps.embedding][number]
            scores = swaps.changes(growths[number], embedded, own)
            if search.by_label:
                leads = float(parents.leads[number]) - swaps.changes(slopes[number], embedded, own)
                scores -= _TIE_PULL / self._usual_lead * np.abs(leads)
            found.append(scores)
        return found

    def _children(self, pattern: Array, scores: Array) -> Array:
        rng = self._search.rng
        places = self._swaps.coarse_places(pattern)
        rows = np.resize(rng.permutation(len(places)), CHILDREN)
        most = min(_BEST_WORDS, scores.shape[1])
        best = np.argpartition(-np.nan_to_num(scores[rows]), most - 1, axis=1)[:, :most]
        picks = np.sort(best, axis=1)[np.arange(CHILDREN), rng.integers(most, size=CHILDREN)]
        return self._swaps.swapped(pattern, places[rows], picks)
