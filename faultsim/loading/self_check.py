"""Compares an imported model with its source on a few patterns, so that a misreading is never silent."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.errors import InputError, LimitError, ModelError
from faultsim.graph import Port
from faultsim.loading.formats import on_runtime
from faultsim.loading.layer_check import first_difference, largest_error, largest_value
from faultsim.model import Model
from faultsim.runtimes import RUNTIMES, OnnxRuntime, Runtime, RuntimeUnavailable, open_runtime, runtimes_for
from faultsim.simulator import Simulator

_PATTERNS = 4
_LARGE_PATTERNS = 3  # for a network with more activations than:
_LARGE_ELEMENTS = 2**24
# The largest difference allowed, over the largest output. Where the source computes in a coarse type it
# rounds every tensor and we do not; and with integers, one step's difference in a layer grows downstream.
_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1} | {
    f"{sign}int{bits}": 1e-1 if bits <= 8 else 1e-2 for sign in ("", "u") for bits in range(1, 17)
}
_UNFOLLOWED = 0.25  # for a quantised TFLite file with a kernel whose roundings we do not follow
_FLOOR = 1e-2  # outputs smaller than this are compared as if they were this large

Reference = Callable[[list[Array]], Sequence[Array]]
"""From one array [pattern, ...] per input to one per output."""


def check(
    model: Model,
    reference: Reference,
    name: str,
    *,
    tolerance: float = 0.0,
    open_file: Callable[[bytes], Runtime] | None = None,
) -> bool:
    """Raise a ModelError unless the model's outputs are those of `reference`, which is called `name`.

    open_file: runs an edited file as `reference` runs the model's. With it, outputs that differ are accepted
        if every layer agrees, and outputs that are close are refused if a layer is far off.
    Returns whether the outputs are equal to the last bit.
    """
    patterns = _patterns(model)
    parts = reference(list(model.split_inputs(patterns).values()))
    expected = np.concatenate(
        [np.reshape(part, (len(patterns), -1)).astype(np.float64) for part in parts], axis=1
    )
    found = _responses(model, patterns)
    if found.shape != expected.shape:
        raise ModelError(f"the import has {found.shape[1]} outputs, and {name} gives {expected.shape[1]}")
    types = {one.dtype for one in model.graph.tensors.values() if model.graph.quantised or not one.integer}
    tolerance = max(tolerance, 1e-3, *(_TOLERANCES.get(dtype, 0.0) for dtype in types))
    allowed = max(tolerance * max(largest_value(expected), _FLOOR), 2 * (model.output_step or 0))
    error = largest_error(found, expected)
    what = "its outputs differ from those"
    last_bits = max(1e-3 * largest_value(expected), model.output_step or 0)
    if open_file and error > (0 if model.bit_exact else last_bits):
        with suppress(InputError):  # the file cannot put out its inner tensors
            difference = first_difference(model, patterns, expected, open_file, gross=error <= allowed)
            if difference is None:
                return False
            tensor, error, allowed = difference
            what = f"the values of {tensor!r} differ from those"
    if error <= allowed:
        finite = np.isfinite(expected)
        return np.array_equal(found[finite], expected[finite])
    raise ModelError(
        f"the import failed its own check: {what} of {name} by {error:.3g}, "
        f"and rounding explains {allowed:.3g}. The model is random, keeps state or is misread: "
        "give it in another format, or without its random steps"
    )


def check_file(model: Model) -> Model:
    """The model, checked on its own runtime or else on another for its format, with a record of that."""
    names = runtimes_for(model.format)
    if not names:
        return model
    own = model.runtime or names[0]
    reasons = []
    for name in dict.fromkeys([own, *names]):
        try:
            equal = _check_on(name, model if name == own else _as_computed_by(name, model))
        except RuntimeUnavailable as error:
            reasons.append(str(error))
            continue
        words = RUNTIMES[name].words
        elsewhere = model.runtime is not None and name != own
        return replace(
            model,
            bit_exact=model.bit_exact and (equal or name != own),
            import_check=words,
            import_warning=f"The import was checked on {words}, as {reasons[0]}" if elsewhere else None,
        )
    return replace(model, import_warning=f"No import check ran, as {reasons[0]}")


def _as_computed_by(name: str, model: Model) -> Model:
    try:
        return on_runtime(model, name)
    except ModelError as error:
        raise RuntimeUnavailable(str(error)) from None


def _check_on(name: str, model: Model) -> bool:
    onnx = model.format == "onnx"
    open_file = partial(OnnxRuntime, optimize=False) if onnx else partial(open_runtime, name)
    quantised = any(
        "int" in site.dtype for site in model.sites.values() if not dtypes.is_wide_integer(site.dtype)
    )
    return check(
        model,
        lambda inputs: list(open_file(model.source).run(inputs).values()),  # closed before ours is opened
        RUNTIMES[name].words,
        tolerance=_UNFOLLOWED if quantised and not onnx and not model.bit_exact else 0.0,
        open_file=open_file if quantised else None,
    )


def _responses(model: Model, patterns: Array) -> Array:
    try:
        return Simulator(model, threads=1).good_responses(patterns).reshape(len(patterns), -1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):  # torch has no class for it
            raise
        raise LimitError(
            f"there is too little memory for one pattern, whose activations take up to "
            f"{4 * model.graph.activation_elements:,} bytes: give it a smaller input (--input-shape)"
        ) from None


def _patterns(model: Model) -> Array:
    random = np.random.default_rng(0)
    count = _PATTERNS if model.graph.activation_elements <= _LARGE_ELEMENTS else _LARGE_PATTERNS
    embeds = any(node.op == "embed" for node in model.graph.nodes)
    return model.check_patterns({port.name: _inputs(port, count, embeds, random) for port in model.inputs})


def _inputs(port: Port, count: int, embeds: bool, random: np.random.Generator) -> Array:
    """Floats are half in 0..1 and half around zero, as the model's units are not known."""
    shape = (count, *port.shape)
    if port.levels == 2:  # as a mask: the first few elements of each row count, and at least one
        length = port.shape[-1] if port.shape else 1
        kept = random.integers(1, length, (count, 1), endpoint=True)
        return np.tile(np.arange(length) < kept, port.size // length).reshape(shape)
    if port.levels:
        return random.integers(port.levels, size=shape)
    if embeds and ("int" in port.dtype or "mask" in port.name):  # it may become an index, or be a mask
        return np.ones(shape)
    if "int" in port.dtype:
        low, high = dtypes.integer_range(port.dtype)
        return random.integers(max(low, -128), min(high, 255), shape, endpoint=True)
    patterns = random.random(shape)
    patterns[::2] = 4 * patterns[::2] - 2
    return patterns.astype(dtypes.STORED[port.dtype]).astype(np.float32)
