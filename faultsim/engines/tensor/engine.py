"""Runs a graph in torch, good or faulty."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.engines.interface import Dropping, NetworkEngine
from faultsim.engines.tensor.folding import FoldedLayer, folded_layers
from faultsim.engines.tensor.injection import Injection
from faultsim.engines.tensor.linearizing import Tape, in_pieces
from faultsim.engines.tensor.operators import OPERATORS, Call, param_tensor, with_shape
from faultsim.engines.tensor.precision import TRUE_FLOAT32
from faultsim.engines.tensor.threads import even_pieces, on_threads, torch_threads
from faultsim.engines.verdicts import judge
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.graph import Graph, Node
from faultsim.interface import Pullback

ARITHMETICS = ("float16", "bfloat16", "tf32")
_BATCH_ELEMENTS = {"cpu": 2**24, "cuda": 2**29}  # over all the tensors of one batch
_PIECE_ELEMENTS = 2**22  # the same for the piece of a batch that one thread takes, on a CPU
_FIRST_ROUND = 16  # patterns before faults are first dropped; each later round is as long as all before it


class TensorEngine(NetworkEngine):
    """Results may differ in their last bits with the batch, as torch's libraries choose their kernels."""

    def __init__(self, graph: Graph, device: str, threads: int) -> None:
        try:
            self._device = torch.device(device)
            torch.zeros(1, device=self._device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(
                f"torch cannot use the device {device!r}: {str(error).splitlines()[0]}"
            ) from None
        self._graph = graph
        self._threads = threads
        self._params = {
            node.output: {role: param_tensor(graph, node, role, self._device) for role in node.params}
            for node in graph.nodes
        }
        for node in graph.nodes:
            if node.op == "conv" and self._device.type == "cpu":
                # Results take the weight's layout, in which convolutions and pools are faster.
                params = self._params[node.output]
                params["weight"] = params["weight"].to(memory_format=torch.channels_last)
        # Tokens, and all that they are taken from, are never rounded: 16 bits would make them other tokens.
        looked_up = [node.inputs[0] for node in graph.nodes if node.op == "embed"]
        self._indices = {node.output for node in graph.needed(*looked_up)}
        if looked_up:
            self._indices.add(graph.input)
        self._elements = graph.activation_elements
        self._batch = max(_BATCH_ELEMENTS.get(self._device.type, 2**24) // self._elements, 1)
        on_cpu = self._device.type == "cpu"
        self._piece = max(_PIECE_ELEMENTS // self._elements, 1) if on_cpu else self._batch
        self._piece_threads = threads if on_cpu else 1

    def activations(
        self, patterns: Array, names: Sequence[str], arithmetic: str | None = None
    ) -> list[Array]:
        """Good tensors [pattern, element], in the graph's layout."""
        results = [np.empty((len(patterns), self._graph.tensors[name].size), np.float32) for name in names]

        def fill(piece: slice) -> None:
            x = self._tensor(patterns[piece])
            with self._precision(), torch.no_grad():
                values = self._forward(x, names, arithmetic=arithmetic)
            for result, name in zip(results, names, strict=True):
                result[piece] = _flat(values[name], len(x))

        on_threads(fill, even_pieces(len(patterns), self._piece), self._piece_threads)
        return results

    def responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), len(patterns), self._graph.tensors[name].size), np.float32)
        with self._settings(), torch.no_grad():
            for place, _, (faulty,) in self._campaign(patterns, faults, [name]):
                result[place] = faulty
        return result

    def paired_responses(self, patterns: Array, pattern_of: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), self._graph.tensors[name].size), np.float32)
        with self._settings(), torch.no_grad():
            for start in range(0, len(faults), self._batch):
                part = slice(start, start + self._batch)
                x = self._tensor(patterns[pattern_of[part]])
                values = self._forward(x, [name], injection=Injection(self._graph, faults[part]))
                result[part] = _flat(values[name], len(x))
        return result

    def _detect(
        self,
        patterns: Array,
        faults: FaultList,
        label: bool,
        threshold: float,
        progress: Progress,
        drop: int | None,
    ) -> DetectionMatrix:
        bits = np.zeros((2, len(faults), -(-len(patterns) // 8)), np.uint8)
        dropping = Dropping(len(faults), drop)
        total = len(patterns) * len(faults)
        rounds = dropping.rounds(
            np.arange(len(faults)), len(patterns), lambda start, *_: max(2 * start, _FIRST_ROUND)
        )
        for left, start, stop in rounds:
            before = total - len(left) * (len(patterns) - start)

            def report(done: int, _: int, before: int = before) -> None:
                progress(before + done, total)

            part = self._detect_all(patterns[start:stop], faults[left], label, threshold, report)
            bits[:, left, start // 8 : -(-stop // 8)] = part.bits, part.nonfinite
            dropping.counts[left] += part.counts()
        progress(total, total)
        return DetectionMatrix(len(patterns), bits[0], bits[1])

    def _detect_all(
        self, patterns: Array, faults: FaultList, label: bool, threshold: float, progress: Progress
    ) -> DetectionMatrix:
        bits = np.zeros((2, len(faults), -(-len(patterns) // 8)), np.uint8)
        names = [self._graph.scores, self._graph.output]
        done = 0
        with self._settings(), torch.no_grad():
            for (which, span), good, faulty in self._campaign(patterns, faults, names):
                cells = judge((good[0], good[1]), (faulty[0], faulty[1]), label=label, threshold=threshold)
                bits[:, which, span.start // 8 : span.stop // 8] = np.packbits(cells, -1, bitorder="little")
                done += cells[0].size
                progress(done, len(faults) * len(patterns))
        return DetectionMatrix(len(patterns), bits[0], bits[1])

    def linearize(
        self,
        patterns: Array,
        names: Sequence[str],
        faults: FaultList | None,
        leak: float,
        by: Sequence[str] = (),
    ) -> tuple[dict[str, Array], Pullback]:
        graph = self._graph
        inputs = np.array(patterns, np.float32)
        pieces = even_pieces(len(inputs), self._piece)

        def record(piece: slice) -> Tape:
            x = torch.from_numpy(inputs[piece]).to(self._device)
            x.requires_grad_(not by or graph.input in by)
            injection = Injection(graph, faults[piece]) if faults else None
            with self._precision(), torch.enable_grad():
                values = self._forward(x, [*names, *by], injection=injection, leak=leak, by=by)
                probes = {name: self._shown(name, _batched(values[name], len(x))) for name in names}
            return Tape(probes, [values[name] for name in by] or [x], arranged)

        def arranged(slopes: Sequence[Tensor]) -> Tensor:
            if not by:
                return slopes[0]
            return torch.cat([part.reshape(len(part), -1) for part in map(self._shown, by, slopes)], dim=1)

        values, pullback = in_pieces(record, pieces, self._elements, self._piece_threads)
        return values, self._precision()(pullback)

    def _shown(self, name: str, values: Tensor) -> Tensor:
        """In the layout that callers know."""
        return values.permute(0, *(axis + 1 for axis in self._graph.shown_axes(name)))

    def _campaign(
        self, patterns: Array, faults: FaultList, names: Sequence[str]
    ) -> Iterator[tuple[tuple[Array, slice], list[Array], list[Array]]]:
        """Batches of faults on batches of patterns: their place, the good tensors and the faulty ones."""
        width = -(-min(self._batch, max(len(patterns), 1)) // 8) * 8
        # Faults that start at the same site share the good tensors before it.
        order = np.argsort(np.minimum.reduceat(faults.rows["site"], faults.starts[:-1]), kind="stable")
        for start in range(0, len(patterns), width):
            x = self._tensor(patterns[start : start + width])
            good = self._forward(x, names)
            step = max(self._batch // len(x), 1)
            flat = [_flat(good[name], len(x)) for name in names]
            for first in range(0, len(faults), step):
                which = order[first : first + step]
                values = self._forward(x, names, injection=Injection(self._graph, faults[which]), good=good)
                faulty = [
                    _flat(values[name], len(which) * len(x)).reshape(len(which), len(x), -1) for name in names
                ]
                yield (which, slice(start, start + width)), flat, faulty

    def _forward(
        self,
        x: Tensor,
        names: Sequence[str],
        *,
        injection: Injection | None = None,
        good: Mapping[str, Tensor] | None = None,
        leak: float | None = None,
        arithmetic: str | None = None,
        by: Sequence[str] = (),
    ) -> dict[str, Tensor]:
        """All that `names` need. With `good`, each fault gets every pattern, and only its cone is run.

        by: the tensors that gradients will be taken by.
        """
        graph = self._graph
        batch = len(x) * injection.faults if injection and good else len(x)
        of_input = None if graph.input in self._indices else arithmetic
        values = dict(good) if good else {graph.input: _rounded(x, of_input, product=False)}
        changed = set()
        if injection and injection.touches(graph.input):
            values[graph.input] = injection.apply(graph.input, _batched(x, batch))
            changed.add(graph.input)
        folded = {} if leak is None else self._foldable(names, injection)
        skipped = {layer.product.output for layer in folded.values()}
        for node in graph.needed(*names):
            if node.output in skipped:
                continue
            faulty = injection is not None and injection.touches(node.output, node)
            if good and not faulty and changed.isdisjoint(node.inputs):
                continue
            changed.add(node.output)
            layer = folded.get(node.output)
            inputs = [values[name] for name in (layer.product if layer else node).inputs]
            inputs = [_batched(part, batch) if good or faulty else part for part in inputs]
            params = self._params[node.output]
            if layer:
                out = layer.run(inputs[0], graph.tensors[node.output].shape, leak or 0.0)
            else:
                out = self._run(node, inputs, params, leak, arithmetic)
            if injection and faulty:
                out = _batched(out, batch)
                share = batch // injection.faults
                for number, (fault, edited) in enumerate(injection.faulty_params(node, params)):
                    if not number:
                        out = out.clone()
                    rows = slice(fault * share, (fault + 1) * share)
                    out[rows] = self._run(node, [part[rows] for part in inputs], edited, leak, arithmetic)
                out = injection.apply(node.output, out)
            if node.output in by and not out.requires_grad:
                out = _batched(out, batch).float().clone().requires_grad_()
            values[node.output] = out
        return values

    def _run(
        self,
        node: Node,
        inputs: Sequence[Tensor],
        params: Mapping[str, Tensor],
        leak: float | None,
        arithmetic: str | None,
    ) -> Tensor:
        tensor = self._graph.tensors[node.output]
        arithmetic = None if tensor.integer or node.output in self._indices else arithmetic
        if arithmetic:
            product = node.op in ("conv", "dense", "matmul")
            if node.op != "embed":
                inputs = [_rounded(x, arithmetic, product=product) for x in inputs]
            params = {role: _rounded(p, arithmetic, product=role == "weight") for role, p in params.items()}
        out = OPERATORS[node.op](Call(inputs, params, node.attrs, tensor.shape, tensor.dtype, leak))
        return _rounded(with_shape(out, tensor.shape), arithmetic, product=False)

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self._device)

    @cached_property
    def _folded(self) -> dict[str, FoldedLayer]:
        return folded_layers(self._graph, self._params)

    def _foldable(self, wanted: Sequence[str], injection: Injection | None) -> dict[str, FoldedLayer]:
        """The folded layers whose sums are neither wanted nor faulty, and whose parameters are good."""
        return {
            name: layer
            for name, layer in self._folded.items()
            if (sums := layer.product.output) not in wanted
            and not (injection and injection.touches(sums, layer.product))
            and not (injection and injection.touches(sums, layer.scaling))
        }

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """True float32: by default a GPU multiplies in TF32."""
        with TRUE_FLOAT32 if self._device.type == "cuda" else nullcontext():
            yield

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """For fault simulation, which runs here only if the user has named a device."""
        with torch_threads(self._threads), self._precision():
            yield


def _batched(x: Tensor, batch: int) -> Tensor:
    """Constants and good tensors, repeated to fill the batch."""
    return x if len(x) == batch else x.repeat(batch // len(x), *(1,) * (x.ndim - 1))


def _flat(x: Tensor, batch: int) -> Array:
    return _batched(x, batch).reshape(batch, -1).float().cpu().numpy()


def _rounded(x: Tensor, arithmetic: str | None, *, product: bool) -> Tensor:
    """16-bit arithmetic rounds every tensor. TF32 rounds only the factors of products, to 10 bits."""
    if arithmetic == "tf32":
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) if product else x
    return x.to(getattr(torch, arithmetic)).float() if arithmetic else x
