"""What a pattern set says of itself."""

from collections.abc import Sequence
from typing import Any

from faultsim.detection import observation
from faultsim.remote.wire.detection import decode_observation, encode_observation
from faultsim_proto.v1.common_pb2 import InputSpace
from faultsim_proto.v1.pattern_sets_pb2 import Criteria, PatternSet, TestConditions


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


def terms_in_words(record: PatternSet) -> str:
    """What a stored set's coverage counts, and what it holds for."""
    conditions, space = record.conditions, record.conditions.input_space
    rule = observation.to_dict(decode_observation(conditions.observation))
    bands = [f"{name} {rule[name]:g}" for name in ("tolerance", "guard") if rule.get(name)]
    grid = f" in {space.levels} levels" if space.levels else ""
    parts = (
        f"the {record.coverage.faults:,} faults of the list {record.fault_list}",
        f"{rule['mode']} observation" + f" with {' and '.join(bands)}" * bool(bands),
        f"{conditions.arithmetic} arithmetic",
        record.runtime and f"the runtime {record.runtime}",
        record.hardware and f"the hardware {record.hardware[:12]}",
        conditions.HasField("input_space") and f"inputs from {space.low:g} to {space.high:g}{grid}",
        conditions.in_range and "activations kept in range",
    )
    return ", ".join(part for part in parts if part)


def encode_criteria(criteria: Sequence[str] | None) -> Criteria | None:
    return None if criteria is None else Criteria(names=[criteria] if isinstance(criteria, str) else criteria)
