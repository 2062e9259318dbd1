"""Calls the user's module, and leaves it as it was found."""

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import ml_dtypes  # noqa: F401 (it gives numpy the name "bfloat16", which lowering uses)
import numpy as np
import torch

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Array
from faultsim.errors import InputError, ModelError
from faultsim.graph import Port
from faultsim.graph.builder import require
from faultsim.importers import examples
from faultsim.importers.lowering.values import without


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> Array:
    """A copy, in the tensor's own type."""
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtypes.STORED["bfloat16"]).copy()
    require(
        type_name(tensor.dtype) in (*dtypes.STORED, "bool") and tensor.layout == torch.strided,
        f"only dense tensors of real numbers are supported, not {tensor.layout} ones of {tensor.dtype}",
    )
    return tensor.numpy().copy()


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode. Each module's own mode, attributes, parameters and buffers are put back after it."""
    members = [
        (table, dict(table))
        for one in module.modules()
        for table in (vars(one), one._parameters, one._buffers)
    ]
    state = [(one, one.detach().clone()) for one in itertools.chain(module.parameters(), module.buffers())]
    try:
        module.eval()
        with torch.inference_mode():
            yield
    finally:
        for table, content in members:
            table.clear()
            table.update(content)  # type: ignore[arg-type]
        with torch.inference_mode():
            for tensor, before in state:
                if not torch.equal(tensor, before):
                    tensor.data.copy_(before)


class Caller:
    """Knows how the module takes its inputs, from an example of them."""

    def __init__(self, module: torch.nn.Module, example: Any) -> None:
        state = list(itertools.chain(module.parameters(), module.buffers()))
        require(
            not any(torch.nn.parameter.is_lazy(one) or one.is_meta for one in state),
            "the module has parameters with no values yet: run it once, or load its weights",
        )
        floats = [one.dtype for one in state if one.is_floating_point()]
        self.module = module
        self.device = state[0].device if state else torch.device("cpu")
        floating = floats[0] if floats else torch.float32
        self._examples = [_tensor(part, floating) for part in examples.parts(example)]
        self._from_shapes = any(map(examples.is_shape, examples.parts(example)))
        self.batch_axes = examples.batch_axes([tuple(one.shape) for one in self._examples])
        pairs = list(zip(self._examples, self.batch_axes, strict=True))
        self.example_size = next((one.shape[axis] for one, axis in pairs if axis is not None), 1)

        positional = [
            one.name
            for one in inspect.signature(module.forward).parameters.values()
            if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        ]
        self._keys = list(example) if isinstance(example, Mapping) else None
        self._as_one = len(positional) == 1 and (
            self._keys != positional if self._keys else len(self._examples) > 1
        )
        self._match_type(floating)
        count = len(self._examples)
        names = self._keys or (
            positional if len(positional) >= count else [f"input_{n}" for n in range(count)]
        )
        self.ports = [
            Port.of_input(str(name), without(one.shape, axis), type_name(one.dtype))
            for name, one, axis in zip(names, self._examples, self.batch_axes, strict=False)
        ]

    def _match_type(self, floating: torch.dtype) -> None:
        """Give the examples the module's type of float, unless it takes them as they are."""
        if any(one.is_floating_point() and one.dtype != floating for one in self._examples):
            try:
                with evaluating(self.module):
                    self(self.example(self.example_size))
            except ModelError:
                self._examples = [x.to(floating) if x.is_floating_point() else x for x in self._examples]

    def example(self, size: int) -> list[torch.Tensor]:
        """A fresh batch of this size."""
        batch = []
        for one, axis in zip(self._examples, self.batch_axes, strict=True):
            if axis is not None:
                one = one.index_select(axis, torch.arange(size, device=one.device) % one.shape[axis])
            batch.append(one.to(self.device, memory_format=torch.contiguous_format, copy=True))
        return batch

    def batch_of(self, pattern: Sequence[Array], size: int) -> list[torch.Tensor]:
        """One pattern, `size` times over."""
        return [
            torch.tensor(part if axis is None else np.stack([part] * size, axis)).to(self.device, like.dtype)
            for part, like, axis in zip(pattern, self._examples, self.batch_axes, strict=True)
        ]

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any:
        try:
            if self._keys is None:
                return self.module(tuple(inputs)) if self._as_one else self.module(*inputs)
            named = dict(zip(self._keys, inputs, strict=True))
            return self.module(named) if self._as_one else self.module(**named)
        except InputError:
            raise
        except Exception as error:  # the user's code can raise anything
            shapes = ", ".join(str(tuple(one.shape)) for one in inputs)
            hint = " (a shape is given without the batch axis)" if self._from_shapes else ""
            if len(inputs) < len(names := required_inputs(self.module)):
                hint = f" ({examples.how_to_give(names)})"
            raise ModelError(f"the module fails on inputs of the shape {shapes}{hint}: {error}") from error


def required_inputs(module: torch.nn.Module) -> list[str]:
    """The arguments of its `forward` that have no default."""
    return [
        one.name
        for one in inspect.signature(module.forward).parameters.values()
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) and one.default is one.empty
    ]


def _tensor(part: Any, floating: torch.dtype) -> torch.Tensor:
    """A tensor keeps its type. Shapes and arrays of floats take the module's."""
    if examples.is_shape(part):
        limits.check(int(np.prod(part, dtype=object)), limits.ACTIVATION_ELEMENTS, "elements in one pattern")
        part = np.random.default_rng(0).random((1, *part), np.float32)
    if not isinstance(part, torch.Tensor):
        part = torch.tensor(part)
        part = part.to(floating) if part.is_floating_point() else part
    return part.detach()


def flatten(result: Any, name: str = "") -> dict[str, torch.Tensor]:
    """The tensors in what a module returns, by key or position. Nested names are joined with dots."""
    if isinstance(result, torch.Tensor):
        return {name or "output": result}
    if is_dataclass(result) and not isinstance(result, Mapping):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    if isinstance(result, tuple | list):
        keys = getattr(result, "_fields", None) or [n if name else f"output_{n}" for n in range(len(result))]
        result = dict(zip(keys, result, strict=True))
    if not isinstance(result, Mapping):
        return {}
    parts = [flatten(item, f"{name}.{key}" if name else str(key)) for key, item in result.items()]
    return {key: tensor for part in parts for key, tensor in part.items()}
