"""A model as its user sees it: what goes in, what comes out, and where faults can sit."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape
from faultsim.errors import FaultError, InputError, suggestion
from faultsim.graph import Graph, Layer, Node, Port
from faultsim.graph.roles import constant_roles, inputs_with_levels, stored_products
from faultsim.hardware.description import Hardware
from faultsim.hardware.products import OffArray
from faultsim.io.text import as_text

Patterns = Array | Sequence[Any] | Mapping[str, Array]
"""An array with the batch axis first or, for a model with several inputs, a tuple or a dict of them."""

STATE_WARNING = "The model keeps state between calls, so the device must reset it before each pattern"


@dataclass(frozen=True)
class Site:
    """A tensor that a fault can name. The shape and the axis are in the file's own layout.

    kind: "activation" or "weight" or, in an accelerator, "register", "gate" or "buffer".
    role: for an activation, the operator that makes it, or "input". For a weight, "kernel", "bias",
        "norm" or "constant". For a gate, "pin", or "clock pin" if it is on the clock's path.
    layer: the site that it belongs to: itself, or for a weight the first one that it feeds. For a gate's
        pin, the type of its cell.
    channel_axis: the axis that counts neurons or channels; for a weight, those of its layer.
    bounds: set on the output of an activation function: its range, with infinite ends where unbounded.
    pre_activation: the tensor that the activation function is applied to, for `Simulator.linearize`.
    sources: the activation sites that it is computed from, with no other site between.
    zero: for an integer activation, the stored integer that stands for 0.
    """

    name: str
    kind: str
    role: str
    layer: str
    shape: Shape
    dtype: str
    channel_axis: int = 0
    bounds: tuple[float, float] | None = None
    pre_activation: str | None = None
    sources: tuple[str, ...] = ()
    zero: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_hardware(self) -> bool:
        return self.kind in ("register", "gate", "buffer")

    @property
    def in_array(self) -> bool:
        """Whether its index is a processing element's row and column."""
        return self.kind in ("register", "gate")

    @property
    def can_be_slow(self) -> bool:
        return (self.kind, self.role) == ("gate", "pin")

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis] if self.shape else 1


@dataclass(frozen=True, eq=False)
class ModelInfo:
    """All that is known of a model without its weights: enough to write faults and patterns for it.

    id: the SHA-256 of the model's file, in hexadecimal.
    scores: the name of the tensor before a final softmax, and score_count its size.
    score_step, output_step: the size of one integer step in those tensors' units, or None for floats.
    layers: the file's own list of layers, for formats that have one.
    aliases: the further names of a shared weight, each with the name of its site.
    runtime: the runtime that the model computes as, if one was stated. With None, a TFLite file computes as
        LiteRT's reference kernels do.
    bit_exact: whether our outputs are that runtime's, bit for bit. Floats never are.
    import_check: what the import was compared with when it was loaded, or None if no check ran.
    import_warning: why a format that has a runtime was not checked on it, or not on the stated one; that
        the file keeps state, which a device must reset before each pattern; or that a language model could
        not be cut to its next token.
    keeps_state: whether a runtime carries something over from one call to the next. We start each afresh.
    processor: for a model that was loaded as "hf:NAME", that name: its tokenizer or processor makes inputs.
    hardware: the accelerator that it runs on, whose sites follow the network's own.
    off_array: the matrix products that are not simulated on that one's array. While there is one, nothing is
        proved from the way in which the network uses the array.
    cycles: the most operations that one PE does for one pattern.
    """

    id: str
    name: str
    format: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    sites: Mapping[str, Site] = field(repr=False)
    classifier: bool
    scores: str
    score_count: int
    score_step: float | None
    output_step: float | None
    layers: tuple[Layer, ...] = field(repr=False)
    keyed_outputs: bool
    aliases: Mapping[str, str] = field(default_factory=dict, repr=False, kw_only=True)
    runtime: str | None = field(default=None, kw_only=True)
    bit_exact: bool = field(default=False, kw_only=True)
    import_check: str | None = field(default=None, kw_only=True)
    import_warning: str | None = field(default=None, kw_only=True)
    keeps_state: bool = field(default=False, kw_only=True)
    processor: str | None = field(default=None, kw_only=True)
    hardware: Hardware | None = field(default=None, kw_only=True)
    off_array: tuple[OffArray, ...] = field(default=(), kw_only=True)
    cycles: int | None = field(default=None, kw_only=True)

    @property
    def input_shape(self) -> Shape:
        """The shape of one pattern. Several inputs are flattened and joined."""
        return _joined_shape(self.inputs)

    @property
    def output_shape(self) -> Shape:
        """The shape of one response. Several outputs are flattened and joined."""
        return _joined_shape(self.outputs)

    @property
    def input_dtype(self) -> str:
        """The type of patterns: an integer type if that holds every input, else float32."""
        joined = dtypes.joined([port.dtype for port in self.inputs])
        return joined if "int" in joined else "float32"

    @property
    def takes_tokens(self) -> bool:
        """Whether some input holds tokens or a mask, and so has no units."""
        return any(port.levels for port in self.inputs)

    @property
    def float_type(self) -> str:
        """The coarsest float type among its activations and kernels: "bfloat16", "float16" or "float32"."""
        stored = {
            site.dtype for site in self.sites.values() if site.kind == "activation" or site.role == "kernel"
        }
        return next((name for name in ("bfloat16", "float16") if name in stored), "float32")

    @property
    def puts_out_label(self) -> bool:
        """Whether the output is a class's number, as after an ArgMax, and not its score."""
        port = self.outputs[0]
        return (
            self.classifier and port.size == 1 and (self.score_count > 1 or port.dtype in ("int32", "int64"))
        )

    def site(self, name: str) -> Site:
        """The site that has this name, or this alias."""
        if name not in self.sites and name not in self.aliases:
            hint = suggestion(name[:200], [*self.sites, *self.aliases]) or " `atpg inspect` lists its sites."
            raise FaultError(f"the model has no tensor {name[:200]!r}.{hint}")
        return self.sites[self.aliases.get(name, name)]

    def check_patterns(self, patterns: Patterns) -> Array:
        """Patterns as one contiguous array [pattern, *input_shape] of `input_dtype`, or an InputError."""
        array = _numbers(self._join(patterns))
        shape = self.input_shape
        if array.ndim == 0 or _squeezed(array.shape[1:]) != _squeezed(shape):
            raise InputError(_shape_message(array.shape, shape))
        with np.errstate(over="ignore", invalid="ignore"):
            typed = np.ascontiguousarray(array, dtypes.STORED[self.input_dtype]).reshape(len(array), *shape)
        if self.input_dtype == "float32":
            if not _all_finite(typed):
                raise InputError(f"pattern {np.argwhere(~np.isfinite(typed))[0, 0]} holds NaN or infinity")
        elif not np.array_equal(typed.ravel(), array.ravel()):
            low, high = dtypes.integer_range(self.input_dtype)
            bad = array.ravel()[np.argmax(typed.ravel() != array.ravel())]
            raise InputError(f"the model takes whole numbers from {low} to {high}, and a pattern holds {bad}")
        for port, part in zip(self.inputs, _split(array, self.inputs).values(), strict=True):
            if port.levels or ("int" in port.dtype and port.dtype != self.input_dtype):
                _check_whole(part, port)
        return typed

    def split_inputs(self, patterns: Array) -> dict[str, Array]:
        """Checked patterns as one array per input, by name. Tokens and masks are in their own types."""
        parts = _split(patterns, self.inputs)
        for port in self.inputs:
            if "int" in port.dtype:
                parts[port.name] = parts[port.name].astype(dtypes.STORED[port.dtype], copy=False)
        return parts

    def split_outputs(self, responses: Array) -> Any:
        """Responses [pattern, *output_shape] as the file defines them: an array, a tuple or a dict."""
        parts = _split(responses, self.outputs)
        if self.keyed_outputs:
            return parts
        return tuple(parts.values()) if len(parts) > 1 else parts[self.outputs[0].name]

    def _join(self, patterns: Patterns) -> Any:
        names = [port.name for port in self.inputs]
        if isinstance(patterns, Mapping):
            if set(patterns) != set(names):
                raise InputError(f"the model's inputs are {names}, not {list(patterns)}")
            patterns = tuple(patterns[name] for name in names)
        elif len(names) == 1 or not isinstance(patterns, tuple | list):
            return patterns
        parts = [_numbers(part) for part in patterns]
        if len(parts) != len(names) or len({part.shape[:1] for part in parts}) > 1:
            raise InputError(f"the model takes one array for each of {names}, all of one length")
        for part, port in zip(parts, self.inputs, strict=True):
            if part.ndim == 0 or _squeezed(part.shape[1:]) != _squeezed(port.shape):
                raise InputError(f"input {port.name!r}: {_shape_message(part.shape, port.shape)}")
        flat = [part.reshape(len(part), port.size) for part, port in zip(parts, self.inputs, strict=True)]
        return np.concatenate(flat, axis=1).reshape(len(parts[0]), *self.input_shape)


@dataclass(frozen=True, eq=False)
class Model(ModelInfo):
    """A network with its weights. `load_model` makes one.

    source: the bytes that `id` is the hash of, in `format`, from which the model can be loaded again.
    buffer: the first byte of each tensor in the hardware's buffer, where it lies in the file's layout.
    """

    graph: Graph = field(repr=False)
    source: bytes = field(repr=False)
    buffer: Mapping[str, int] = field(default_factory=dict, repr=False, kw_only=True)

    @classmethod
    def from_graph(cls, graph: Graph, *, source: bytes, format: str, name: str) -> "Model":
        return cls(
            id=hashlib.sha256(source).hexdigest(),
            name=as_text(name),
            format=format,
            inputs=inputs_with_levels(graph),
            outputs=graph.output_ports,
            sites=_sites(graph),
            classifier=graph.classifier,
            scores=graph.scores,
            score_count=graph.tensors[graph.scores].size,
            score_step=_step(graph, graph.scores),
            output_step=_step(graph, graph.output),
            layers=graph.layers,
            keyed_outputs=graph.keyed_outputs,
            aliases=graph.aliases,
            graph=graph,
            source=source,
        )


def _sites(graph: Graph) -> dict[str, Site]:
    """Every site, in the order in which the network uses them."""
    zeros = _zero_points(graph)
    constants = constant_roles(graph)
    products = stored_products(graph)
    home: dict[str, str] = {}  # the first site at or after each tensor
    for node in reversed(graph.nodes):
        if graph.tensors[node.output].site:
            home[node.output] = node.output
        home.update(dict.fromkeys(node.inputs, home.get(node.output, node.output)))

    def activation(name: str, role: str, sources: tuple[str, ...]) -> Site:
        tensor = graph.tensors[name]
        axis = tensor.axes.index(tensor.channel_axis) if tensor.shape else 0
        site = Site(name, "activation", role, name, tensor.file_shape, tensor.dtype, axis, zero=zeros[name])
        return replace(site, bounds=tensor.bounds, pre_activation=tensor.pre_activation, sources=sources)

    named_input = graph.tensors[graph.input].site
    sites = {graph.input: activation(graph.input, "input", ())} if named_input else {}
    behind = {graph.input: tuple(sites)}
    for node in graph.nodes:
        for role, param in node.params.items():
            weight = graph.weights[param.weight]
            if weight.site and param.weight not in sites:
                kinds = {"weight": "kernel", "value": constants.get(param.weight, "constant")}
                kind = "norm" if node.op == "batchnorm" else kinds.get(role)
                shape = weight.values.shape
                layer = home.get(node.output, node.output)
                axis = next((a for a in param.axes if shape[a] > 1), 0) if param.shape[:1] > (1,) else 0
                if node.op == "embed" and param.axes:  # its rows are tokens
                    axis = param.axes[-1]
                sites[param.weight] = Site(
                    param.weight, "weight", kind or role, layer, shape, weight.dtype, axis
                )
        sources = tuple(dict.fromkeys(name for x in node.inputs for name in behind[x]))
        if graph.tensors[node.output].site:
            if any(port.name == node.output for port in graph.input_ports):
                role = "input"
            elif node.output in products:
                role = "matmul"
            else:
                role = _role(node)
            sites[node.output] = activation(node.output, role, sources)
            sources = (node.output,)
        behind[node.output] = sources
    return sites


def _zero_points(graph: Graph) -> dict[str, int]:
    zeros = {graph.input: 0}
    for node in graph.nodes:
        tensor = graph.tensors[node.output]
        attrs = node.attrs
        if not tensor.integer or dtypes.bit_width(tensor.dtype) > 16 or not node.inputs:
            zeros[node.output] = 0
        elif node.op == "qsoftmax":
            zeros[node.output] = 0 if attrs["method"] == "table" else dtypes.integer_range(tensor.dtype)[0]
        else:
            zeros[node.output] = (
                attrs["zeros"][2] if node.op == "qadd" else attrs.get("zero", zeros[node.inputs[0]])
            )
    return zeros


def _role(node: Node) -> str:
    fn = node.attrs.get("fn")
    if fn == "clip" and node.attrs["a"] == 0:
        return {math.inf: "relu", 6: "relu6"}.get(node.attrs["b"], fn)
    return f"{fn}_{node.op}" if node.op in ("pool", "reduce") else fn or node.op


def _step(graph: Graph, name: str) -> float | None:
    if graph.tensors[name].integer:
        return 1.0
    last = next((node for node in reversed(graph.needed(name)) if node.op != "reshape"), None)
    return last.attrs["scale"] if last and last.op == "dequantize" else None


def _joined_shape(ports: tuple[Port, ...]) -> Shape:
    return ports[0].shape if len(ports) == 1 else (sum(port.size for port in ports),)


def _split(joined: Array, ports: tuple[Port, ...]) -> dict[str, Array]:
    ends = np.cumsum([port.size for port in ports])
    parts = np.split(joined.reshape(len(joined), ends[-1]), ends[:-1], axis=1)
    return {port.name: part.reshape(len(part), *port.shape) for port, part in zip(ports, parts, strict=True)}


def whole_range(port: Port) -> tuple[int, int]:
    """The least and the largest value of an input that takes whole numbers."""
    if port.levels:
        return 0, port.levels - 1
    low, high = dtypes.integer_range(port.dtype)
    return max(low, -dtypes.LARGEST_EXACT), min(high, dtypes.LARGEST_EXACT)


def _check_whole(values: Array, port: Port) -> None:
    low, high = whole_range(port)
    bad = values[(values < low) | (values > high) | (values != np.floor(values))]
    if bad.size:
        raise InputError(
            f"the input {port.name!r} takes whole numbers from {low} to {high}, and a pattern holds {bad[0]}"
        )


def _all_finite(floats: Array) -> bool:
    """In one pass if none is negative. By their bits, the negative floats follow the positive ones."""
    last = floats.view(np.uint32).max(initial=0).view(np.float32)
    return math.isfinite(last) and (not np.signbit(last) or math.isfinite(floats.max()))


def _numbers(values: Any) -> Array:
    try:
        if hasattr(values, "detach"):  # a torch tensor, whose bfloat16 numpy cannot take
            values = values.detach().cpu()
            values = values.float() if values.is_floating_point() else values
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"the patterns are not one array of numbers: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "fiub":
        raise InputError(f"patterns must be real numbers, not {array.dtype}")
    return array


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def _shape_message(found: Shape, shape: Shape) -> str:
    message = f"the patterns have the shape {found}, and the model takes {('N', *shape)}".replace("'", "")
    if _squeezed(found) == _squeezed(shape):
        return f"{message}: the batch axis is missing"
    if sorted(found[1:]) == sorted(shape):
        return f"{message}: the axes are in another order (channels first or last)"
    return message
