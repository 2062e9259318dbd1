"""Which layers and bits matter: how often one fault is masked, changes the output, or changes the label."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from atpg.campaigns.draws import Draws, Group
from atpg.campaigns.outcomes import ACCURACY, CHANGED_LABEL, CHANGED_OUTPUT, GAINED, LOST, MASKED
from atpg.campaigns.subject import CLIPPED, PLAIN, Subject
from faultsim.base.arrays import Array
from faultsim.faults.intervals import Share

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class SingleFaults:
    """counts: for each network, a row for each fault: on how many inputs it has each outcome."""

    subject: Subject = field(repr=False)
    draws: Draws = field(repr=False)
    counts: dict[str, pd.DataFrame] = field(repr=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The share of each outcome with its interval, in each network: in all, by layer and by bit.

        per is "inference" for shares of the fault-input pairs, and "fault" for shares of the faults, each
        counted under its worst outcome on any input. Faults that meet one input have only the first. With
        labels, the first has the accuracy too. Where the draws give a share no value, it is NaN.
        """
        draws = self.draws
        repeats = self.subject.input_count if draws.paired else 1
        rows = []
        for network in self.counts:
            units = self._shares(network)
            for group in self._groups:
                population = None if group.size is None else round(group.size / repeats)
                for per, shares in units.items():
                    row: dict[str, object] = {"by": group.by, "group": group.name, "per": per}
                    row |= {"faults": len(group.where), "population": population}
                    for outcome, column in shares.items():
                        row |= interval_columns(outcome, group.share(column, draws.confidence))
                    if per == "inference" and self.subject.plain.labels is not None:
                        row |= self._accuracy(network, group)
                    row |= {"network": network, "confidence": draws.confidence}
                    rows.append(row | {"format_version": FORMAT_VERSION})
        return pd.DataFrame(rows).astype({"population": "Int64"})

    def rows(self, by: str, per: str = "inference", network: str = PLAIN) -> pd.DataFrame:
        table = self.table
        return table[(table["by"] == by) & (table["per"] == per) & (table["network"] == network)]

    def may_be_worst(self, by: str, outcome: str) -> pd.DataFrame:
        """The layers or bits that no other's interval lies wholly above, with the highest share first."""
        rows = self.rows(by).sort_values(outcome, ascending=False, kind="stable")
        return rows[rows[f"{outcome}_high"] >= rows[f"{outcome}_low"].max()]

    def saved_by_clipping(self, outcome: str) -> Share:
        """By what share of the inferences the outcome becomes rarer. Each fault is compared with itself."""
        change = self._shares(PLAIN)["inference"][outcome] - self._shares(CLIPPED)["inference"][outcome]
        return _mean_change(change, self._groups[0], self.draws.confidence)

    def _accuracy(self, network: str, group: Group) -> dict[str, float]:
        """That of the good network is known, so only what these faults change of it is in doubt."""
        counts = self.counts[network]
        inferences = 1 if self.draws.paired else self.subject.input_count
        change = (counts[GAINED] - counts[LOST]).to_numpy() / inferences
        good = float(self.subject.networks[network].right.mean())
        found = _mean_change(change, group, self.draws.confidence, most_rise=1 - good)
        columns = interval_columns(ACCURACY, found)
        shares = {name: min(max(good + value, 0.0), 1.0) for name, value in columns.items()}
        return shares | {"fault_free_accuracy": good}

    def _shares(self, network: str) -> dict[str, dict[str, Array]]:
        """float [fault], by `per` and outcome."""
        counts = {name: self.counts[network][name].to_numpy() for name in self.subject.plain.outcomes}
        if self.draws.paired:
            return {"inference": counts}
        inputs = self.subject.input_count
        ever = {name: column > 0 for name, column in counts.items()}
        ever[CHANGED_OUTPUT] &= ~ever[CHANGED_LABEL]
        ever[MASKED] = counts[MASKED] == inputs
        return {"inference": {name: column / inputs for name, column in counts.items()}, "fault": ever}

    @cached_property
    def _groups(self) -> list[Group]:
        return self.draws.groups(self.subject.model)


def _mean_change(change: Array, group: Group, confidence: float, most_rise: float = 1) -> Share:
    """change: float [fault], from -1 to 1. The rises and the falls each get an interval, at half the risk."""
    stricter = (1 + confidence) / 2
    rise = group.share(np.maximum(change, 0), stricter)
    fall = group.share(np.maximum(-change, 0), stricter)
    highest_rise = max(min(rise["high"], most_rise), rise["value"])
    return {
        "value": rise["value"] - fall["value"],
        "low": rise["low"] - fall["high"],
        "high": highest_rise - fall["low"],
    }


def interval_columns(name: str, share: Share) -> dict[str, float]:
    return {name: share["value"], f"{name}_low": share["low"], f"{name}_high": share["high"]}
