"""Patterns from a faultsim-server, as a pattern set."""

from typing import TYPE_CHECKING

from atpg.input_space import InputSpace
from atpg.pattern_set import PatternSet
from faultsim.remote.wire.detection import decode_observation

if TYPE_CHECKING:
    from faultsim.remote.pattern_sets import Delivery


def from_server(delivery: "Delivery") -> PatternSet:
    """What `client.pattern_sets.request` or `fetch` gave, as a set to save, verify or export."""
    conditions = delivery.source.conditions
    space = conditions.input_space
    return PatternSet(
        delivery.inputs,
        delivery.expected,
        decode_observation(conditions.observation),
        conditions.tolerance,
        delivery.source.model,
        InputSpace(space.low, space.high, space.levels or None) if conditions.HasField("input_space") else None,
        conditions.arithmetic,
    )
