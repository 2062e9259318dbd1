"""A pattern set: inputs, the responses of a good device, and how to compare them."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from atpg.patterns.conditions import Conditions
from atpg.patterns.input_space import InputSpace
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.observation import Label, Observation
from faultsim.errors import InputError
from faultsim.interface import BaseSimulator
from faultsim.io.files import PathLike, pack_archive, unpack_archive, write_file
from faultsim.model import ModelInfo, Patterns

FILE_NAME = "patterns.npz"
_KIND, _VERSION = "pattern set", 1


@dataclass(frozen=True, eq=False)
class PatternSet:
    """Patterns in the order in which to apply them.

    inputs: [pattern, *input shape], as the model takes them.
    expected: int64 labels [pattern] under label observation, else outputs [pattern, *output shape].
    tolerance: the difference from an expected output that a device may show and still pass.
    arithmetic: what the device may compute in: "float32", "float16", "bfloat16", "tf32" or "integer".
    in_range: the patterns keep every layer inside the range that it has on the user's data.
    """

    inputs: Array = field(repr=False)
    expected: Array = field(repr=False)
    observe: Observation
    tolerance: float
    model_id: str
    space: InputSpace | None = None
    arithmetic: str = "float32"
    in_range: bool = False

    @classmethod
    def from_inputs(
        cls,
        simulator: BaseSimulator,
        inputs: Patterns,
        *,
        observe: Observation | None = None,
        space: InputSpace | None = None,
        arithmetic: str | None = None,
        in_range: bool = False,
    ) -> "PatternSet":
        """Work out the expected responses on the good network."""
        return cls.under(Conditions(observe, space, arithmetic, in_range), simulator, inputs)

    @classmethod
    def under(cls, conditions: Conditions, simulator: BaseSimulator, inputs: Patterns) -> "PatternSet":
        """The same, with the conditions as one value."""
        model = simulator.model
        patterns, observe = model.check_patterns(inputs), observation.resolve(conditions.observe, model)
        tolerance = 0.0
        if isinstance(observe, Label):
            expected = observation.labels_and_leads(simulator.scores(patterns))[0].astype(np.int64)
        else:
            expected = simulator.good_responses(patterns).reshape(len(patterns), *model.output_shape)
            if len(model.outputs) == 1 and "int" in model.outputs[0].dtype:
                expected = expected.astype(model.outputs[0].dtype)
            tolerance = observation.threshold(observe, model)
            if isinstance(observe, observation.Output):
                # Half of the guard is room for a good device's rounding, and half for a faulty one's.
                tolerance -= (observe.guard or 0.0) * (model.output_step or 1.0) / 2
        arithmetic = conditions.arithmetic or ("float32" if model.score_step is None else "integer")
        return cls(
            patterns,
            expected,
            observe,
            tolerance,
            model.id,
            conditions.space,
            arithmetic,
            conditions.in_range,
        )

    @classmethod
    def load(cls, path: PathLike | bytes) -> "PatternSet":
        """From a patterns.npz file, its bytes, or the folder that holds it."""
        if not isinstance(path, bytes) and Path(path).is_dir():
            path = Path(path) / FILE_NAME
        header, arrays = unpack_archive(path, _KIND, _VERSION)
        try:
            return cls(
                arrays["inputs"],
                arrays["expected"],
                observation.from_dict(header["observe"]),
                float(header["tolerance"]),
                header["model_id"],
                InputSpace(**header["space"]) if header["space"] else None,
                header["arithmetic"],
                bool(header.get("in_range")),
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"the pattern set is damaged: {error}") from None

    def __post_init__(self) -> None:
        if not self.inputs.ndim or self.inputs.shape[:1] != self.expected.shape[:1]:
            raise InputError("a pattern set needs one expected response for each pattern")

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.observe, self.space, self.arithmetic, self.in_range)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, which: slice | Array | list[int]) -> "PatternSet":
        return replace(self, inputs=self.inputs[which], expected=self.expected[which])

    def to_bytes(self) -> bytes:
        header = {
            "observe": observation.to_dict(self.observe),
            "tolerance": self.tolerance,
            "model_id": self.model_id,
            "space": asdict(self.space) if self.space else None,
            "arithmetic": self.arithmetic,
            # Optional keys are left out when unset: exports record the hash of these bytes.
            **({"in_range": True} if self.in_range else {}),
        }
        return pack_archive(_KIND, _VERSION, header, {"inputs": self.inputs, "expected": self.expected})

    def save(self, path: PathLike) -> None:
        write_file(path, self.to_bytes())

    def check_model(self, model: ModelInfo) -> None:
        """Refuse another model than the one that the expected responses came from."""
        if model.id != self.model_id:
            raise InputError(
                f"the pattern set was made for the model {self.model_id[:12]}, "
                f"and {model.name} is {model.id[:12]}"
            )
