"""Gradients of a batch, piece by piece. The pieces depend on the graph alone, so threads change no bit."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from faultsim.base.arrays import Array
from faultsim.engines.tensor.backward import pulled_back
from faultsim.engines.tensor.threads import on_threads
from faultsim.errors import InputError
from faultsim.interface import Pullback

_KEPT_ELEMENTS = 2**27  # of the activations that wait for a backward pass


class Tape(NamedTuple):
    """One forward pass, as torch has recorded it.

    probes: the tensors that were asked for, in the layout that callers know.
    variables: those that gradients are taken by. arranged: joins such gradients as callers take them.
    """

    probes: Mapping[str, Tensor]
    variables: Sequence[Tensor]
    arranged: Callable[[Sequence[Tensor]], Tensor]

    def gradient(self, weights: Mapping[str, Array]) -> Array:
        """Of the sum of some probes, each times its weights."""
        names = [name for name in weights if self.probes[name].requires_grad]
        slopes: Sequence[Tensor]
        if names:
            outputs = [self.probes[name] for name in names]
            seeds = [_laid_out_as(self.probes[name], weights[name]) for name in names]
            slopes = pulled_back(outputs, seeds, self.variables)
        else:
            slopes = [torch.zeros_like(variable) for variable in self.variables]
        return torch.nan_to_num(self.arranged(slopes), 0.0, 0.0, 0.0).cpu().numpy()


def in_pieces(
    record: Callable[[slice], Tape], pieces: Sequence[slice], elements: int, threads: int
) -> tuple[dict[str, Array], Pullback]:
    """The probes' values for a whole batch, and its pullback. elements: the activations of one pattern.

    Only the first pieces keep their tapes. The others run forward again for each gradient.
    """
    at_once = max(_KEPT_ELEMENTS // (elements * max(piece.stop - piece.start for piece in pieces)), 1)
    threads = min(threads, at_once)
    numbers = range(len(pieces))

    def forward(number: int) -> tuple[dict[str, Array], Tape | None]:
        tape = record(pieces[number])
        found = {name: probe.detach().float().cpu().numpy() for name, probe in tape.probes.items()}
        return found, tape if number < at_once else None

    parts, tapes = zip(*on_threads(forward, numbers, threads), strict=True)
    values = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    shapes = {name: one.shape for name, one in values.items()}

    def pullback(weights: Mapping[str, Array]) -> Array:
        shaped = {}
        for name, weight in weights.items():
            if name not in shapes or np.size(weight) != np.prod(shapes[name]):
                raise InputError(f"the weights for {name!r} do not match a tensor that was asked for")
            shaped[name] = np.require(weight, np.float32, ["C", "W"]).reshape(shapes[name])

        def backward(number: int) -> Array:
            piece = pieces[number]
            tape: Tape = tapes[number] or record(piece)
            return tape.gradient({name: weight[piece] for name, weight in shaped.items()})

        return _joined(on_threads(backward, numbers, threads))

    return values, pullback


def _joined(parts: Sequence[Array]) -> Array:
    """A copy, in C order whatever the layout of the parts."""
    return np.concatenate(parts, out=np.empty((sum(map(len, parts)), *parts[0].shape[1:]), np.float32))


def _laid_out_as(probe: Tensor, weights: Array) -> Tensor:
    """A gradient in another layout than its tensor would slow every operator before that."""
    seed = torch.from_numpy(weights).to(probe.device)
    return seed if probe.is_contiguous() else torch.empty_like(probe).copy_(seed)
