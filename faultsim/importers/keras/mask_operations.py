"""The operations with which masks are made. Keras 3 writes some into a file by itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from faultsim.importers.keras.call import Call
from faultsim.importers.keras.masks import as_mask
from faultsim.importers.keras.movement import decoded
from faultsim.importers.lowering import movement
from faultsim.importers.lowering.arithmetic import combine, compare, invert, reduce
from faultsim.importers.lowering.values import Value


def _option(call: Call, name: str) -> Any:
    return decoded(call.options.get(name, call.config.get(name)))


def _axes(call: Call) -> list[int]:
    axis = _option(call, "axis")
    if axis is None and len(call.inputs) > 1:
        return call.inputs[1].integers()
    return [] if axis is None else np.ravel(axis).tolist()


def _comparison(relation: str, call: Call) -> Value:
    left, right = call.inputs
    return compare(left, right, relation)


def _logical(fn: str, call: Call) -> Value:
    return combine(map(as_mask, call.inputs), fn)


def _reduction(fn: str, call: Call) -> Value:
    x = as_mask(call.inputs[0])
    axes = _axes(call) or range(x.rank)
    call.require_no_batch_axis(axes, x.rank)
    return reduce(x, fn, axes, keepdims=bool(_option(call, "keepdims")))


def _expand_dims(call: Call) -> Value:
    x = call.inputs[0]
    axes = _axes(call)
    call.require_no_batch_axis(axes, x.rank + len(axes))
    return movement.unsqueeze(x, axes)


def _squeeze(call: Call) -> Value:
    x = call.inputs[0]
    axes = _axes(call) or [axis for axis in range(1, x.rank) if x.shape[axis] == 1]
    call.require_no_batch_axis(axes, x.rank)
    return movement.squeeze(x, axes) if axes else x


def _broadcast(call: Call) -> Value:
    return movement.expand(call.x, [size or 1 for size in _option(call, "shape")])


def _filled(value: bool, call: Call) -> Value:
    call.net.spend(call.shape)
    return call.net.plain(np.full(call.shape, value, _option(call, "dtype") or call.x.dtype))


# By their names in Keras 3 and in Keras 2.
OPERATIONS: dict[str, Callable[[Call], Value]] = {
    **dict.fromkeys(("Equal", "math.equal", "__operators__.eq"), partial(_comparison, "eq")),
    **dict.fromkeys(("NotEqual", "math.not_equal", "__operators__.ne"), partial(_comparison, "ne")),
    **dict.fromkeys(("Greater", "math.greater"), partial(_comparison, "gt")),
    **dict.fromkeys(("Less", "math.less"), partial(_comparison, "lt")),
    **dict.fromkeys(("LogicalAnd", "math.logical_and"), partial(_logical, "min")),
    **dict.fromkeys(("LogicalOr", "math.logical_or"), partial(_logical, "max")),
    **dict.fromkeys(("LogicalNot", "math.logical_not"), lambda call: invert(as_mask(call.x))),
    **dict.fromkeys(("All", "math.reduce_all"), partial(_reduction, "min")),
    **dict.fromkeys(("Any", "math.reduce_any"), partial(_reduction, "max")),
    **dict.fromkeys(("ExpandDims", "expand_dims"), _expand_dims),
    "BroadcastTo": _broadcast,
    "ConvertToTensor": lambda call: call.x,
    "OnesLike": partial(_filled, True),
    "Squeeze": _squeeze,
    "ZerosLike": partial(_filled, False),
}
