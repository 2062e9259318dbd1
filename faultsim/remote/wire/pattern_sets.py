"""What a pattern set says of itself."""

from collections.abc import Sequence
from typing import Any

from faultsim.remote.wire.detection import encode_observation
from faultsim_proto.v1.common_pb2 import InputSpace
from faultsim_proto.v1.pattern_sets_pb2 import Criteria, TestConditions


def is_pattern_set(patterns: object) -> bool:
    """Whether it is an `atpg.PatternSet`, which this package cannot import."""
    return hasattr(patterns, "expected") and hasattr(patterns, "model_id")


def encode_conditions(patterns: Any) -> TestConditions:
    space = patterns.space
    return TestConditions(
        observation=encode_observation(patterns.observe),
        tolerance=patterns.tolerance,
        input_space=InputSpace(low=space.low, high=space.high, levels=space.levels) if space else None,
        arithmetic=patterns.arithmetic,
        in_range=patterns.in_range,
    )


def encode_criteria(criteria: Sequence[str] | None) -> Criteria | None:
    return None if criteria is None else Criteria(names=[criteria] if isinstance(criteria, str) else criteria)
