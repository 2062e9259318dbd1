"""All that an assessment has found: what its document is made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from atpg.pages.fault_kinds import kind_counts
from atpg.pages.numbers import percent
from atpg.safety import figures
from atpg.safety.blocks import BLOCKS, TITLES, analysed_share
from atpg.safety.classing import worst_escapes
from atpg.safety.evidence import Evidence
from atpg.safety.fmeda import Block
from atpg.safety.summary import Escape, Layer, SafetySummary
from faultsim.faults.fault_list import FaultList
from faultsim.model import ModelInfo

_MOST_ESCAPES = 15


class Classed(NamedTuple):
    """Faults with their table of classes. Its `weight` is how many each stands for in an estimate, or 0."""

    faults: FaultList
    table: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    model: ModelInfo
    summary: SafetySummary
    _evidence: Evidence
    _own: Classed
    _fresh: Classed | None


def standing(own: Classed, fresh: Classed | None) -> Classed:
    """The faults that the estimates rest on."""
    if fresh is None:
        return own
    kept = own.table["weight"].to_numpy() > 0
    table = pd.concat([own.table[kept], fresh.table], ignore_index=True)
    return Classed(FaultList.join([own.faults[kept], fresh.faults]), table)


def by_block(
    own: Classed, basis: Classed, model: ModelInfo, confidence: float, *, transient: bool, holdout: bool
) -> dict[str, Block]:
    """holdout: the user chose the fresh faults, so they need not stand for all that the run's own do."""
    found: dict[str, Block] = {}
    for number, name in enumerate(BLOCKS):
        listed, used = (
            ((table["block"] == number) & (table["transient"] == transient)).to_numpy()
            for table in (own.table, basis.table)
        )
        if used.any():
            # A thin draw may skip a tensor that the list, and so the population, has.
            reach = FaultList.join([basis.faults[used], *[own.faults[listed]] * (not holdout)])
            found[name] = {
                **figures.counts(own.table[listed]),
                "kinds": kind_counts(basis.faults[used]),
                "analysed": analysed_share(reach, model),
                "shares": figures.shares(basis.table[used], confidence),
            }
    return found


def narrower(own: Classed, blocks: Mapping[str, Block], model: ModelInfo) -> list[str]:
    """A warning for each block of which the fresh faults stand for clearly less than the run's own."""
    found = []
    for name, block in blocks.items():
        listed = ((own.table["block"] == BLOCKS.index(name)) & ~own.table["transient"]).to_numpy()
        if listed.any() and (whole := analysed_share(own.faults[listed], model)) > block["analysed"] + 0.01:
            found.append(
                f"{TITLES[name]}: the fresh faults stand for {percent(block['analysed'])} of it, and the "
                f"run's list for {percent(whole)}. Estimates and requirements hold for the fresh ones alone."
            )
    return found


def by_layer(own: Classed, model: ModelInfo) -> list[Layer]:
    """Of the permanent faults. A gate's layer is the type of its cell."""
    order: Mapping[object, int] = {name: number for number, name in enumerate(model.sites)}
    lasting = own.table[~own.table["transient"]]
    found: list[Layer] = [
        {"block": BLOCKS[int(str(block))], "layer": str(layer), **figures.counts(part)}
        for (block, layer), part in lasting.groupby(["block", "layer"])
    ]
    return sorted(found, key=lambda one: (BLOCKS.index(one["block"]), order.get(one["layer"], len(order))))


def escapes(own: Classed, fresh: Classed | None) -> list[Escape]:
    found: dict[str, Escape] = {}
    for part in filter(None, (fresh, own)):
        lasting = part.table.assign(inputs=np.where(part.table["transient"], -1, part.table["inputs"]))
        for at, words in worst_escapes(part.faults, lasting, _MOST_ESCAPES):
            row = lasting.iloc[at]
            found[words] = {
                "fault": str(part.faults.ids[at]) if part is own else None,
                "description": words,
                "block": BLOCKS[row["block"]],
                "inputs": int(row["inputs"]),
                "first_input": int(row["first_input"]),
            }
    return sorted(found.values(), key=lambda escape: -escape["inputs"])[:_MOST_ESCAPES]
