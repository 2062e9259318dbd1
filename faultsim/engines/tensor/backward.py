"""Gradients from given ones, as `torch.autograd.grad` has them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward


def pulled_back(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor], variables: Sequence[Tensor]
) -> list[Tensor]:
    """By each variable, the gradient of the sum of the outputs times their seeds. The graph is kept.

    torch's own function imports sympy to compare the seeds' shapes, which its engine then compares again.
    """
    slopes = _engine_run_backward(
        tuple(outputs),
        tuple(seeds),
        keep_graph=True,
        create_graph=False,
        inputs=tuple(variables),
        allow_unreachable=True,
        accumulate_grad=False,
    )
    pairs = zip(slopes, variables, strict=True)
    return [torch.zeros_like(variable) if slope is None else slope for slope, variable in pairs]
