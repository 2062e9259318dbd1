"""Python's operators on vectors, and the builtins that kernels use."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from faultsim.engines.simd.declaring import intrinsic
from faultsim.engines.simd.lanes import operands, vector, vector_among
from faultsim.engines.simd.vector_type import Vector


def _register(function: Any, on_floats: str, on_integers: str) -> None:
    comparison = not on_floats.isalpha()

    @type_callable(function)
    def typing(context: Any) -> Callable[[Any, Any], Any]:
        def result_type(left: Any, right: Any) -> Any:
            kind = vector_among([left, right])
            if not kind:
                return None
            return vector(types.boolean) if comparison else kind

        return result_type

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element, vectors = operands(context, builder, signature.args, values)
        floats = isinstance(element, types.Float)
        if not comparison:
            return getattr(builder, on_floats if floats else on_integers)(*vectors)
        compare = builder.fcmp_unordered if on_floats == "!=" else builder.fcmp_ordered
        return (compare if floats else builder.icmp_signed)(on_floats, *vectors)


for _name, _on_floats, _on_integers in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", "sdiv"),
    ("and", "none", "and_"),
    ("or", "none", "or_"),
    ("xor", "none", "xor"),
    ("lshift", "none", "shl"),
    ("rshift", "none", "ashr"),
]:
    _register(getattr(operator, f"__{_name}__"), _on_floats, _on_integers)
    _register(getattr(operator, f"__i{_name}__"), _on_floats, _on_integers)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _register(getattr(operator, _name), _symbol, _symbol)


def _extreme(beats: Callable[[Any, Any], Any]) -> Any:
    """As in Python, a later number wins only if it beats the earlier ones, which a NaN never does."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.return_type
        compare = context.get_function(beats, types.boolean(kind, kind))
        best, *others = cgutils.unpack_tuple(builder, values[0])
        for other in others:
            best = builder.select(compare(builder, (other, best)), other, best)
        return best

    def define(typer: Any, *numbers: Any) -> Any:
        kind = typer.unify_types(*numbers)
        return kind(types.StarArgTuple.from_types([kind] * len(numbers))), emit

    return intrinsic(define)


@intrinsic
def _whole(typer: Any, number: Any) -> Any:
    kind = number if isinstance(number, types.Integer) else types.int64
    return kind(kind), lambda context, builder, signature, values: values[0]


BUILTINS = {min: _extreme(operator.lt), max: _extreme(operator.gt), int: _whole}
"""In place of numba's, which are Python functions that only its own pipeline compiles."""
