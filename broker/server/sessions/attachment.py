"""The part of a session that lasts only as long as one link: calls, transfers and presence."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.sessions.calls import QUERY, SEND, WAIT, Calls
from broker.server.sessions.transfers import Transfers
from broker.transport.heartbeat import Heartbeat
from broker.transport.link import Link
from station_protocol import frames
from station_protocol.errors import InvalidRequest, TooMany
from station_protocol.frames import CONTROL_STREAM, Frame
from station_protocol.framing import FrameReader, encode, unpack
from station_protocol.limits import MIB
from station_protocol.operations.base import OPERATIONS, Operation

_BUSY_BACKLOG = 24 * MIB
_FATAL_BACKLOG = 32 * MIB


class Attachment:
    def __init__(
        self,
        link: Link,
        backend: Backend,
        caller: Caller,
        control: FrameReader,
        publishes: FrameReader,
        lifetime: ExitStack,
    ) -> None:
        """`lifetime` is the session's, for calls that leave something behind."""
        self.link = link
        self.control, self.publishes = control, publishes
        call = partial(backend.call, replace(caller, session=lifetime))
        self.calls = Calls(call, self.send, backend.limits.calls)
        self.transfers = Transfers(
            link,
            backend.artifacts,
            caller,
            backend.limits.transfers,
            lambda name, arguments: backend.call(caller, _operation(name, arguments)),
        )
        self.heartbeat = Heartbeat(link, backend.limits, self._beat)
        self.closed = False
        self._backend, self._lifetime = backend, lifetime
        self._cleanup = ExitStack()
        # At the end of a rotation's grace only the link goes: the new secret resumes the session.
        self._cleanup.enter_context(
            backend.registry.admitted(caller, lambda why: link.close(why.message))
        )
        stay = backend.dispatcher.online.enter(
            caller, lambda ring: self.send(frames.Ringing(ring)), watched=True
        )
        self._cleanup.callback(stay.close)

    def close(self) -> set[asyncio.Future[Any]]:
        """Returns the work that is still unwinding."""
        self.closed = True
        self.heartbeat.stop()
        self.calls.cancel_all()
        self.transfers.cancel_all()
        self._cleanup.close()
        return set(self.calls.running) | self.transfers.running

    def call(self, frame: frames.Call) -> None:
        op, load = _operation(frame.op, frame.arguments), None
        if op.load != "none":
            waits = op.wait_field and getattr(op, op.wait_field)
            load = WAIT if waits else SEND if op.load == "send" else QUERY
            if self.calls.must_queue(load):
                op.check(self._backend.limits)  # So that nothing oversized is kept meanwhile.
        self.calls.start(frame.id, op, load)

    def send(self, frame: Frame) -> None:
        """On the control stream."""
        if self.closed:
            return
        data = encode(frame, self.control.limit)
        if self.mind_backlog() > _BUSY_BACKLOG and isinstance(frame, frames.Result):
            error = TooMany(f"{_BUSY_BACKLOG // MIB} MiB of answers are unread; read them first")
            data = min(data, encode(frames.Failure.of(frame.id, error)), key=len)
        self.link.send_frame(CONTROL_STREAM, (data,))

    def mind_backlog(self) -> int:
        """A client that asks, or gives credit, and never reads would grow the link's buffer."""
        backlog = self.link.backlog()
        if backlog > _FATAL_BACKLOG + self._backend.limits.event_window + self.control.limit:
            self.link.clock.call_soon(self.link.close)
        return backlog

    def _beat(self) -> None:
        # Silence alone cannot tell a killed worker from a busy one, which must keep its jobs.
        if self._backend.streams.may_hold_jobs(self._lifetime):
            self.link.probe()
        self.send(frames.Ping())


def _operation(name: str, arguments: msgspec.Raw) -> Operation[Any]:
    if name not in OPERATIONS:
        raise InvalidRequest(f"this station has no operation {name!r:.80}; upgrade it")
    op: Operation[Any] = unpack(arguments, OPERATIONS[name])
    return op
