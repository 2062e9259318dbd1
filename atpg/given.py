"""Patterns that the user brings: one of our sets, or anyone's array."""

from dataclasses import dataclass

import numpy as np

from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.observation import Observation
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo, Patterns


@dataclass(frozen=True, eq=False)
class Given:
    """The inputs as a tester would apply them, with what is known of how to judge them.

    space: None when nothing says which inputs are possible, so that no fault can be proved untestable.
    arithmetic: what a set of ours was made for, as long as its inputs and its observation are unchanged.
    in_range: a set of ours was made to stay in range, and its inputs are unchanged.
    """

    inputs: Array
    observe: Observation
    space: InputSpace | None
    arithmetic: str | None
    in_range: bool
    warnings: tuple[str, ...]

    @classmethod
    def of(
        cls,
        model: ModelInfo,
        patterns: PatternSet | Patterns,
        *,
        observe: Observation | None = None,
        input_range: tuple[float, float] | None = None,
        input_levels: int | None = None,
    ) -> "Given":
        """What the options leave open comes from a pattern set that was made for this model."""
        inputs = model.check_patterns(patterns.inputs if isinstance(patterns, PatternSet) else patterns)
        own, warnings = own_set(model, patterns), []
        if isinstance(patterns, PatternSet) and own is None:
            warnings.append(
                f"The set was made for another model ({patterns.model_id[:12]}). Only its inputs are used, "
                "and their expected responses are worked out anew."
            )
        observe = observation.resolve(observe or (own.observe if own is not None else None), model)
        space = own.space if own is not None else None
        if input_range or input_levels or (not space and model.input_dtype != "float32"):
            input_range, input_levels = space_options(own, input_range, input_levels)
            space = InputSpace.for_model(model, data=inputs, input_range=input_range, levels=input_levels)
        applied = model.check_patterns(space.snap(inputs)) if space else inputs
        moved = ~np.isclose(applied, inputs, rtol=1e-6, atol=0).all(axis=tuple(range(1, inputs.ndim)))
        if moved.any():
            warnings.append(f"{moved.sum():,} of the given patterns had to be rounded to the input grid.")
        if own is None or moved.any():
            return cls(applied, observe, space, None, False, tuple(warnings))
        arithmetic = own.arithmetic if own.observe == observe else None
        return cls(applied, observe, space, arithmetic, own.in_range, tuple(warnings))

    def as_set(self, simulator: BaseSimulator, inputs: Array) -> PatternSet:
        """Some of the inputs, with their expected responses."""
        return PatternSet.from_inputs(
            simulator,
            inputs,
            observe=self.observe,
            space=self.space,
            arithmetic=self.arithmetic,
            in_range=self.in_range,
        )


def own_set(model: ModelInfo, patterns: object) -> PatternSet | None:
    """The patterns, if they are a set that was made for this model."""
    return patterns if isinstance(patterns, PatternSet) and patterns.model_id == model.id else None


def space_options(
    own: PatternSet | None, input_range: tuple[float, float] | None, input_levels: int | None
) -> tuple[tuple[float, float] | None, int | None]:
    """The stated range and levels, or else those of the set."""
    if own is None or own.space is None:
        return input_range, input_levels
    return input_range or (own.space.low, own.space.high), input_levels or own.space.levels
