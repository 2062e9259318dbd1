"""Records the operators of one forward pass, and names their results after the user's modules.

In inference mode torch hands over its high-level operators, such as linear and layer_norm, whole.
One that we do not know is broken into torch's own simpler ones, if it can be.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._decomp import core_aten_decompositions
from torch.nn.utils.parametrize import ParametrizationList
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from faultsim.errors import ModelError
from faultsim.importers.torch.slots import Memory, Slot, Step, fresh_slot

ALIAS = "alias"
_SIMPLER = core_aten_decompositions()
_ESCAPES = ("item", "numpy", "tolist", "__array__", "__dlpack__")


class Tracer(TorchDispatchMode):
    """known: the operators to record whole. views: those of them whose results hold no new numbers."""

    def __init__(self, module: torch.nn.Module, known: Collection[str], views: Collection[str]) -> None:
        super().__init__()
        self.memory = Memory()
        self.escaped: set[str] = set()  # weights that Python code has read as numbers
        self._module = module
        self._known = known
        self._views = views
        self._scopes: list[tuple[str, int]] = [("", 0)]
        self._source = ""
        self._taken: set[str] = set()
        stored = {id(one) for one in module.state_dict(keep_vars=True).values()}
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            if tensor.is_floating_point() and id(tensor) in stored and not tensor.isinf().any():
                slot = fresh_slot(tensor, [])
                slot.name = name
                slot.final = True
                slot.weights = frozenset([name])
                self.memory.bind(tensor, slot)
                self._taken.add(name)
        self._paths = {path for path, _ in module.named_modules()}

    def declare(self, tensor: torch.Tensor, name: str) -> Slot:
        """Say that a tensor is an input."""
        slot = fresh_slot(tensor, [Slot((), "", varies=True)])
        slot.name = self._unique(name)
        slot.final = True
        self._taken.add(slot.name)
        self.memory.bind(tensor, slot)
        return slot

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for path, one in self._module.named_modules():
                if path:
                    stack.enter_context(
                        one.register_forward_pre_hook(partial(self._enter, path), prepend=True)
                    )
                    stack.enter_context(one.register_forward_hook(self._leave))
            # Any function mode also keeps torch's attention layers off their fused path.
            with _as_for_export(), _EscapeWatch(self._escape), self:
                yield
        self._name_functions()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        schema = func._schema
        op = schema.name.removeprefix("aten::")
        op = op[3:-2] if op.startswith("__i") else op.strip("_")
        tensors = [one for one in pytree.tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        shape_only = op.startswith("new_") or op.endswith("_like")
        if shape_only or not any(map(self.memory.knows, tensors)):
            return func(*args, **kwargs)

        outermost = not self._source
        self._source = self._source or op
        first = len(self.memory.steps)
        try:
            result = NotImplemented
            if op not in self._known:
                varies = any(self.memory.slot(one).varies for one in tensors if self.memory.knows(one))
                with self, _without_fusing(op):
                    result = func.decompose(*args, **kwargs)
                    if result is NotImplemented and varies and func in _SIMPLER:
                        result = _SIMPLER[func](*args, **kwargs)
            if result is NotImplemented:
                result = self._run(func, op, args, kwargs)
        finally:
            self._source = "" if outermost else self._source
        for tensor in pytree.tree_leaves(result) if outermost else ():
            slot = self.memory.slot(tensor) if isinstance(tensor, torch.Tensor) else None
            new = any(step.op not in self._views for step in self.memory.steps[first:])
            if slot and slot.step >= first and new:
                slot.name = f"{self._scopes[-1][0]}.{op}".removeprefix(".")
        return result

    def _run(self, func: Any, op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        declared = func._schema.arguments
        given = {one.name: one.default_value for one in declared}
        given |= {one.name: value for one, value in zip(declared, args, strict=False)} | kwargs
        arguments = pytree.tree_map_only(torch.Tensor, self.memory.slot, given)
        reads = [one for one in pytree.tree_leaves(arguments) if isinstance(one, Slot)]

        result = func(*args, **kwargs)
        changes = func._schema.is_mutable and any(one.alias_info for one in func._schema.returns)
        if args and result is args[0] and not changes:  # such as contiguous(), or dropout in evaluation
            return result
        tensors = [one for one in pytree.tree_leaves(result) if isinstance(one, torch.Tensor)]
        if not tensors:
            self._refuse_escape(reads, self._source)
        outputs = [fresh_slot(tensor, reads) for tensor in tensors]
        self.memory.record(Step(op, arguments, outputs, self._source, self._scopes[-1][0], reads))
        for tensor, slot in zip(tensors, outputs, strict=True):
            self.memory.bind(tensor, slot, written=changes and torch.Tag.inplace_view not in func.tags)
        return result

    def _escape(self, tensor: torch.Tensor, name: str) -> None:
        if self.memory.knows(tensor):
            with _disable_current_modes():
                self._refuse_escape([self.memory.slot(tensor)], name)

    def _refuse_escape(self, slots: Sequence[Slot], name: str) -> None:
        if any(slot.varies for slot in slots):
            raise ModelError(
                f"{self._scopes[-1][0] or 'forward'} turns an activation into a Python value ({name}), "
                "so one pass does not show what it does for other inputs: use torch.where in place of a "
                "branch, or give the part of the model before that step"
            )
        self.escaped.update(*(slot.weights for slot in slots))

    def _enter(self, path: str, module: torch.nn.Module, inputs: Any) -> None:
        self._scopes.append((path, len(self.memory.steps)))

    def _leave(self, module: torch.nn.Module, inputs: Any, result: Any) -> Any:
        """Name each tensor that a module returns. One that others can see gets a view of its own."""
        (path, first) = self._scopes.pop()
        (leaves, structure) = pytree.tree_flatten(result)
        self._name_computed_weights(path, module, result)
        if isinstance(module, ParametrizationList):
            return None
        places = [
            n for n, one in enumerate(leaves) if isinstance(one, torch.Tensor) and self.memory.knows(one)
        ]
        call = self._unique(path, own=True)
        replaced = False
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for count, place in enumerate(places):
                slot = self.memory.slot(leaves[place])
                if slot.final or slot.read or slot.step < first:
                    leaves[place] = leaves[place].detach()
                    source = slot
                    replaced = True
                    slot = fresh_slot(leaves[place], [source])
                    self.memory.record(Step(ALIAS, {"self": source}, [slot], ALIAS, path, [source]))
                    self.memory.bind(leaves[place], slot)
                slot.name = f"{call}:{count}" if count else call
                slot.final = True
        self._taken.add(call)
        return pytree.tree_unflatten(leaves, structure) if replaced else None

    def _name_computed_weights(self, path: str, module: torch.nn.Module, result: Any) -> None:
        """Pruning and weight norm compute a weight anew in each pass. A device stores the result."""
        if isinstance(module, ParametrizationList):
            found = {"".join(path.rsplit("parametrizations.", 1)): result}
        else:
            own = module._parameters
            found = {
                f"{path}.{name}": one
                for name, one in vars(module).items()
                if f"{name}_orig" in own or f"{name}_g" in own
            }
        for name, tensor in found.items():
            if isinstance(tensor, torch.Tensor) and self.memory.knows(tensor):
                with _disable_current_modes(), torch._C.DisableTorchFunction():
                    slot = self.memory.slot(tensor)
                if not slot.varies and slot.step >= 0:
                    slot.name = name
                    slot.final = True
                    slot.step = -1
                    self._taken.add(name)

    def _name_functions(self) -> None:
        """Number the results of functions, now that it is known which of them became a module's output."""
        for step in self.memory.steps:
            for slot in step.outputs:
                if slot.name is not None and not slot.final:
                    slot.name = self._unique(slot.name)
                    self._taken.add(slot.name)

    def _unique(self, name: str, *, own: bool = False) -> str:
        """The first of name, name_1, name_2 ... that is free. A module's path is kept for its `own` call."""
        for candidate in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))):
            if candidate not in self._taken and (candidate not in self._paths or (own and candidate == name)):
                break
        return candidate


@contextmanager
def _as_for_export() -> Iterator[None]:
    """Libraries skip work that the values at hand do not need, such as a mask of ones, unless so told."""
    with mock.patch.multiple(torch.compiler, _is_compiling_flag=True, _is_exporting_flag=True):
        yield


@contextmanager
def _without_fusing(op: str) -> Iterator[None]:
    """With oneDNN on, an LSTM breaks down into one fused operator, not into its gates."""
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(before and op != "lstm")
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)


class _EscapeWatch(TorchFunctionMode):
    """Sees the ways out of torch that are not operators."""

    def __init__(self, report: Callable[[torch.Tensor, str], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _ESCAPES:
            self._report(args[0], func.__name__)
        return func(*args, **(kwargs or {}))
