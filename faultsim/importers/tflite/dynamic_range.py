"""Integer weights on float activations. LiteRT rounds the input to 8 bits, on a scale that it finds anew."""

from collections.abc import Sequence

from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value
from faultsim.importers.tflite.step import Step

_LEAST_RANGE = 1e-30  # for an input that is all zeros


def rounded_input(step: Step, x: Value, axes: Sequence[int], *, symmetric: bool) -> Value:
    """`x` on the 8-bit grid that just covers its values along `axes`, and has 0 on it."""
    require(
        not step.micro,
        "TFLite Micro does not run integer weights on float activations (dynamic-range quantisation): "
        "convert the model to float or to full integers",
    )
    builder = step.builder

    def reach(values: Value) -> Value:
        return builder.combine(builder.reduced(values, "max", axes, keepdims=True), builder.fixed(0), "max")

    def steps(values: Value) -> Value:
        return builder.applied(builder.combine(values, scale, "div"), "round")

    below = reach(builder.applied(x, "neg"))
    span = builder.combine(reach(x), below, "max" if symmetric else "add")
    span = builder.combine(span, builder.fixed(_LEAST_RANGE), "max")
    scale = builder.combine(span, builder.fixed(127 if symmetric else 255), "div")
    whole = steps(x)
    if not symmetric:
        whole = builder.combine(whole, builder.combine(builder.fixed(255), steps(below), "sub"), "min")
    return builder.combine(whole, scale, "mul")
