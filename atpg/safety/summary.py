"""The content of safety.json. These types are plain dicts at run time: docs/safety.md describes them."""

from typing import Any, TypedDict

from atpg.safety.figures import Counts, Shares
from atpg.safety.fmeda import Block, Row, Totals
from atpg.safety.gates import Gate

FORMAT_VERSION = 1


class Escape(TypedDict):
    """A dangerous fault that the set misses. fault: its id, or None for a fresh one that the list lacks."""

    fault: str | None
    description: str
    block: str
    inputs: int
    first_input: int


class Layer(Counts):
    block: str
    layer: str


class SafetySummary(Counts):
    """The counts at the top are of the run's whole list, as it is."""

    format_version: int
    date: str
    inputs: int
    danger: dict[str, Any]
    dangerous_in_first_half: int
    confidence: float
    fresh_faults: int
    permanent: Shares | None
    blocks: dict[str, Block]
    transient: dict[str, Block]
    blocks_not_touched: list[str]
    neurons_in: str | None
    by_layer: list[Layer]
    escapes: list[Escape]
    safe_inputs: list[float] | None
    fmeda: list[Row]
    rates: Totals | None
    gates: list[Gate]
    requirement_met: bool
    verification: list[dict[str, Any]]
    warnings: list[str]
    hashes: dict[str, str]
    seed: int
    command: str
