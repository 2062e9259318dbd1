"""Every operator in torch. Tensors have a batch axis before the graph's own."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape
from faultsim.engines import fixed_point, geometry
from faultsim.graph import Graph, Node


class Call(NamedTuple):
    """One node's work. `leak` is None for true results, and a number when gradients are the aim."""

    inputs: Sequence[Tensor]
    params: Mapping[str, Tensor]
    attrs: Mapping[str, Any]
    shape: Shape
    dtype: str
    leak: float | None

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    def aligned(self) -> list[Tensor]:
        """The inputs with the output's rank, so that they broadcast behind the batch axis."""
        rank = len(self.shape) + 1
        return [
            x if x.ndim == rank else x.reshape(len(x), *(1,) * (rank - x.ndim), *x.shape[1:])
            for x in self.inputs
        ]

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        if self.leak:
            return _LeakyClip.apply(x, low, high, self.leak)
        return torch.relu(x) if (low, high) == (0, math.inf) else x.clamp(low, high)

    def saturate(self, x: Tensor) -> Tensor:
        """`clip` to an integer layer's range, for gradients. hardtanh's takes one pass, and clamp's four."""
        low = self.attrs["low"]
        high = self.attrs["high"]
        return self.clip(x, low, high) if self.leak or low >= high else functional.hardtanh(x, low, high)


def param_tensor(graph: Graph, node: Node, role: str, device: torch.device | None = None) -> Tensor:
    """A copy of a node's parameter, in the type that its operator takes."""
    values = graph.param(node, role) if graph.is_integer(node) else graph.float_param(node, role)
    return torch.from_numpy(np.array(values, order="C")).to(device)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """[batch, *shape]. Even a reshape that changes nothing is a step of every backward pass."""
    return x if x.shape[1:] == shape else x.reshape(len(x), *shape)


class _LeakyClip(torch.autograd.Function):
    """Where it clips, a share of the gradient passes if going uphill would lead back into the range.

    A leak in both directions spends the input on driving saturated neurons further out, to no effect.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, low: float, high: float, leak: float) -> Tensor:
        clipped = x.clamp(low, high)
        ctx.inwards = (clipped - x).sign_()
        ctx.leak = leak
        return clipped

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        along = gradient * ctx.inwards
        blocked = along.sub_(along.relu(), alpha=ctx.leak)
        return torch.addcmul(gradient, blocked, ctx.inwards, value=-1), None, None, None


def _gradient_of(x: Tensor) -> Tensor:
    """Zero, with the gradient of `x`."""
    return torch.nan_to_num(x - x.detach(), nan=0.0)


def _round_away(x: Tensor) -> Tensor:
    return torch.trunc(x.double() + 0.5 * torch.sign(x)).to(x.dtype)


def _divided(x: Tensor, divisor: float) -> Tensor:
    """A true division. Given a Python number, CUDA would multiply by its reciprocal."""
    return x / x.new_full((), divisor)


def padded(call: Call, fill: float) -> Tensor:
    """[N, C, H, W], with as much padding as the windows reach into."""
    x = with_shape(call.x, (call.x.shape[1], *geometry.plane(call.x.shape[1:])))
    bottom, right = (int(geometry.taps(call.attrs, call.shape, a).max()) + 1 - x.shape[2 + a] for a in (0, 1))
    top, left = call.attrs["pads"][:2]
    height = top + x.shape[2] + bottom
    width = left + x.shape[3] + right
    pads = left, max(right, 0), top, max(bottom, 0)
    x = functional.pad(x, pads, value=fill) if any(pads) else x
    # The gradient of a slice, even of the whole, is copied into another layout, which slows all before it.
    return x if x.shape[2:] == (height, width) else x[:, :, :height, :width]


def _linear_operands(call: Call) -> tuple[Tensor, Tensor]:
    x = call.x
    weight = call.params["weight"]
    if "int" not in call.dtype:
        return x, weight
    x = x - call.attrs["input_zero"]
    return (x.double(), weight.double()) if call.leak is None else (x, weight.float())


def _conv(call: Call) -> Tensor:
    x, weight = _linear_operands(call)
    attrs = call.attrs
    pads = call.attrs["pads"]
    if pads[:2] != pads[2:] or x.ndim == 3:
        x = padded(call._replace(inputs=[x]), 0.0)
        pads = (0, 0)
    bias = call.params.get("bias")
    return functional.conv2d(x, weight, bias, attrs["strides"], pads[:2], attrs["dilations"], attrs["groups"])


def _dense(call: Call) -> Tensor:
    return functional.linear(*_linear_operands(call), call.params.get("bias"))


def table_rows(indices: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The row of a table that each index names, and whether it names one. If not, the row is 0."""
    whole = indices.detach().trunc()
    inside = (whole >= -count) & (whole < count)
    return torch.where(inside, whole, 0).long() % count, inside


def _embed(call: Call) -> Tensor:
    table = call.params["weight"]
    rows, inside = table_rows(call.x, len(table))
    return torch.where(inside[..., None], table[rows], math.nan)


def batchnorm_terms(params: Mapping[str, Tensor], eps: float, rank: int) -> list[Tensor]:
    """The mean, the factor and the bias, shaped for the first axis of a tensor of this rank."""
    terms = (params["mean"], params["scale"] / torch.sqrt(params["var"] + eps), params["bias"])
    return [term.reshape(-1, *(1,) * (rank - 1)) for term in terms]


def _batchnorm(call: Call) -> Tensor:
    mean, factor, bias = batchnorm_terms(call.params, call.attrs["eps"], len(call.shape))
    return torch.addcmul(bias, call.x - mean, factor)


def _pool(call: Call) -> Tensor:
    kernel, strides, dilations = (call.attrs[key] for key in ("kernel", "strides", "dilations"))
    if call.attrs["fn"] == "max":
        return functional.max_pool2d(padded(call, -math.inf), kernel, strides, 0, dilations)
    x = padded(call, 0.0)
    if dilations == (1, 1):
        sums = functional.avg_pool2d(x, kernel, strides, divisor_override=1)
    else:
        sums = functional.conv2d(
            x, x.new_ones(x.shape[1], 1, *kernel), None, strides, 0, dilations, x.shape[1]
        )
    return _mean(call, sums / x.new_tensor(geometry.divisors(call.attrs, call.x.shape[1:], call.shape)))


def _mean(call: Call, mean: Tensor) -> Tensor:
    return _round_away(mean) if "int" in call.dtype and call.leak is None else mean


def _gelu(x: Tensor) -> Tensor:
    """torch's own turns infinity into NaN."""
    if x.requires_grad:
        return x * (0.5 + 0.5 * torch.erf(x * math.sqrt(0.5)))
    return (x * math.sqrt(0.5)).erf_().mul_(0.5).add_(0.5).mul_(x)


def _unary(call: Call) -> Tensor:
    x = call.x
    fn = call.attrs["fn"]
    a = call.attrs["a"]
    b = call.attrs["b"]
    special: dict[str, Callable[[], Tensor]] = {
        "clip": lambda: call.clip(x, a, b),
        "leaky_relu": lambda: functional.leaky_relu(x, a),
        "elu": lambda: b * functional.elu(x, a),
        "hard_sigmoid": lambda: call.clip(a * x + b, 0.0, 1.0),
        "hard_swish": lambda: x * call.clip(_divided(x, 6) + 0.5, 0.0, 1.0),
        "gelu": lambda: _gelu(x),
        "gelu_tanh": lambda: functional.gelu(x, approximate="tanh"),
        "silu": lambda: functional.silu(x),
        "softplus": lambda: functional.softplus(x),
        "sign": lambda: torch.where(x.isnan(), x, torch.sign(x)),
        "round": lambda: torch.round(x).detach() + _gradient_of(x),
        "floor": lambda: torch.floor(x).detach() + _gradient_of(x),
    }
    return special[fn]() if fn in special else getattr(torch, fn)(x)


def _binary(call: Call) -> Tensor:
    x, y = call.aligned()
    fn = call.attrs["fn"]
    if fn == "mask":
        return torch.where(y != 0, x, 0.0)
    return getattr(torch, {"max": "maximum", "min": "minimum"}.get(fn, fn))(x, y).to(x.dtype)


def _softmax(call: Call) -> Tensor:
    return (torch.log_softmax if call.attrs["log"] else torch.softmax)(call.x, call.attrs["axis"] + 1)


def _normalize(call: Call) -> Tensor:
    return functional.layer_norm(call.x, call.shape[call.attrs["axis"] :], eps=call.attrs["eps"])


def _reduce(call: Call) -> Tensor:
    axes = [axis + 1 for axis in call.attrs["axes"]]
    fn = call.attrs["fn"]
    if fn == "max":
        return call.x.amax(axes)
    sums = call.x.sum(axes)
    return sums if fn == "sum" else _mean(call, _divided(sums, call.x.numel() // sums.numel()))


def is_range(indices: Array) -> bool:
    """Whether a `take` of them is a slice."""
    return bool(indices[0] >= 0 and (np.diff(indices) == 1).all())


def _take(call: Call) -> Tensor:
    axis = call.attrs["axis"] + 1
    indices = call.attrs["indices"]
    if call.leak is None and is_range(indices):
        return call.x.narrow(axis, int(indices[0]), len(indices))
    picks = torch.tensor(indices, device=call.x.device)
    taken = call.x.index_select(axis, picks.clamp(min=0))
    return taken.masked_fill((picks < 0).reshape(-1, *(1,) * (taken.ndim - axis - 1)), call.attrs["fill"])


def _concat(call: Call) -> Tensor:
    batch = max(len(x) for x in call.inputs)
    return torch.cat([x.expand(batch, *x.shape[1:]) for x in call.inputs], call.attrs["axis"] + 1)


def _quantize(call: Call) -> Tensor:
    steps = torch.nan_to_num(_divided(call.x, call.attrs["scale"]), nan=-math.inf)
    if call.leak is None:
        steps = torch.round(steps) if call.attrs["half_even"] else _round_away(steps)
    return call.clip(steps + call.attrs["zero"], *dtypes.integer_range(call.dtype))


def _requantize(call: Call) -> Tensor:
    attrs = call.attrs
    x = call.x
    rounding = call.attrs["rounding"]
    along = (-1, *(1,) * (len(call.shape) - attrs["axis"] - 1))
    multiplier = torch.tensor(attrs["multiplier"], device=x.device).reshape(along)
    bias = call.params["bias"].reshape(along) if "bias" in call.params else x.new_zeros(())
    wide = len(call.inputs) > 1
    if call.leak is not None:
        offset = (bias * multiplier + attrs["zero"]).float()
        total = x + 256 * call.inputs[1] if wide else x
        return call.saturate(torch.addcmul(offset, total.float(), multiplier.float()))
    total = x.long() + bias.long()
    if wide:
        total = total + 256 * call.inputs[1].long()
    if not (wide and rounding in ("short", "float64")):
        total = fixed_point.wrap(total)
    if rounding == "float32":
        scaled = torch.round(total.float() * multiplier.float())
    elif rounding == "float64":
        scaled = _round_away(total * multiplier)
        scaled = scaled.masked_fill(scaled.abs() >= 2**31, -math.inf) if wide else scaled
    else:
        parts = (
            total.new_tensor(p).reshape(along) for p in fixed_point.split_multiplier(attrs["multiplier"])
        )
        scaled = _FIXED_SCALINGS[rounding](total, *parts)
    return call.clip(scaled.float() + attrs["zero"], attrs["low"], attrs["high"])


_FIXED_SCALINGS = {
    "double": fixed_point.scale_twice_rounded,
    "single": fixed_point.scale_once_rounded,
    "short": fixed_point.scale_short,
}


def _qadd(call: Call) -> Tensor:
    scales = call.attrs["scales"]
    zeros = call.attrs["zeros"]
    if call.leak is not None:
        (x, y) = call.aligned()
        a = float(scales[0] / scales[2])
        b = float(scales[1] / scales[2])
        offset = x.new_full((), zeros[2] - a * zeros[0] - b * zeros[1])
        return call.saturate(offset.add(x, alpha=a).add(y, alpha=b))
    x, y = (part - zero for part, zero in zip(call.aligned(), zeros, strict=False))
    *constants, headroom = fixed_point.add_constants(scales, call.dtype, call.attrs["rounding"]).tolist()
    x = fixed_point.scale_twice_rounded(x.long() << headroom, *constants[0::3])
    y = fixed_point.scale_twice_rounded(y.long() << headroom, *constants[1::3])
    total = fixed_point.scale_twice_rounded(x + y, *constants[2::3]).float()
    return call.clip(total + zeros[2], call.attrs["low"], call.attrs["high"])


def _qmul(call: Call) -> Tensor:
    x, y = (part - zero for part, zero in zip(call.aligned(), call.attrs["zeros"], strict=True))
    return x.double() * y.double() if call.leak is None else x * y


def _qsoftmax(call: Call) -> Tensor:
    x = call.x
    (low, high) = dtypes.integer_range(call.dtype)
    method = call.attrs["method"]
    zero = 0 if method == "table" else low
    bits = dtypes.bit_width(call.dtype)
    if call.leak is not None:
        return torch.softmax(x * call.attrs["scale"], -1) * (high + 1 - zero) + zero
    entries = fixed_point.softmax_table(call.attrs["scale"], method, call.attrs["precision"])
    table = torch.tensor(entries, device=x.device)
    exps = table[(x.amax(-1, keepdim=True) - x).long().clamp(0, len(table) - 1)]
    if method == "float":
        total = functools.reduce(torch.add, exps.split(1, -1))  # in the kernel's order
        steps = _round_away(exps * (2**bits * total.reciprocal()))
    elif method == "table":
        total = exps.long().sum(-1, keepdim=True)
        shift = 31 - fixed_point.leading_zeros(total)
        inverse = table[(((total << 30 - shift) + 2**13) >> 14).clamp(max=len(table) - 1)]
        steps = fixed_point.rounded_shift(inverse.long() * exps, shift)
    else:
        total = fixed_point.rounded_shift(exps.long(), 12).sum(-1, keepdim=True)
        mantissa, shift = fixed_point.softmax_reciprocal(total)
        steps = fixed_point.rounded_shift(fixed_point.high_product(mantissa, exps), shift + 8 - bits)
    return (steps + zero).clamp(low, high).float()


def _lookup(call: Call) -> Tensor:
    """For gradients the table is a smooth curve, whose slope is taken over a few steps on each side."""
    table = torch.from_numpy(call.attrs["table"]).to(call.x.device)
    places = call.x - call.attrs["first"]
    nearest = places.detach().nan_to_num().round().long().clamp(0, len(table) - 1)
    if call.leak is None:
        return table[nearest]
    reach = 2 if len(table) == 256 else 32
    before = (nearest - reach).clamp(min=0)
    after = (nearest + reach).clamp(max=len(table) - 1)
    slope = (table[after] - table[before]) / (after - before)
    return table[nearest] + slope * (places - nearest)


OPERATORS: dict[str, Callable[[Call], Tensor]] = {
    "constant": lambda call: call.params["value"].float()[None],
    "conv": _conv,
    "dense": _dense,
    "embed": _embed,
    "batchnorm": _batchnorm,
    "pool": _pool,
    "unary": _unary,
    "binary": _binary,
    "matmul": lambda call: torch.matmul(*call.aligned()),
    "softmax": _softmax,
    "normalize": _normalize,
    "reduce": _reduce,
    "reshape": lambda call: call.x,
    "transpose": lambda call: call.x.permute(0, *(axis + 1 for axis in call.attrs["axes"])),
    "take": _take,
    "concat": _concat,
    "quantize": _quantize,
    "dequantize": lambda call: (call.x.float() - call.attrs["zero"]) * call.attrs["scale"],
    "requantize": _requantize,
    "requantize_wide": _requantize,
    "qadd": _qadd,
    "qmul": _qmul,
    "lookup": _lookup,
    "qsoftmax": _qsoftmax,
}
