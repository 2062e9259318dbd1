"""What every call passes through: credentials, admission, errors as statuses, the log and the metrics."""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from faultsim.errors import InputError, LimitError
from faultsim.remote.wire.reasons import REASON_KEY, reason_for
from faultsim_proto.v1.common_pb2 import SERVER_FAILED, Reason
from faultsim_server.transport import logs, metrics
from faultsim_server.transport.access import Access, Role
from faultsim_server.transport.capacity import Call, Cancelled, Pool, Unavailable

# A method that is not listed here needs full access.
READ_ONLY = frozenset(
    {
        "GetServerInfo",
        "GetModel",
        "DescribeModel",
        "ListModels",
        "GetPatternSet",
        "ListPatternSets",
        "FetchPatternSet",
        "FetchPatternSetFile",
        "RequestPatternSet",
        "Diagnose",
        "ServerReflectionInfo",
    }
)
_HEALTH = "/grpc.health.v1.Health/"
_SPARE_THREADS = 16
_MESSAGE_BYTES = 2000  # a status travels in a header, percent-encoded, and headers stop at 8 KiB


class _Refused(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Gate(grpc.ServerInterceptor):
    """Calls go in lanes that together are narrower than the thread pool, and a full lane refuses at once.

    So health checks, look-ups and cancels find a thread however many simulations there are.
    """

    def __init__(self, access: Access, memory: Pool, turns: Pool, max_calls: int) -> None:
        self._access, self._memory, self._turns = access, memory, turns
        self._widths = {"work": max_calls, "watch": 256, "look-up": 128}
        self._occupied: Counter[str] = Counter()
        self._lock = threading.Lock()

    @property
    def threads(self) -> int:
        return sum(self._widths.values()) + _SPARE_THREADS

    @property
    def calls_in_progress(self) -> int:
        return self._occupied.total()

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        handler = continuation(details)
        if handler is None or details.method.startswith(_HEALTH):
            return handler
        name = details.method.rpartition("/")[2]
        behaviour = (
            handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        )
        lane = "watch" if name in ("WatchJob", "ServerReflectionInfo") else "work"
        lane = "look-up" if handler.unary_unary else lane

        # Every method takes a stream here, so that no message is read before the caller is known.
        def request(messages: Iterator[bytes]) -> Any:
            parsed = map(handler.request_deserializer, messages)
            if handler.request_streaming:
                return parsed
            if (only := next(parsed, None)) is None:
                raise InputError("the call has no request message")
            return only

        def respond(messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            with self._serving(name, lane, context) as call:
                return behaviour(request(messages), call)

        def stream(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            with self._serving(name, lane, context) as call:
                yield from behaviour(request(messages), call)

        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, None, handler.response_serializer)
        return grpc.stream_unary_rpc_method_handler(respond, None, handler.response_serializer)

    @contextmanager
    def _serving(self, name: str, lane: str, context: grpc.ServicerContext) -> Iterator[Call]:
        started, peer, role = time.monotonic(), context.peer(), self._access.role(context)
        code, fields = StatusCode.CANCELLED, {}
        try:
            if role == Role.NOBODY:
                raise _Refused(StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong")
            if role == Role.READER and name not in READ_ONLY:
                raise _Refused(StatusCode.PERMISSION_DENIED, f"read-only credentials may not call {name}")
            with self._in_lane(lane), Call(context, role, self._memory, self._turns) as call:
                yield call
            code = StatusCode.OK
        except Exception as error:
            code, reason, message = _status(error)
            fields = {"message": message}
            if reason is not None:
                context.set_trailing_metadata([(REASON_KEY, Reason.Name(reason))])
            context.abort(code, message)
        finally:
            seconds = time.monotonic() - started
            metrics.CALLS.labels(name, code.name).inc()
            metrics.CALL_SECONDS.labels(name).observe(seconds)
            who = {"peer": peer, "role": role.name.lower()}
            logs.event(
                "call", {"method": name, "code": code.name, "seconds": round(seconds, 4), **who, **fields}
            )

    @contextmanager
    def _in_lane(self, lane: str) -> Iterator[None]:
        with self._lock:
            if self._occupied[lane] >= self._widths[lane]:
                raise Unavailable("the server is busy: try again")
            self._occupied[lane] += 1
        try:
            with metrics.CALLS_IN_PROGRESS.labels(lane).track_inprogress():
                yield
        finally:
            with self._lock:
                self._occupied[lane] -= 1


def explain(error: Exception) -> tuple[StatusCode, Reason, str]:
    """A failure as the caller may see it. The text of an unexpected one goes to the log alone."""
    if isinstance(error, MemoryError):
        error = LimitError("the server is out of memory: use fewer patterns or faults")
    if isinstance(error, DecodeError):
        error = InputError("the request is not a message of the type that this method takes")
    if isinstance(error, InputError):
        reason, code = reason_for(error)
        return code, reason, str(error).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    incident = uuid.uuid4().hex[:12]
    logs.event("failure", {"incident": incident}, level=logging.ERROR, error=error)
    return (
        StatusCode.INTERNAL,
        SERVER_FAILED,
        f"internal error: the server's log has it as incident {incident}",
    )


def _status(error: Exception) -> tuple[StatusCode, Reason | None, str]:
    if isinstance(error, _Refused):
        return error.code, None, str(error)
    if isinstance(error, Unavailable):
        return StatusCode.UNAVAILABLE, None, str(error)
    if isinstance(error, Cancelled | grpc.RpcError):
        return StatusCode.CANCELLED, None, "the call was cancelled"
    return explain(error)
