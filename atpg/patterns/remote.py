"""Patterns from a faultsim-server, as a pattern set."""

from typing import TYPE_CHECKING

from atpg.patterns.conditions import Conditions
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.remote.wire.detection import decode_observation
from faultsim_proto.v1.pattern_sets_pb2 import TestConditions

if TYPE_CHECKING:
    from faultsim.remote.pattern_sets import FetchedSet


def from_server(delivery: "FetchedSet") -> PatternSet:
    """What `client.pattern_sets.request` or `fetch` gave, as a set to save, verify or export."""
    source, stated = delivery.source, decode_conditions(delivery.source.conditions)
    return PatternSet(
        delivery.inputs,
        delivery.expected,
        tolerance=source.conditions.tolerance,
        model_id=source.model,
        **vars(stated),
    )


def decode_conditions(conditions: TestConditions, *, classifier: bool = True) -> Conditions:
    space = conditions.input_space if conditions.HasField("input_space") else None
    return Conditions(
        decode_observation(conditions.observation, classifier=classifier),
        None if space is None else InputSpace(space.low, space.high, space.levels or None),
        conditions.arithmetic or None,
        conditions.in_range,
    )
