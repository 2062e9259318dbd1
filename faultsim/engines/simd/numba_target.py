"""A numba target for kernels: numbers, vectors, records, pointers, tuples and ranges, and nothing else.

It leaves out arrays, reference counts and exceptions, and with them most of what numba loads and emits.
There is no fastmath, which would hide the NaNs and infinities that bit flips make.
"""

import inspect
import itertools
from collections.abc import Callable
from functools import cache, cached_property
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import base, bytecode, callconv, cgutils, compiler, funcdesc, interpreter, lowering, typing
from numba.core.ir_utils import build_definitions
from numba.core.rewrites import rewrite_registry
from numba.core.ssa import reconstruct_ssa
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage
from numba.core.typing import enumdecl, mathdecl, templates
from numba.cpython import enumimpl, iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401
from numba.extending import models, register_model
from numba.np import arrayobj  # noqa: F401 (it has the fields of records)

from faultsim.engines.simd import operators, processor
from faultsim.engines.simd.declaring import Helper, Intrinsic

Emit = Callable[[Any, Any, Any, Any], Any]
"""From (context, builder, signature, values) to the result."""

_NUMBERS = itertools.count()


class Lowered(NamedTuple):
    text: str
    callees: dict["TypedFunction", None]


class TypedFunction:
    """A function for some types of arguments. Inference tries types that it then drops, so lowering waits."""

    def __init__(self, helper: Helper, arguments: tuple[Any, ...], result: Any) -> None:
        identity = bytecode.FunctionIdentity.from_function(helper.function)
        code = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
        state = SimpleNamespace(func_ir=code, typemap=None, calltypes=None)
        rewrite_registry.apply("before-inference", state)
        self._code = reconstruct_ssa(code)
        self._code._definitions = build_definitions(self._code.blocks)
        self.symbol = f"{helper.function.__name__}.{next(_NUMBERS)}"
        with ConfigStack().enter(compiler.Flags()):
            inferred = type_inference_stage(_TYPING, _TARGET, self._code, arguments, result)
        self._description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            self._code,
            inferred.typemap,
            inferred.return_type,
            inferred.calltypes,
            mangler=lambda *names, **tags: self.symbol,
            inline=helper.inlined,
            noalias=False,
            abi_tags=(),
        )
        self.signature = inferred.return_type(*arguments)

    @cached_property
    def lowered(self) -> Lowered:
        code = PreLowerStripPhis()._strip_phi_nodes(self._code)
        code._definitions = build_definitions(code.blocks)
        context = _TARGET.subtarget(callees={})
        library = SimpleNamespace(create_ir_module=context.create_module)
        with ConfigStack().enter(compiler.Flags()):
            lower = lowering.Lower(context, library, self._description, code)
            lower.lower_normal_function(self._description)
        return Lowered(str(lower.module), context.callees)

    def emit_call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.callees[self] = None
        function = context.declare_function(builder.module, self._description)
        result = builder.call(function, context.get_arg_packer(signature.args).as_arguments(builder, values))
        return context.get_returned_value(builder, signature.return_type, result)


@cache
def typed_function(helper: Helper, arguments: tuple[Any, ...], result: Any = None) -> TypedFunction:
    return TypedFunction(helper, arguments, result)


class _Declared(types.Callable, types.Opaque):
    """The type of a helper or of an intrinsic."""

    def __init__(self, declared: Helper | Intrinsic) -> None:
        self._declared = declared
        self._signatures: dict[Any, Any] = {}
        self.emitters: dict[tuple[Any, ...], Emit] = {}
        super().__init__(repr(declared))

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        given = tuple(map(types.unliteral, args))
        named = {name: types.unliteral(kind) for name, kind in kws.items()}
        key = (given, *named.items())
        if key not in self._signatures:
            signature, emit, parameters = self._resolve(given, named)
            self._signatures[key] = signature.replace(pysig=inspect.Signature(parameters))
            self.emitters[signature.args] = emit
        return self._signatures[key]

    def _resolve(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Emit, list[Any]]:
        if isinstance(self._declared, Intrinsic):
            signature, emit = self._declared.define(_TYPING, *given, **named)
            _, *parameters = inspect.signature(self._declared.define).parameters.values()
            return signature, emit, parameters
        bound = inspect.signature(self._declared.function).bind(*given, **named)
        parameters = list(bound.signature.parameters.values())
        defaults = [one for one in parameters if one.name not in bound.arguments]
        bound.arguments |= {one.name: _TYPING.resolve_value_type(one.default) for one in defaults}
        kinds = (bound.arguments[one.name] for one in parameters)
        function = typed_function(self._declared, tuple(kinds))
        return function.signature, function.emit_call, parameters

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return list(self._signatures.values()), True

    def get_impl_key(self, sig: Any) -> Emit:
        return self.emitters[sig.args]


class _Builtin(types.Function):
    """One of numba's own functions or operators. numba would search all of its forms at each use."""

    def __init__(self, forms: Any) -> None:
        super().__init__(forms)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        key = (tuple(args), *kws.items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


register_model(_Declared)(models.OpaqueModel)
register_model(_Builtin)(models.OpaqueModel)


class _Typing(typing.BaseContext):
    def __init__(self) -> None:
        super().__init__()
        self._callables: dict[Any, Any] = {}

    def load_additional_registries(self) -> None:
        self.install_registry(enumdecl.registry)
        self.install_registry(mathdecl.registry)

    def install_registry(self, registry: Any) -> None:
        """Without the methods of arrays, strings and the like, which would load numba's own target."""
        if registry not in self._registries:
            self._registries[registry] = loader = templates.RegistryLoader(registry)
            for template in loader.new_registrations("attributes"):
                if not issubclass(template, templates._OverloadAttributeTemplate):
                    self.insert_attributes(template(self))
        super().install_registry(registry)

    def resolve_value_type(self, value: Any) -> Any:
        if not (callable(value) or isinstance(value, Helper | Intrinsic)):
            return super().resolve_value_type(value)
        if value not in self._callables:
            self._callables[value] = self._callable_type(operators.BUILTINS.get(value, value))
        return self._callables[value]

    def _callable_type(self, value: Any) -> Any:
        if isinstance(value, FunctionType):  # such as those of `fixed_point`, which Python calls too
            return _Declared(Helper(value))
        if isinstance(value, Helper | Intrinsic):
            return _Declared(value)
        kind = super().resolve_value_type(value)
        return _Builtin(kind.templates) if isinstance(kind, types.Function) else kind

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        if isinstance(func, _Declared | _Builtin):
            return func.get_call_type(self, args, kws)
        return super().resolve_function_type(func, args, kws)


class _PlainCalls(callconv.BaseCallConv):
    """As in C: a function returns its result, where numba's returns a status."""

    def get_function_type(self, restype: Any, argtypes: Any) -> ir.FunctionType:
        result = self.context.data_model_manager[restype].get_return_type()
        return ir.FunctionType(result, self.context.get_arg_packer(argtypes).argument_types)

    def decorate_function(self, *arguments: Any, **options: Any) -> None:
        """Arguments need no names and no attributes."""

    def init_call_helper(self, builder: Any) -> None:
        """It would hold the exceptions."""

    def get_arguments(self, function: Any) -> Any:
        return function.args

    def return_value(self, builder: Any, value: Any) -> None:
        builder.ret(value)

    def return_user_exc(self, builder: Any, *exception: Any, **place: Any) -> None:
        """Only a range with a step of 0 raises. Carrying on from such a bug would give wrong verdicts."""
        trap = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.trap")
        builder.call(trap, [])
        builder.unreachable()


class _Target(base.BaseContext):
    """callees: those of the function that is being lowered."""

    def init(self) -> None:
        self._layout = processor.target_machine().target_data
        self.error_model = callconv.create_error_model("numpy", self)
        self.callees: dict[TypedFunction, None] = {}

    def load_additional_registries(self) -> None:
        self.install_registry(mathimpl.registry)

    def add_linking_libs(self, libs: Any) -> None:
        """`callees` says what is to be linked."""

    def codegen(self) -> None:
        """Machine code is made in `translation`."""

    @property
    def target_data(self) -> Any:
        return self._layout

    @property
    def call_conv(self) -> _PlainCalls:
        return _PlainCalls(self)

    def create_module(self, name: str) -> ir.Module:
        module = ir.Module(name)
        module.triple = processor.TRIPLE
        module.data_layout = str(self._layout)
        return module

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        if isinstance(fn, _Declared):
            return lambda builder, values, place: self._emit(fn.get_impl_key(sig), builder, sig, values)
        return super().get_function(fn, sig, _firstcall)

    def _emit(self, emit: Emit, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(self, builder, signature, values)
        return self.get_dummy_value() if result is None else result


_TYPING = _Typing()
_TARGET = _Target(_TYPING, "cpu")
_TARGET.refresh()
