"""The simulator interface, on a server."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, Progress
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.detection.proofs import Proofs
from faultsim.faults.fault_list import FaultList
from faultsim.faults.product_list import ProductList
from faultsim.graph.clipping import Ranges
from faultsim.interface import BaseSimulator, Pullback, check_pairs
from faultsim.model import Model, ModelInfo, Patterns
from faultsim.remote import overlap
from faultsim.remote.connection import Connection
from faultsim.remote.errors import NotFoundError
from faultsim.remote.faults import FaultLists, Faults, check_faults, put_faults
from faultsim.remote.models import Models
from faultsim.remote.wire.detection import MatrixReader, encode_observation
from faultsim.remote.wire.models import request_name
from faultsim.remote.wire.proofs import decode_proofs
from faultsim.remote.wire.tensors import Incoming, Outgoing
from faultsim_proto.v1 import simulation_pb2 as pb
from faultsim_proto.v1.server_pb2 import Limits
from faultsim_proto.v1.simulation_pb2_grpc import SimulationStub

T = TypeVar("T")

_INLINE_ROWS = 4096  # a shorter list costs less to send than to ask about


class RemoteSimulator(BaseSimulator):
    """Gives the local simulator's results, bit for bit. Calls from several threads at once are safe."""

    def __init__(
        self,
        model: ModelInfo,
        connection: Connection,
        models: Models,
        lists: FaultLists,
        server_limits: Limits,
        clips: Sequence[pb.Clip] = (),
    ) -> None:
        self.model = model
        self._connection = connection
        self._limits = server_limits
        self._models = models
        self._lists = lists
        self._network: dict[str, Any] = {"model": request_name(model), "clips": list(clips)}
        self._stub = SimulationStub(connection.channel)
        self._spent_tapes: deque[str] = deque(maxlen=256)

    def with_model(self, model: ModelInfo) -> "RemoteSimulator":
        opened = self._models.open(model)
        info = opened if isinstance(opened, Model) else self._models.describe(opened)
        return RemoteSimulator(info, self._connection, self._models, self._lists, self._limits)

    def clipped(self, ranges: Ranges) -> "RemoteSimulator":
        """Each request carries the ranges, so the server stores nothing."""
        clips = [pb.Clip(tensor=name, low=low, high=high) for name, (low, high) in ranges.items()]
        clips = [*self._network["clips"], *clips]
        return RemoteSimulator(self.model, self._connection, self._models, self._lists, self._limits, clips)

    def detect(
        self,
        patterns: Patterns,
        faults: FaultList,
        *,
        observe: Observation | None = None,
        drop: int | None = None,
        progress: Progress | None = None,
    ) -> DetectionMatrix:
        check_faults(faults, self.model)
        checked = self.model.check_patterns(patterns)
        if isinstance(faults, ProductList):
            return self._detect_long(checked, faults, observe, drop, progress)
        total = len(checked) * len(faults)
        report = progress or (lambda done, total: None)
        limits.check(total, limits.MATRIX_CELLS, "cells in the detection matrix")
        rule = encode_observation(observation.resolve(observe, self.model))
        matrix = DetectionMatrix.empty(len(checked), len(faults))

        def send(span: slice, on_progress: Callable[[int], None]) -> None:
            def read(responses: Iterator[pb.DetectResponse]) -> None:
                reader = MatrixReader(matrix, span.start)
                for response in responses:
                    if response.HasField("shard"):
                        reader.add(response.shard)
                    else:
                        on_progress(response.progress.done)
                reader.check_whole()

            def call(which: Faults) -> None:
                request = Outgoing(pb.DetectRequest(**self._network, observation=rule, drop=drop))
                request.put(request.first.patterns, checked[span])
                put_faults(request, request.first.faults, which, self.model)
                self._connection.stream(self._stub.Detect, request, read)

            self._with_faults(faults, call)

        # Each part would begin with the faults that the others have dropped.
        spans = (
            self._spans(checked) if drop else overlap.parts(checked, len(faults.rows), self._most(checked))
        )
        overlap.send_overlapped(spans, send, len(faults), lambda done: report(done, total))
        report(total, total)
        return matrix.keep_first(drop) if drop and len(spans) > 1 else matrix

    def responses(
        self, patterns: Patterns, faults: FaultList, *, scores: bool = False, paired: bool = False
    ) -> Array:
        check_faults(faults, self.model)
        checked = self.model.check_patterns(patterns)
        width = self.model.score_count if scores else math.prod(self.model.output_shape)
        if paired:
            check_pairs(len(checked), len(faults))
        pairs = len(faults) if paired else len(faults) * len(checked)
        limits.check(4 * pairs * width, limits.ARRAY_BYTES, "bytes of responses")

        def send(span: slice, which: Faults) -> Array:
            request = Outgoing(pb.RunFaultsRequest(**self._network, scores=scores, paired=paired))
            request.put(request.first.patterns, checked[span])
            put_faults(request, request.first.faults, which, self.model)
            return self._connection.stream(self._stub.RunFaults, request, _read_blocks)[0]

        spans = self._spans(checked, 4 * width)
        if paired:
            return _joined([send(span, faults[span]) for span in spans])
        return _joined([self._with_faults(faults, partial(send, span)) for span in spans], axis=1)

    def good_responses(self, patterns: Patterns) -> Array:
        return self._run(self._stub.Run, lambda: pb.RunRequest(**self._network), patterns)[0]

    def rounded_responses(self, patterns: Patterns, arithmetic: str, *, scores: bool = False) -> Array:
        header = partial(pb.RunRequest, **self._network, scores=scores, arithmetic=arithmetic)
        return self._run(self._stub.Run, header, patterns)[0]

    def activations(self, patterns: Patterns, tensors: Sequence[str]) -> dict[str, Array]:
        names = list(dict.fromkeys(tensors))
        header = partial(pb.ReadActivationsRequest, **self._network, tensors=names)
        return dict(zip(names, self._run(self._stub.ReadActivations, header, patterns), strict=True))

    def linearize(
        self,
        patterns: Array,
        tensors: Sequence[str],
        *,
        faults: FaultList | None = None,
        leak: float = 0.0,
        by: Sequence[str] = (),
    ) -> tuple[dict[str, Array], Pullback]:
        inputs = np.array(patterns, np.float32)
        names = list(dict.fromkeys(tensors))

        def put_forward(request: Outgoing[Any], forward: pb.LinearizeRequest) -> None:
            forward.MergeFrom(pb.LinearizeRequest(**self._network, tensors=names, leak=leak, by=by))
            request.put(forward.patterns, inputs)
            if faults is not None:
                put_faults(request, forward.faults, faults, self.model)

        def read(responses: Iterator[pb.LinearizeResponse]) -> tuple[str, dict[str, Array]]:
            stream = Incoming(responses)
            return stream.first.tape, {tensor.name: stream.read(tensor) for tensor in stream.first.tensors}

        request = Outgoing(pb.LinearizeRequest(release=_drained(self._spent_tapes)))
        put_forward(request, request.first)
        tape, values = self._connection.stream(self._stub.Linearize, request, read)

        def pullback(weights: Mapping[str, Array]) -> Array:
            def send(request: Outgoing[pb.PullbackRequest]) -> Array:
                for name, weight in weights.items():
                    request.put(request.first.weights.add(name=name), np.asarray(weight, np.float32))
                return self._connection.stream(self._stub.Pullback, request, _read_blocks)[0]

            try:
                return send(Outgoing(pb.PullbackRequest(tape=tape)))
            except NotFoundError:
                again = Outgoing(pb.PullbackRequest())
                put_forward(again, again.first.forward)
                return send(again)

        weakref.finalize(pullback, self._spent_tapes.append, tape)
        return values, pullback

    def prove(
        self,
        faults: FaultList,
        low: Array,
        high: Array,
        *,
        observe: Observation | None = None,
        time_limit: float = 10.0,
        stop_after: float | None = None,
        progress: Progress | None = None,
    ) -> Proofs:
        check_faults(faults, self.model)
        if isinstance(faults, ProductList):
            return self._prove_long(faults, (low, high), observe, time_limit, stop_after, progress)
        rule = encode_observation(observation.resolve(observe, self.model))
        seconds = min(time_limit, self._limits.proof_seconds)

        def read(responses: Iterator[pb.ProveResponse]) -> Proofs:
            return decode_proofs(len(faults), responses, progress)

        def send(which: Faults) -> Proofs:
            request = Outgoing(
                pb.ProveRequest(**self._network, observation=rule, time_limit=seconds, stop_after=stop_after)
            )
            request.put(request.first.low, np.asarray(low, np.float64))
            request.put(request.first.high, np.asarray(high, np.float64))
            put_faults(request, request.first.faults, which, self.model)
            return self._connection.stream(self._stub.Prove, request, read)

        return self._with_faults(faults, send)

    def _run(self, method: Any, header: Callable[[], Any], patterns: Patterns) -> list[Array]:
        checked = self.model.check_patterns(patterns)
        parts = []
        for span in self._spans(checked):
            request = Outgoing(header())
            request.put(request.first.patterns, checked[span])
            parts.append(self._connection.stream(method, request, _read_blocks))
        return [_joined(blocks) for blocks in zip(*parts, strict=True)]

    def _spans(self, patterns: Array, response_bytes: int = 0) -> list[slice]:
        """Runs of patterns that each fit one request, and start on a byte of the matrix."""
        step = self._most(patterns, response_bytes)
        return [
            slice(start, min(start + step, len(patterns))) for start in range(0, len(patterns) or 1, step)
        ]

    def _most(self, patterns: Array, response_bytes: int = 0) -> int:
        each = max(patterns[:1].nbytes, response_bytes, 1)
        return max(min(self._limits.tensor_bytes // each, self._limits.patterns) // 8 * 8, 8)

    def _with_faults(self, faults: FaultList, send: Callable[[Faults], T]) -> T:
        """A long list is sent once, and named for as long as the server keeps it."""
        if isinstance(faults, ProductList) or faults.scan:  # a simulation needs no scan tool's file
            faults = faults[:]
        if len(faults.rows) > _INLINE_ROWS:
            try:
                return send(self._lists.register(self.model, faults, temporary=True))
            except NotFoundError:
                pass  # other clients' lists have pushed ours out of the cache already
        return send(faults)


def _read_blocks(responses: Iterator[pb.TensorBlock]) -> list[Array]:
    blocks = [[block.read(tensor) for tensor in block.first.tensors] for block in Incoming.each(responses)]
    return [_joined(parts) for parts in zip(*blocks, strict=True)]


def _joined(parts: Sequence[Array], axis: int = 0) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _drained(queue: deque[str]) -> Iterator[str]:
    try:
        while True:
            yield queue.popleft()
    except IndexError:
        return
