"""Shares the memory and the cores among calls. A call reserves what it needs before it allocates it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import grpc

from faultsim.base import limits
from faultsim_server.transport.access import Role

_CHECK_SECONDS = 0.1


class Cancelled(Exception):
    """Nobody waits for this work any more."""


class Unavailable(Exception):
    """The same call may succeed in a moment."""


class Pool:
    """An amount that is lent out first come, first served, so that small calls cannot starve a large one."""

    def __init__(self, total: int) -> None:
        self.total, self.lent = total, 0
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()

    @contextmanager
    def borrow(self, amount: int, check: Callable[[], None]) -> Iterator[None]:
        """`check` raises to stop waiting."""
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                while self._waiting[0] is not ticket or self.lent + amount > self.total:
                    self._changed.wait(_CHECK_SECONDS)
                    check()
                self.lent += amount
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self.lent -= amount
                self._changed.notify_all()


class Call(ExitStack):
    """What a handler gets in place of gRPC's context. What it reserves is given back when the call ends."""

    def __init__(self, context: grpc.ServicerContext, role: Role, memory: Pool, turns: Pool) -> None:
        super().__init__()
        self.role, self._context, self._memory, self._turns = role, context, memory, turns

    def check(self, *progress: object) -> None:
        """Raise if the caller has cancelled or its deadline has passed: gRPC does not stop a handler."""
        if not self._context.is_active():
            raise Cancelled

    def reserve(self, size: int) -> None:
        """Wait for this many bytes, in place of any that it holds: waiting with those could deadlock."""
        limits.check(size, self._memory.total, "bytes of working memory for one call on this server")
        self.close()
        self.enter_context(self._memory.borrow(size, self.check))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for a turn on the cores. Never hold one while sending, as the caller may be slow to read."""
        with self._turns.borrow(1, self.check):
            self.check()
            yield
