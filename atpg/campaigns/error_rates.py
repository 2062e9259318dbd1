"""Accuracy against bit error rate. In a trial every bit fails by itself, with the rate as its chance.

So the number of flips is binomial, and at a low rate most trials have none.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from atpg.campaigns.outcomes import ACCURACY, GAINED, LOST, MASKED, Network, part_of
from atpg.campaigns.settings import TRIALS, Settings
from atpg.campaigns.single_faults import FORMAT_VERSION, interval_columns
from atpg.campaigns.subject import PLAIN, Subject
from atpg.campaigns.work import Work
from faultsim.base.arrays import Array, Progress
from faultsim.faults.fault_list import FaultList
from faultsim.faults.intervals import Share, binomial_interval
from faultsim.faults.population import Population

SINGLE_TRIALS = (10, 10_000)  # the least and the most, if each runs one input
_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Batch:
    """Faults at one rate, each the flips of a trial or, if they are transient, of one of its inferences.

    trials, inputs: int [fault]. The second is None if each meets every input.
    """

    rate: float
    faults: FaultList
    trials: Array
    inputs: Array | None


@dataclass(frozen=True, eq=False)
class Sweep:
    """The trials to run. Those of a rate depend on the seed and the rate alone.

    inputs: how many there are. single: a trial runs one of them, drawn at random, and not all.
    """

    population: Population = field(repr=False)
    rates: Sequence[float]
    trials: int
    transient: bool
    inputs: int
    seed: int
    single: bool = False

    @property
    def inferences_in_trial(self) -> int:
        return 1 if self.single else self.inputs

    @property
    def draws_in_trial(self) -> int:
        """With transient faults, each inference has flips of its own."""
        return self.inferences_in_trial if self.transient else 1

    def chance_of_a_flip(self, rate: float) -> float:
        return 1.0 if rate == 1 else -math.expm1(self.population.parts * math.log1p(-rate))

    def batches(self, rate: float) -> Iterator[Batch]:
        """Draws with no flip are left out."""
        rng = np.random.default_rng([self.seed, int(np.float64(rate).view(np.uint64))])
        flips = rng.binomial(self.population.parts, rate, self.trials * self.draws_in_trial)
        struck = np.flatnonzero(flips)
        step = max(_ROWS_AT_ONCE // max(int(flips.max()), 1), 1)
        for start in range(0, len(struck), step):
            draws = struck[start : start + step]
            rows = self.population.draw(flips[draws], rng)
            faults = FaultList.from_rows(self.population.model, rows, flips[draws])
            trials, inputs = np.divmod(draws, self.draws_in_trial)
            if self.single:
                inputs = rng.integers(self.inputs, size=len(draws))
            yield Batch(rate, faults, trials, inputs if self.transient or self.single else None)


def plan_sweep(population: Population, subject: Subject, settings: Settings) -> Sweep:
    """The user's trials, or the usual ones. If those are too much work, trials of one input each.

    An interval rests on the number of trials, and those of one input estimate the same shares.
    """
    rates = settings.rates
    inputs = subject.input_count
    sweep = Sweep(population, rates, settings.trials or TRIALS, settings.transient, inputs, settings.seed)
    struck = sum(map(sweep.chance_of_a_flip, rates))  # of one trial at each rate
    if settings.trials or not struck:
        return sweep
    work = Work(subject, settings.effort, dense=True, flips=sum(rates) * population.parts / struck)
    draws = TRIALS * struck * sweep.draws_in_trial
    needed = work.in_pairs(draws) if sweep.transient else work.on_every_input(draws)
    if needed <= work.allowed:
        return sweep
    return replace(sweep, trials=int(np.clip(work.most_pairs / struck, *SINGLE_TRIALS)), single=True)


@dataclass(frozen=True, eq=False)
class ErrorRates:
    """trials: a row for each network, rate and trial, with its flips and its inferences of each outcome.

    There, `struck` counts the inferences with a flip. With labels, `struck_correct` counts those in which the
    good network is right and, if a trial runs every input, `correct` its right answers.
    """

    subject: Subject = field(repr=False)
    sweep: Sweep = field(repr=False)
    confidence: float
    trials: pd.DataFrame = field(repr=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each network and rate: shares of the inferences, with their intervals."""
        inferences = self.sweep.trials * self.sweep.inferences_in_trial
        rows = []
        for (name, rate), trials in self.trials.groupby(["network", "rate"], sort=False):
            network = self.subject.networks[name]
            totals = trials.sum(numeric_only=True)
            row = {"network": name, "rate": rate, "trials": self.sweep.trials}
            row["expected_flips"] = rate * self.sweep.population.parts
            row["mean_flips"] = totals["flips"] / self.sweep.trials / self.sweep.draws_in_trial
            if network.labels is not None:
                row |= interval_columns(ACCURACY, self._accuracy(network, rate, totals))
                row["fault_free_accuracy"] = network.right.mean()
            for outcome in network.outcomes:
                if outcome != MASKED:
                    ends = self._ends(rate, totals[outcome], totals["struck"], len(network.inputs))
                    row |= interval_columns(outcome, _around(totals[outcome] / inferences, *ends))
            rows.append(row | {"confidence": self.confidence, "format_version": FORMAT_VERSION})
        return pd.DataFrame(rows)

    def rows(self, network: str = PLAIN) -> pd.DataFrame:
        return self.table[self.table["network"] == network]

    def _accuracy(self, network: Network, rate: float, totals: pd.Series) -> Share:
        """That of the good network, less the answers that faults spoil, plus those that they put right."""
        inputs = len(network.inputs)
        right = int(network.right.sum())
        struck_wrong = totals["struck"] - totals["struck_correct"]
        lost = self._ends(rate, totals[LOST], totals["struck_correct"], right, sharing=2)
        gained = self._ends(rate, totals[GAINED], struck_wrong, inputs - right, sharing=2)
        low = (right * (1 - lost[1]) + (inputs - right) * gained[0]) / inputs
        high = (right * (1 - lost[0]) + (inputs - right) * gained[1]) / inputs
        if not self.sweep.single:
            return _around(totals["correct"] / (self.sweep.trials * inputs), low, high)
        # The trials met more right or more wrong inputs by chance, so each kind counts at its true share.
        change = (inputs - right) * totals[GAINED] / max(struck_wrong, 1)
        change -= right * totals[LOST] / max(totals["struck_correct"], 1)
        return _around((right + change * totals["struck"] / self.sweep.trials) / inputs, low, high)

    def _ends(
        self, rate: float, found: float, struck: float, inputs: int, sharing: int = 1
    ) -> tuple[float, float]:
        """For the share of the inferences on so many inputs that have an outcome: `found` of the `struck`.

        The chance of a flip is known, so only what flips do is in doubt. The inferences of a trial share its
        flips unless those are transient, and so count as one draw.
        sharing: how many intervals share the risk.
        """
        together = 1 if self.sweep.transient or self.sweep.single else max(inputs, 1)
        confidence = 1 - (1 - self.confidence) / sharing
        low, high = binomial_interval(found / together, (struck - found) / together, confidence)
        chance = self.sweep.chance_of_a_flip(rate)
        return chance * low, chance * high


def run_trials(subject: Subject, sweep: Sweep, progress: Progress) -> pd.DataFrame:
    """`ErrorRates.trials`."""
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in subject.networks}
    expected = round(sweep.trials * sweep.draws_in_trial * sum(map(sweep.chance_of_a_flip, sweep.rates)))
    finished = 0
    for rate in sweep.rates:
        sums: dict[str, list[pd.DataFrame]] = {name: [] for name in subject.networks}
        for batch in sweep.batches(rate):
            size = len(batch.faults)
            report = part_of(progress, finished, size, max(expected, finished + size))
            finished += size
            for name, counts in subject.count(batch.faults, batch.inputs, report).items():
                sums[name].append(_by_trial(subject.networks[name], batch, counts))
        for name, network in subject.networks.items():
            table = _every_trial(network, sums[name], sweep)
            tables[name].append(
                pd.DataFrame({"network": name, "rate": rate, "trial": table.index}).join(table)
            )
    progress(1, 1)
    return pd.concat([table for own in tables.values() for table in own], ignore_index=True)


def _by_trial(network: Network, batch: Batch, counts: pd.DataFrame) -> pd.DataFrame:
    counts["flips"] = np.diff(batch.faults.starts)
    counts["struck"] = len(network.inputs) if batch.inputs is None else 1
    if network.labels is not None:
        counts["struck_correct"] = (
            network.right.sum() if batch.inputs is None else network.right[batch.inputs]
        )
    return counts.groupby(batch.trials).sum()


def _every_trial(network: Network, parts: list[pd.DataFrame], sweep: Sweep) -> pd.DataFrame:
    """With those that had no flip."""
    columns = ["flips", "struck", *network.outcomes]
    if network.labels is not None:
        columns += ["struck_correct", LOST, GAINED]
    table = pd.DataFrame(0, index=range(sweep.trials), columns=columns)
    for part in parts:
        table.loc[part.index] += part[columns]
    table[MASKED] += sweep.inferences_in_trial - table["struck"]
    if network.labels is not None and not sweep.single:
        table["correct"] = network.right.sum() - table[LOST] + table[GAINED]
    return table


def _around(value: float, low: float, high: float) -> Share:
    """The trials may by chance hold more flips than the rate gives, and their mean then lies outside."""
    return {"value": value, "low": min(low, value), "high": max(high, value)}
