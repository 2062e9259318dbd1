"""Patterns from a faultsim-server, as a pattern set."""

from typing import TYPE_CHECKING, Any

from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.remote.wire.detection import decode_observation
from faultsim_proto.v1.pattern_sets_pb2 import TestConditions

if TYPE_CHECKING:
    from faultsim.remote.pattern_sets import Delivery


def from_server(delivery: "Delivery") -> PatternSet:
    """What `client.pattern_sets.request` or `fetch` gave, as a set to save, verify or export."""
    source = delivery.source
    return PatternSet(
        delivery.inputs,
        delivery.expected,
        tolerance=source.conditions.tolerance,
        model_id=source.model,
        **decode_conditions(source.conditions),
    )


def decode_conditions(conditions: TestConditions, *, classifier: bool = True) -> dict[str, Any]:
    """As `PatternSet.from_inputs` takes them."""
    space = conditions.input_space if conditions.HasField("input_space") else None
    return {
        "observe": decode_observation(conditions.observation, classifier=classifier),
        "space": None if space is None else InputSpace(space.low, space.high, space.levels or None),
        "arithmetic": conditions.arithmetic or None,
        "in_range": conditions.in_range,
    }
