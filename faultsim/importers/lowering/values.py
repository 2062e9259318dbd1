"""The tensors of a source network, and how each maps to a tensor of the graph.

A source computes on a batch, and may move its batch axis or merge it with others, as attention does.
The graph computes on one pattern. So every value records where the batch is, and an operator that
would combine two patterns is refused. Whatever does not depend on the input is worked out at once.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Array, Shape
from faultsim.errors import InputError, ModelError
from faultsim.graph import Graph, GraphBuilder, Param, Port, Quant
from faultsim.graph.builder import require
from faultsim.importers.malformed import refusing


class StepError(ModelError):
    """One operator or layer cannot be read. The part of the model before it may still be."""


class MixesPatterns(ModelError):
    """One pattern's result depends on the others in its batch, or on its place among them."""

    def __init__(self, why: str = "it works along the batch axis, so it mixes patterns") -> None:
        super().__init__(why)


class CountsPatterns(MixesPatterns):
    """It uses each pattern's number in the batch, as an export does to read one place of each pattern."""


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turn a failure into an input error that starts with `what`, which is an operator or a layer."""
    with refusing(what, locate=True), np.errstate(all="ignore"):
        try:
            yield
        except ModelError as error:
            if type(error) is ModelError:
                raise StepError(str(error)) from error
            raise


class Batch(NamedTuple):
    """Along `axis`, the patterns take turns, with `inner` positions each."""

    axis: int
    inner: int = 1


class Curve(NamedTuple):
    """An elementwise function of some tensor: its `points` on a fixed grid, and the tensors on the way."""

    points: Array
    inner: frozenset[str]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the source. It varies with the input, or comes from weights, or is plain numbers.

    shape: as in the source, with the batch.
    tensor: the graph's tensor, of `own_shape`. Plain numbers and views of a weight need none.
    array: the contents, where they do not vary and are known.
    param: set when the value is a view of one weight.
    origins: the weights that a constant comes from.
    label: the source's name for a constant.
    curves: how the value follows from earlier tensors, to tell when it is an activation function of one.
    """

    net: "Lowering"
    shape: Shape
    dtype: str
    varies: bool = False
    batch: Batch | None = None
    tensor: str | None = None
    array: Array | None = None
    param: Param | None = None
    origins: frozenset[str] = frozenset()
    label: str | None = None
    curves: Mapping[str, Curve] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def plain(self) -> bool:
        return not self.varies and not self.origins

    @property
    def floating(self) -> bool:
        return "float" in self.dtype

    @property
    def local(self) -> Shape:
        """The shape for a batch of one."""
        return self.net.local(self.shape, self.batch)

    @property
    def dropped(self) -> int | None:
        """The axis that counts patterns and nothing else. The graph's tensor lacks it."""
        return self.batch.axis if self.batch and self.local[self.batch.axis] == 1 else None

    @property
    def own_shape(self) -> Shape:
        return without(self.local, self.dropped)

    def axis(self, axis: int) -> int:
        require(-self.rank <= axis < self.rank, f"the shape {self.shape} has no axis {axis}")
        return int(axis) % self.rank

    def own(self, axis: int) -> int:
        """The axis of the graph's tensor for one of the source's."""
        return axis - (self.dropped is not None and axis > self.dropped)

    def emit(self) -> str:
        """The graph's tensor, made now for a constant that has none."""
        if self.tensor is not None:
            return self.tensor
        return self.net.builder.constant(self.as_param(), dtype=self.dtype if self.floating else "float32")

    def shaped(self, shape: Shape) -> str:
        """The graph's tensor in another shape of the same size."""
        if self.tensor is None:
            return self.net.builder.constant(replace(self.as_param(), shape=shape))
        return self.net.reshaped(self.tensor, shape)

    def apart(self, axes: Iterable[int]) -> "Value":
        """This value, for an operator that combines the elements along `axes`."""
        if self.batch is None or self.batch.axis not in axes:
            return self
        if self.net.size > 1:
            raise MixesPatterns
        return replace(self, tensor=self.shaped(self.shape), batch=None)

    def numbers(self) -> Array:
        """The contents, for use as a setting. No fault could reach those, so their weights are no sites."""
        if self.varies:
            raise ModelError(
                "a weight, a shape, a setting or a place to write to that depends on the input is not "
                "supported: keep a tensor before this step (--output)"
            )
        self.net.withdrawn |= self.origins
        return self._computed() if self.array is None else self.array

    def _computed(self) -> Array:
        """A constant that comes from an operator with no `fold`, such as a convolution of weights."""
        from faultsim.engines.native.engine import NativeEngine

        graph = self.net.builder.constant_graph(self.emit())
        for node in graph.nodes:
            self.net.spend(graph.tensors[node.output].shape)
            self.net.withdrawn.update(param.weight for param in node.params.values())
        (values,) = NativeEngine(graph, 1, screen=False).activations(np.zeros((1, 1)), [graph.output])
        return values.reshape(self.shape).astype(self.dtype)

    def integers(self) -> list[int]:
        limits.check(self.size, 2**20, "numbers in a shape or a list of settings")
        return [int(n) for n in self.numbers().ravel()]

    def as_param(self) -> Param:
        """The value as an operator's weight. One computed from weights takes their place as a site."""
        if self.param is not None:
            return self.param
        array = self.numbers()
        name = self.label if self.origins else None
        array = array.astype(dtypes.STORED[self.dtype] if name else np.float32)
        return self.net.builder.param(name, array)


class Lowering:
    """One pass over a source at a batch of `size` patterns.

    probing: the source claims to take any batch size, and that claim is being tried.
    recognises: several operators that spell out an activation function count as that one function.
    """

    def __init__(
        self,
        size: int,
        *,
        probing: bool = False,
        recognises: bool = True,
        builder: GraphBuilder | None = None,
    ) -> None:
        self.size = size
        self.probing = probing
        self.recognises = recognises
        self.builder = builder or GraphBuilder()
        self.withdrawn: set[str] = set()
        self._published: set[str] = set()
        self._spent = 0

    def inputs(self, ports: Sequence[Port], batch_axes: Sequence[int | None] | None = None) -> list[Value]:
        """batch_axes: where the source has each input's batch, by default first. None needs a size of 1."""
        for port in ports:
            usual = port.dtype in dtypes.STORED and not dtypes.is_narrow(port.dtype)
            require(usual, f"the input {port.name!r} has the type {port.dtype}: use floats or integers")
            _check_name(port.name)
        limits.check(sum(port.size for port in ports), limits.ACTIVATION_ELEMENTS, "elements in one pattern")
        values = []
        axes = [0] * len(ports) if batch_axes is None else batch_axes
        for port, axis, tensor in zip(ports, axes, self.builder.inputs(ports), strict=True):
            shape = port.shape if axis is None else (*port.shape[:axis], self.size, *port.shape[axis:])
            batch = None if axis is None else Batch(axis)
            if port.levels == 2:
                values.append(
                    Value(self, shape, "bool", True, batch, self.builder.dequantize(tensor, 1.0, 0))
                )
            else:
                values.append(Value(self, shape, port.dtype, True, batch, tensor))
        return values

    def plain(self, array: Array | float) -> Value:
        values = np.asarray(array)
        return Value(self, values.shape, values.dtype.name, array=values)

    def weight(self, name: str, stored: Array, quant: Quant | None = None) -> Value:
        """A weight that is a fault site. With `quant`, the value is the real number that it stands for."""
        _check_name(name)
        param = self.builder.param(name, stored, quant=quant)
        array = stored if quant is None else self.builder.weights[name].decode(stored).astype(np.float32)
        return replace(self.plain(array), param=param, origins=frozenset([name]), label=name)

    def spend(self, shape: Iterable[int]) -> None:
        """Call before making an array: a small file can ask for a huge one, or for very many."""
        count = math.prod(max(int(n), 1) for n in shape)
        self._spent += count
        limits.check(count, limits.ACTIVATION_ELEMENTS, "elements in one computed tensor")
        limits.check(self._spent, limits.TENSOR_ELEMENTS, "elements computed while importing")

    def derive(
        self,
        sources: Sequence[Value],
        shape: Sequence[int],
        batch: Batch | None,
        emit: Callable[[], str],
        fold: Callable[..., Array] | None = None,
        *,
        dtype: str | None = None,
    ) -> Value:
        """An operator's result. `emit` adds it to the graph, and `fold` computes it from constant arrays."""
        shape = tuple(int(n) for n in shape)
        varies = any(source.varies for source in sources)
        dtype = dtype or promoted(sources)
        array = None
        if fold and all(source.array is not None for source in sources):
            self.spend(shape)
            array = np.asarray(fold(*(source.array for source in sources))).astype(dtype).reshape(shape)
            if "float" not in dtype or not array.size or all(source.plain for source in sources):
                self.withdrawn.update(*(source.origins for source in sources))
                return self.plain(array)
        if self.size == 1 and varies and shape[:1] == (1,) and (batch is None or shape[batch.axis] > 1):
            batch = Batch(0)  # with one pattern any axis of 1 will do, and users expect the first
        origins = frozenset() if varies else frozenset().union(*(source.origins for source in sources))
        value = Value(self, shape, dtype, varies, batch, array=array, origins=origins)
        tensor = self.reshaped(emit(), value.own_shape)
        if value.floating and tensor not in [source.tensor for source in sources]:
            self.builder.tensors[tensor] = replace(self.builder.tensors[tensor], dtype=dtype)
        return replace(value, tensor=tensor)

    def local(self, shape: Shape, batch: Batch | None) -> Shape:
        return tuple(n // self.size if batch and i == batch.axis else n for i, n in enumerate(shape))

    def reshaped(self, tensor: str, shape: Shape) -> str:
        """The tensor in this shape. Its channel axis is kept wherever that axis survives."""
        old = self.builder.tensors[tensor]
        if old.shape == shape:
            return tensor
        new = self.builder.reshape(tensor, shape)
        tail = old.shape[old.channel_axis :]
        for axis, size in reversed(list(enumerate(shape))):
            if tail and size == tail[0] and math.prod(shape[axis:]) == math.prod(tail):
                self.set_channel_axis(new, axis)
        return new

    def set_channel_axis(self, tensor: str, axis: int) -> None:
        self.builder.tensors[tensor] = replace(self.builder.tensors[tensor], channel_axis=axis)

    def publish(self, value: Value, name: str | None) -> Value:
        """Hand a result to the rest of the network: with a name, as a fault site if it is an activation."""
        if not value.varies or value.tensor is None:
            return value if value.param or name is None else replace(value, label=name)
        tensor = value.tensor
        if name is not None and value.dtype in dtypes.STORED:
            _check_name(name)
            if tensor in self._published:  # its other readers must not see this site's faults
                tensor = self.builder.reshape(tensor, value.own_shape)
            tensor = self.builder.name(tensor, name)
        self._published.add(tensor)
        return replace(value, tensor=tensor)

    def finish(self, outputs: Mapping[str, Value], *, keyed: bool = False) -> Graph:
        tensors = {}
        for name, value in outputs.items():
            if not value.varies:
                tensors[name] = self._constant_output(name, value)
                continue
            require(
                value.dtype in dtypes.STORED,
                f"the output {name!r} has the type {value.dtype}: keep another tensor (--output)",
            )
            if self.size > 1 and value.batch:
                before = math.prod(value.local[: value.batch.axis + 1]) // value.batch.inner
                require(
                    before == 1,
                    f"the output {name!r} does not have the batch axis first: "
                    "export the model to ONNX with a batch size of 1",
                )
            tensors[name] = value.emit()
        kinds = {"float" if value.floating else value.dtype for value in outputs.values() if value.varies}
        require(len(kinds) <= 1, f"the outputs mix the types {sorted(kinds)}: pick one output")
        for name in (name for name, value in outputs.items() if not value.varies and kinds - {"float"}):
            require(not outputs[name].floating, "the outputs mix floats and integers: pick one output")
            tensors[name] = self.builder.quantize(tensors[name], 1.0, 0, min(kinds))
        for name in self.withdrawn & self.builder.weights.keys():
            self.builder.weights[name] = replace(self.builder.weights[name], site=False)
        return self.builder.finish(tensors, keyed_outputs=keyed)

    def _constant_output(self, name: str, value: Value) -> str:
        """As one pattern gets it. A first axis of the batch's size counts the patterns."""
        tensor = value.emit()
        if value.shape[:1] != (self.size,):
            return tensor
        alike = self.size == 1 or (value.array is not None and (value.array == value.array[:1]).all())
        require(bool(alike), f"the constant output {name!r} differs along the batch: pick another output")
        return self.reshaped(self.builder.take(tensor, 0, [0]), value.shape[1:])


def lower_at_any(sizes: Sequence[int], lower: Callable[[int], Graph]) -> Graph:
    """The graph at the first batch size that works. Mixing patterns is final: one pattern would hide it."""
    for size in sizes[:-1]:
        try:
            return lower(size)
        except CountsPatterns:
            continue
        except MixesPatterns:
            raise
        except InputError:
            continue
    return lower(sizes[-1])


def refuse_operators(names: Iterable[str], hint: str = "") -> None:
    """Name all the unsupported operators in one error, if there are any."""
    if found := sorted(set(names)):
        noun = "operators" if len(found) > 1 else "operator"
        raise ModelError(f"unsupported {noun}: {', '.join(found)}{hint}")


def promoted(values: Sequence[Value]) -> str:
    """The type of a result: floats win over integers, and those over booleans."""
    return max(values, key=lambda one: (one.floating, one.dtype != "bool", one.varies, one.rank > 0)).dtype


def without(shape: Sequence[int], axis: int | None) -> Shape:
    return tuple(n for i, n in enumerate(shape) if i != axis)


def _check_name(name: object) -> None:
    # The builder's private names start with "#".
    require(isinstance(name, str) and name[:1] not in ("", "#"), f"a tensor cannot be named {name!r}")
