"""The PatternSets service of pattern_sets.proto."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from google.protobuf.empty_pb2 import Empty

from atpg.compaction.requirements import GOALS, Requirements
from atpg.patterns.record import refuse_false_fails
from atpg.patterns.wire import decode_checks
from faultsim.base import limits
from faultsim.remote.errors import NotFoundError
from faultsim.remote.recorded import with_zeros
from faultsim.remote.wire import faults as wire
from faultsim.remote.wire.models import request_name
from faultsim.remote.wire.pattern_sets import has_false_fails
from faultsim.remote.wire.tensors import Outgoing
from faultsim_proto.v1 import pattern_sets_pb2 as pb
from faultsim_server.backend import Backend
from faultsim_server.services import requests, set_requests
from faultsim_server.services.candidates import Candidate
from faultsim_server.services.devices import Applied, diagnose
from faultsim_server.services.requests import Request, file_chunks, optional
from faultsim_server.services.set_requests import Choice
from faultsim_server.storage.cache import Cache
from faultsim_server.storage.digests import short_digest
from faultsim_server.storage.pattern_sets import SET_COPIES, grade_of, write_result
from faultsim_server.transport.call import Call

_ANALYSIS_BYTES = 2**26  # for proofs, structural coverage and a report
_TABLE_BYTES_PER_ROW = 500
_TERMS_LISTED = 100


class PatternSets:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sets = backend.pattern_sets
        self._table = backend.store.pattern_sets
        self._choices = Cache("choices", backend.cache_bytes, Choice.size)

    def CreatePatternSet(self, messages: Iterator[pb.CreatePatternSetRequest], call: Call) -> pb.PatternSet:
        request = Request(messages, call, self._backend)
        name = requests.checked_name(request.first.display_name)
        candidate = self._candidate(request)
        known = self._table.sound(id := _id_of(candidate))
        allowed = request.first.allow_false_fails
        if known and not allowed:
            refuse_false_fails(decode_checks(known.verification), "store")
        if known:
            return known
        with self._backend.store.staging() as folder, call.turn():
            write_result(folder, candidate.grade(call.check, to_deliver=True, allow_false_fails=allowed))
            return self._sets.add(id, candidate.simulator.model, name, folder)

    def GradePatternSet(self, messages: Iterator[pb.GradePatternSetRequest], call: Call) -> pb.Grade:
        candidate = self._candidate(Request(messages, call, self._backend))
        with call.turn():
            return grade_of(candidate.grade(call.check, to_deliver=False).summary)

    def GetPatternSet(self, request: pb.GetPatternSetRequest, call: Call) -> pb.PatternSet:
        return self._table.get(request.id)

    def ListPatternSets(self, request: pb.ListPatternSetsRequest, call: Call) -> pb.ListPatternSetsResponse:
        sets, token = requests.page(self._table, request, self._backend)
        return pb.ListPatternSetsResponse(pattern_sets=sets, next_page_token=token)

    def FetchPatternSet(self, request: pb.FetchPatternSetRequest, call: Call) -> Iterator[pb.Delivery]:
        record = self._table.get(request.id)
        call.reserve(self._sets.size(record))
        yield from _delivery(Choice(record, self._sets.patterns(record), record.coverage))

    def FetchPatternSetFile(
        self, request: pb.FetchPatternSetFileRequest, call: Call
    ) -> Iterator[pb.FileChunk]:
        return file_chunks(self._table, self._table.get(request.id), request.name)

    def RequestPatternSet(self, request: pb.RequestPatternSetRequest, call: Call) -> Iterator[pb.Delivery]:
        wanted = Requirements(
            **{name: optional(request, name) for name in ("max_patterns", "max_bytes", *GOALS.values())}
        )
        model = self._backend.models.resolve(request.model)
        if deployment := self._backend.store.deployments.find(request.model):
            request.runtime = request.runtime or deployment.runtime
            request.hardware = request.hardware or deployment.hardware
        every = self._table.where(model=model.id)
        if not (stored := [record for record in every if not has_false_fails(record)]):
            why = "without a known false fail" if every else "yet"
            raise NotFoundError(
                f"the server has no pattern set for the model {model.display_name!r} {why}: "
                "submit a run for it, or store a set"
            )
        call.reserve(SET_COPIES * max(map(self._sets.size, stored)))
        # A whole fleet asks the same thing, and a search can take seconds.
        if (choice := self._choices.get(key := short_digest(request, *stored))) is None:
            with call.turn():
                choice = self._choices.get(key) or set_requests.choose(
                    self._sets, stored, request, wanted, call.check
                )
                self._choices.put(key, choice)
        if choice.positions:
            self._sets.note_delivery(choice.source, choice.positions, choice.coverage)
        delivery = _delivery(choice)
        delivery.first.other_terms.extend(
            islice(set_requests.other_terms(stored, choice.source), _TERMS_LISTED)
        )
        yield from delivery

    def FetchGoodResponses(
        self, request: pb.FetchGoodResponsesRequest, call: Call
    ) -> Iterator[pb.GoodResponses]:
        applied = Applied.of(request, self._backend)
        model = applied.loaded.model
        values = (applied.record.coverage.patterns + 1) * (model.score_count + math.prod(model.output_shape))
        call.reserve(applied.working_bytes + 4 * values)
        inputs = with_zeros(applied.patterns().inputs)
        response = Outgoing(pb.GoodResponses())
        with call.turn():
            response.put(response.first.outputs, applied.loaded.simulator.good_responses(inputs))
            response.put(response.first.scores, applied.loaded.simulator.scores(inputs))
        yield from response

    def Diagnose(self, messages: Iterator[pb.DiagnoseRequest], call: Call) -> pb.Diagnosis:
        return diagnose(Request(messages, call, self._backend), call, self._backend)

    def DeletePatternSet(self, request: pb.DeletePatternSetRequest, call: Call) -> Empty:
        self._table.delete(request.id)
        return Empty()

    def _candidate(self, request: Request[Any]) -> Candidate:
        backend = self._backend
        message = request.first.candidate
        loaded = backend.deployments.load(message.model)
        model = loaded.model
        rows = 2 * sum(site.channels for site in model.sites.values() if site.kind == "activation")
        rows = request.row_count(message.faults) if message.HasField("faults") else rows
        count = max(rows, request.fault_count(message.faults, model))
        cells = request.pattern_count(message.inputs) * count
        limits.check(cells, backend.limits.matrix_cells, "cells in a set's matrix on this server")
        request.reserve(
            loaded.engine_bytes + _ANALYSIS_BYTES + _TABLE_BYTES_PER_ROW * rows + max(cells, count)
        )
        faults = request.faults_of_any_length(message.faults, model) if message.HasField("faults") else None
        if faults is not None and message.sample_of > len(faults):
            faults = replace(faults[:], sample_of=message.sample_of)
        return Candidate(
            loaded.simulator,
            inputs=request.patterns(message.inputs, model),
            expected=request.tensor(message.expected) if message.HasField("expected") else None,
            faults=faults,
            data=request.patterns(message.data, model) if message.HasField("data") else None,
            conditions=message.conditions,
            criteria=list(message.criteria.names) if message.HasField("criteria") else None,
            proof_time=requests.proof_seconds(message, "proof_time", backend)
            if message.HasField("proof_time")
            else None,
            verification=decode_checks(message.verification),
        )


def _id_of(candidate: Candidate) -> str:
    model = candidate.simulator.model
    faults = candidate.faults
    listed = None if faults is None else wire.list_id(wire.to_columns(faults), model)
    options = repr((candidate.criteria, candidate.proof_time))
    if faults is not None and faults.sample_of:
        options += f" of {faults.sample_of}"
    arrays = candidate.inputs, candidate.expected, candidate.data
    checks = map(repr, candidate.verification)
    return short_digest(request_name(model), listed, candidate.conditions, options, *arrays, *checks)


def _delivery(choice: Choice) -> Outgoing[pb.Delivery]:
    delivery = Outgoing(
        pb.Delivery(source=choice.source, coverage=choice.coverage, positions=choice.positions)
    )
    delivery.put(delivery.first.inputs, choice.patterns.inputs)
    delivery.put(delivery.first.expected, choice.patterns.expected)
    return delivery
