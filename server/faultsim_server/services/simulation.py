"""The Simulation service of simulation.proto. Results are found and sent in blocks of bounded size."""

import math
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.interface import Pullback, check_pairs
from faultsim.remote.errors import NotFoundError
from faultsim.remote.wire.detection import SparseMatrix, encode_matrix
from faultsim.remote.wire.faults import decode_faults
from faultsim.remote.wire.proofs import encode_proofs
from faultsim.remote.wire.tensors import Outgoing
from faultsim_proto.v1 import simulation_pb2 as pb
from faultsim_proto.v1.common_pb2 import Progress
from faultsim_server.backend import Backend
from faultsim_server.base import metrics
from faultsim_server.base.errors import Cancelled
from faultsim_server.services import requests
from faultsim_server.services.requests import BYTES_PER_ROW, Request
from faultsim_server.storage.cache import Cache
from faultsim_server.storage.deployments import Loaded
from faultsim_server.transport.call import Call

T = TypeVar("T")
M = TypeVar("M")

_BLOCK_CELLS = 2**28
_BLOCK_BYTES = 2**24
_BLOCK_ACTIVATIONS = 2**28  # a cancel is noticed between blocks
_BLOCK_COPIES = 4
_LANES = 16  # the engine's patterns at once
_TAPE_BYTES = 16  # for each activation: its value, its gradient, and what the operators keep
_PROOF_BYTES = 2**26

_PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class _Tape:
    pullback: Pullback
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)


class Simulation:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._models = backend.deployments
        self._tapes: Cache[_Tape] = Cache("tapes", backend.cache_bytes, lambda tape: tape.size)

    def Detect(self, messages: Iterator[pb.DetectRequest], call: Call) -> Iterator[pb.DetectResponse]:
        request = Request(messages, call, self._backend)
        first = request.first
        loaded = self._models.load(request.first.model, request.first.clips)
        count = request.pattern_count(first.patterns)
        rows = request.row_count(first.faults)
        observe = requests.observation_of(first.observation, loaded.model)
        drop = requests.drop_of(first)
        step = max(_BLOCK_CELLS // max(count, 8), 1)
        request.reserve(loaded.engine_bytes + BYTES_PER_ROW * rows + max(count, 8) * min(rows, step))
        patterns = request.patterns(first.patterns, loaded.model)
        faults = request.faults(first.faults, loaded.model)
        for start in range(0, len(faults), step):
            part = faults if step >= len(faults) else faults[start : start + step]
            detect = partial(loaded.simulator.detect, patterns, part, observe=observe, drop=drop)
            matrix = yield from _with_progress(
                detect, call, pb.DetectResponse, start * count, len(faults) * count
            )
            metrics.PAIRS.inc(len(part) * count)
            shards = encode_matrix(SparseMatrix.of(matrix), start)
            yield from (pb.DetectResponse(shard=shard) for shard in shards)

    def Run(self, messages: Iterator[pb.RunRequest], call: Call) -> Iterator[pb.TensorBlock]:
        request = Request(messages, call, self._backend)
        first = request.first
        arithmetic = requests.optional(request.first, "arithmetic")
        variant = self._backend.store.variants.get(first.variant) if first.HasField("variant") else None
        if variant and arithmetic is not None:
            raise InputError("only the good model runs in another arithmetic")
        name = (variant.deployment or variant.model) if variant else first.model
        loaded = self._models.load(name, first.clips)
        simulator = loaded.simulator
        width = _width(loaded, first.scores)
        fault = decode_faults([variant.fault], loaded.model) if variant else None

        def run(patterns: Array) -> dict[str, Array]:
            if fault is not None:
                return {"": simulator.responses(patterns, fault, scores=first.scores)[0]}
            if arithmetic is not None:
                return {"": simulator.rounded_responses(patterns, arithmetic, scores=first.scores)}
            return {"": simulator.scores(patterns) if first.scores else simulator.good_responses(patterns)}

        # torch's rounding depends on its batches, so they must be those that a local call would make.
        return _by_patterns(request, loaded, width, run, call, whole=arithmetic is not None)

    def ReadActivations(
        self, messages: Iterator[pb.ReadActivationsRequest], call: Call
    ) -> Iterator[pb.TensorBlock]:
        request = Request(messages, call, self._backend)
        loaded = self._models.load(request.first.model, request.first.clips)
        names = list(dict.fromkeys(request.first.tensors))
        known = loaded.model.graph.tensors
        width = sum(known[name].size for name in names if name in known)
        return _by_patterns(
            request, loaded, width, lambda block: loaded.simulator.activations(block, names), call
        )

    def RunFaults(self, messages: Iterator[pb.RunFaultsRequest], call: Call) -> Iterator[pb.TensorBlock]:
        request = Request(messages, call, self._backend)
        first = request.first
        loaded = self._models.load(request.first.model, request.first.clips)
        if first.paired:
            yield from _run_pairs(request, loaded, call)
            return
        count = max(request.pattern_count(first.patterns), 1)
        rows = request.row_count(first.faults)
        each = 4 * count * _width(loaded, first.scores)
        limits.check(
            each, self._backend.limits.tensor_bytes, "bytes in one fault's responses for this server"
        )
        # Any pair of a pattern and a fault may cost a whole forward pass.
        pairs = _BLOCK_ACTIVATIONS * loaded.threads // loaded.activations
        step = max(min(_BLOCK_BYTES // each, pairs // min(count, _LANES), rows), 1)
        span = max(pairs // step // _LANES, 1) * _LANES
        request.reserve(loaded.engine_bytes + BYTES_PER_ROW * rows + _BLOCK_COPIES * each * min(step, rows))
        patterns = request.patterns(first.patterns, loaded.model)
        faults = request.faults(first.faults, loaded.model)
        for start in range(0, max(len(faults), 1), step):
            some = faults[start : start + step]
            pieces = []
            for at in range(0, count, span):
                with call.turn():
                    pieces.append(
                        loaded.simulator.responses(patterns[at : at + span], some, scores=first.scores)
                    )
            yield from _block({"": np.concatenate(pieces, axis=1)})

    def Linearize(
        self, messages: Iterator[pb.LinearizeRequest], call: Call
    ) -> Iterator[pb.LinearizeResponse]:
        request = Request(messages, call, self._backend)
        for spent in request.first.release:
            self._tapes.drop(spent)
        values, tape = self._forward(request, request.first, call)
        response = Outgoing(pb.LinearizeResponse(tape=uuid.uuid4().hex))
        self._tapes.put(response.first.tape, tape)
        for name, value in values.items():
            response.put(response.first.tensors.add(name=name), value)
        yield from response

    def Pullback(self, messages: Iterator[pb.PullbackRequest], call: Call) -> Iterator[pb.TensorBlock]:
        request = Request(messages, call, self._backend)
        if request.first.HasField("forward"):
            tape = self._forward(request, request.first.forward, call)[1]
        elif kept := self._tapes.get(request.first.tape):
            request.reserve((tape := kept).size)
        else:
            raise NotFoundError("the server has no such tape: send the forward pass again")
        weights = {weight.name: request.tensor(weight).astype("float32") for weight in request.first.weights}
        with call.turn(), tape.lock:
            gradient = tape.pullback(weights)
        yield from _block({"": gradient})

    def Prove(self, messages: Iterator[pb.ProveRequest], call: Call) -> Iterator[pb.ProveResponse]:
        request = Request(messages, call, self._backend)
        first = request.first
        loaded = self._models.load(request.first.model, request.first.clips)
        observe = requests.observation_of(first.observation, loaded.model)
        seconds = requests.proof_seconds(first, "time_limit", self._backend)
        request.reserve(_PROOF_BYTES + BYTES_PER_ROW * request.row_count(first.faults))
        low = request.tensor(first.low)
        high = request.tensor(first.high)
        faults = request.faults(first.faults, loaded.model)
        limits_on_work = {"time_limit": seconds, "stop_after": requests.optional(first, "stop_after")}
        prove = partial(loaded.simulator.prove, faults, low, high, observe=observe, **limits_on_work)
        proofs = yield from _with_progress(prove, call, pb.ProveResponse, 0, math.ceil(seconds))
        yield from encode_proofs(proofs)

    def _forward(
        self, request: Request[Any], forward: pb.LinearizeRequest, call: Call
    ) -> tuple[dict[str, Array], _Tape]:
        if not 0 <= forward.leak <= 1:
            raise InputError(f"the leak is a share from 0 to 1, not {forward.leak:g}")
        loaded = self._models.load(forward.model, forward.clips)
        size = _TAPE_BYTES * loaded.activations * request.pattern_count(forward.patterns)
        request.reserve(size + BYTES_PER_ROW * request.row_count(forward.faults))
        patterns = request.tensor(forward.patterns).astype("float32")
        faults = request.faults(forward.faults, loaded.model) if forward.HasField("faults") else None
        with call.turn():
            values, pullback = loaded.simulator.linearize(
                patterns, list(forward.tensors), faults=faults, leak=forward.leak, by=list(forward.by)
            )
        return values, _Tape(pullback, size + 2**16)


def _width(loaded: Loaded, scores: bool) -> int:
    return loaded.model.score_count if scores else math.prod(loaded.model.output_shape)


def _block(tensors: Mapping[str, Array]) -> Outgoing[pb.TensorBlock]:
    block = Outgoing(pb.TensorBlock())
    for name, values in tensors.items():
        block.put(block.first.tensors.add(name=name), values)
    return block


def _run_pairs(request: Request[pb.RunFaultsRequest], loaded: Loaded, call: Call) -> Iterator[pb.TensorBlock]:
    first = request.first
    each = 4 * _width(loaded, first.scores)
    rows = request.row_count(first.faults)
    step = max(min(_BLOCK_BYTES // each, _BLOCK_ACTIVATIONS * loaded.threads // loaded.activations), 1)
    request.reserve(loaded.engine_bytes + BYTES_PER_ROW * rows + _BLOCK_COPIES * each * min(step, rows))
    patterns = request.patterns(first.patterns, loaded.model)
    faults = request.faults(first.faults, loaded.model)
    check_pairs(len(patterns), len(faults))
    for start in range(0, max(len(faults), 1), step):
        part = slice(start, start + step)
        with call.turn():
            found = loaded.simulator.responses(patterns[part], faults[part], scores=first.scores, paired=True)
        yield from _block({"": found})


def _by_patterns(
    request: Request[Any],
    loaded: Loaded,
    width: int,
    run: Callable[[Array], Mapping[str, Array]],
    call: Call,
    *,
    whole: bool = False,
) -> Iterator[pb.TensorBlock]:
    """`run` gives `width` values for each pattern."""
    count = max(request.pattern_count(request.first.patterns), 1)
    step = (
        count
        if whole
        else max(min(_BLOCK_BYTES // (4 * width or 1), _BLOCK_ACTIVATIONS // loaded.activations), 1)
    )
    request.reserve(loaded.engine_bytes + _BLOCK_COPIES * 4 * width * min(step, count))
    patterns = request.patterns(request.first.patterns, loaded.model)
    for start in range(0, count, step):
        with call.turn():
            tensors = run(patterns[start : start + step])
        yield from _block(tensors)


def _with_progress(
    work: Callable[..., T], call: Call, response: Callable[..., M], before: int, total: int
) -> Generator[M, None, T]:
    """The work has a thread of its own, so that this one can send its progress."""
    done = 0
    abandoned = False

    def hear(count: int, _: int) -> None:
        nonlocal done
        done = int(count)
        call.check()
        if abandoned:
            raise Cancelled

    def run() -> T:
        with call.turn():
            return work(progress=hear)

    with ThreadPoolExecutor(1, "work") as pool:
        try:
            running = pool.submit(run)
            while wait([running], _PROGRESS_SECONDS).not_done:
                yield response(progress=Progress(done=before + done, total=total))
            return running.result()
        finally:
            abandoned = True
