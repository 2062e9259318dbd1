"""Patterns from a faultsim-server, as a pattern set."""

from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.wire import decode_checks, decode_conditions
from faultsim.remote.wire.pattern_sets import PlainSet


def from_server(delivery: PlainSet) -> PatternSet:
    """What `client.pattern_sets.request` or `fetch` gave, as a set to save, verify or export."""
    return PatternSet(
        delivery.inputs,
        delivery.expected,
        tolerance=delivery.conditions.tolerance,
        model_id=delivery.model_id,
        verification=decode_checks(delivery.verification),
        **vars(decode_conditions(delivery.conditions)),
    )
