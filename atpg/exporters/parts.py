"""What every exporter takes and gives."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from atpg.patterns.checking import Checker
from atpg.programs.network import Convolution
from atpg.programs.tflite_file import program_in
from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.model import Model

FORMAT_VERSION = 1
_LONGEST_NAME = 120


@dataclass(frozen=True, eq=False)
class Shipment:
    """A set that the good network passes.

    inputs: [pattern, element], flattened in the model's own layout. Several inputs are joined.
    outputs: float32 [pattern, output] of the good network, likewise.
    """

    checker: Checker
    inputs: Array = field(repr=False)
    outputs: Array = field(repr=False)

    @cached_property
    def patterns_hash(self) -> str:
        """The SHA-256 of the set's patterns.npz."""
        return hashlib.sha256(self.checker.patterns.to_bytes()).hexdigest()

    @cached_property
    def program(self) -> Convolution | None:
        """The network of a test program, which the device must be given too."""
        return program_in(self.checker.model)

    @property
    def model_file(self) -> bytes:
        model = self.checker.model
        assert isinstance(model, Model)
        return model.source

    @cached_property
    def levels(self) -> Array | None:
        """uint8 or uint16 [pattern, element]: each input's step number, if the set lies on such a grid."""
        space = self.checker.patterns.space
        if (
            not space
            or space.whole
            or not 0 < (space.levels or 0) <= 2**16
            or (space.snap(self.inputs) != self.inputs).any()
        ):
            return None
        return space.codes(self.inputs).astype(np.min_scalar_type((space.levels or 1) - 1))

    @cached_property
    def typed_inputs(self) -> list[Array]:
        """[pattern, *shape] for each input, in its own type. Empty where the joined row has that of all."""
        model = self.checker.model
        if len(model.inputs) == 1 or all(port.dtype == self.inputs.dtype.name for port in model.inputs):
            return []
        parts = model.split_inputs(self.inputs)
        return [parts[port.name].astype(dtypes.STORED[port.dtype]) for port in model.inputs]

    @property
    def rule(self) -> str:
        """The pass/fail rule in words."""
        checker = self.checker
        if not checker.by_label:
            tolerance = int(checker.patterns.tolerance) if checker.integer else checker.patterns.tolerance
            return (
                f"every output is within {tolerance:.9g} of the expected one"
                if tolerance
                else "every output is the expected one"
            )
        if checker.model.puts_out_label:
            return "the output is the expected label"
        if checker.width == 1:
            return f"the output is finite, and above {checker.boundary:g} for label 1 or below it for label 0"
        leads = "larger than every other" if checker.ties_fail else "the first of the largest"
        return f"every output is finite, and the expected label's is {leads}"


@dataclass(frozen=True)
class Files:
    """contents: by path inside the folder. facts: for the manifest. notes: what the user must know.

    optional: files under names that a source tree may have already. The user's own then stay.
    """

    contents: Mapping[str, bytes | str]
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


def plain(text: str) -> str:
    """A user's text for a C comment or a STIL string: whatever could end one is percent-encoded."""
    return quote(text[:_LONGEST_NAME], safe=" /:;,+=()[]<>#@!", errors="replace").replace("//", "/%2F")


_TEMPLATES = Environment(
    loader=PackageLoader("atpg.exporters"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["plain"] = plain


def render(template: str, shipment: Shipment, context: Mapping[str, Any]) -> str:
    checker = shipment.checker
    shared = {"shipment": shipment, "checker": checker, "model": checker.model, "patterns": checker.patterns}
    return _TEMPLATES.get_template(template).render({**shared, "format_version": FORMAT_VERSION, **context})
