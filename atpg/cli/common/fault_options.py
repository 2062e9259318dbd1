"""The options that choose faults from presets."""

from atpg.flow.declaring import option, switch
from atpg.flow.option_groups import Seed
from atpg.flow.option_values import bit_list, positive_number, share_below_one
from faultsim.base.arrays import Array
from faultsim.faults.sampling import Sample, stratified
from faultsim.presets import PRESETS, Scope, Source, populations, union


class _Sampling(Seed, heading="stratified sampling"):
    margin: float | None = option(
        "sample for estimates this close, such as 0.01 or 1%",
        metavar="E",
        parse=share_below_one,
    )
    confidence: float | None = option("of the intervals (default: 0.95)", metavar="C", parse=share_below_one)
    each: bool = switch("keep the margin for each layer and bit too")


class PresetOptions(_Sampling, heading="faults"):
    preset: list[str] | None = option(
        f"one or more of {', '.join(PRESETS)} (default: stuck-at, or mac-gates with --hardware; "
        "weight-bits for `atpg vulnerability`)",
        metavar="NAME",
        choices=PRESETS,
    )
    layers: list[str] | None = option("only these tensors, layers or cell types; * works", metavar="NAME")
    bits: list[int] | None = option(
        "only these bits, such as 0,23-31", metavar="LIST", commas=True, parse=bit_list
    )
    effects: list[str] | None = option(
        "what a bit does (default: flip, or bit0 and bit1 in hardware)", choices=("flip", "bit0", "bit1")
    )
    high: float | None = option(
        "where an unbounded activation sticks (default: its extreme on --data, else 6)",
        metavar="V",
        parse=positive_number,
    )
    values: list[float] | None = option("the stuck values of every layer", metavar="V")


def draw_sample(
    args: PresetOptions, source: Source, data: Array | None, preset: str, margin: float
) -> Sample:
    """The stratified sample that the options ask for. `preset` and `margin` stand in for absent ones."""
    scope = Scope(args.layers, data, args.high, args.values, args.bits, args.effects)
    return stratified(
        union(populations(source, args.preset or preset, scope)),
        margin=args.margin or margin,
        confidence=args.confidence or 0.95,
        each=args.each,
        seed=args.seed,
    )
