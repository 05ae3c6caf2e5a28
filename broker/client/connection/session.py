"""A client's session, across its links: its state, its answers in flight, and what arrives."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from itertools import count
from math import inf
from typing import Any, Protocol

import msgspec

from broker.client.connection.login import Login, error_of
from broker.transport import shared
from broker.transport.clock import Alarm
from broker.transport.heartbeat import Heartbeat
from broker.transport.link import Link, LinkLost
from broker.transport.replay import Replay
from broker.transport.transfer import Transfer
from station_protocol import frames
from station_protocol.errors import Closed, ProtocolError, StationError
from station_protocol.frames import (
    CONTROL_STREAM,
    EVENT_STREAM,
    PUBLISH_STREAM,
    Buffer,
    Frame,
)
from station_protocol.framing import FrameReader, decode, encode, pack
from station_protocol.limits import LARGEST_FRAME
from station_protocol.operations.presence import HearRing
from station_protocol.participants import Origin
from station_protocol.runs import unpack_payloads
from station_protocol.session import TRANSITIONS, Change, State

log = logging.getLogger(__name__)

_CREDIT_DELAY = 0.25

Unpack = Callable[[Buffer], list[Any]]
Notice = frames.Dropped | frames.Interrupted | frames.Stalled


class Answer(msgspec.Struct, gc=False):
    """A reply to a request."""

    payload: Any
    sender: str
    headers: dict[str, str] | None = None
    error: tuple[str, str] | None = None
    source: Origin | None = None


class Listener(Protocol):
    """Takes the frames that concern the node's subscriptions, which outlive a session."""

    def on_events(self, frame: frames.Events, unpack: Unpack, size: int) -> None: ...

    def on_notice(self, frame: Notice) -> None: ...


class Session:
    link: Link
    """The present one, or the last."""

    def __init__(self, login: Login) -> None:
        self.state = State.NEW
        self.welcome = login.welcome
        self.frame_bytes = self.welcome.limits.frame_bytes
        self.replay = Replay(PUBLISH_STREAM, LARGEST_FRAME)
        self.error: StationError | None = None
        """Why it has no link, or why it ended."""
        self.listener: Listener | None = None
        self.on_change: Callable[[], None] = lambda: None
        self.on_credit: Callable[[], None] = lambda: None
        self.on_refused: Callable[[frames.Failure], None] = lambda _: None
        self.on_crossing: Callable[[Buffer], None] = lambda _: None
        self.call_ids = count(1)
        self.gathering: dict[int, Callable[[Answer], None]] = {}
        """For each request to many: what takes its replies."""
        self._clock = clock = login.link.clock
        self._reader = shared.Reader(clock, login.neighbour) if login.neighbour else None
        self._pool = shared.Pool(clock, self.welcome.limits) if self.welcome.shares else None
        self.replay.share = self._pool.share if self._pool else None
        self._new_future = asyncio.get_running_loop().create_future
        self._events = FrameReader()
        self._granted = self._credit_due_at = 0
        self._calls: dict[int, asyncio.Future[Any]] = {}
        """Lost with the link, because they went on the control stream."""
        self._answers: dict[int, tuple[asyncio.Future[Any], float]] = {}
        """Kept across links, because they went on the publish stream. Each has its deadline."""
        self._first_deadline = inf
        self._transfers: dict[int, Transfer] = {}
        self._crediting, self._expiry, self._timing = Alarm(clock), Alarm(clock), Alarm(clock)

    def attach(self, login: Login) -> None:
        """Go on over the link of this login: a new session's first, or one that resumed it."""
        self.link, self._control, resumed = login.link, login.control, self.state is State.HELD
        link, limits = self.link, self.welcome.limits
        self.error = None
        self._expiry.cancel()
        self._control.limit = link.largest_frame = self.frame_bytes
        self._events = FrameReader(self.frame_bytes, self._events.offset)
        self._transfer_streams = count(CONTROL_STREAM + 4, 4)
        self._heartbeat = Heartbeat(link, limits, lambda: self.send(frames.Ping()))
        self.state = TRANSITIONS[self.state, Change.LINK_UP]
        try:
            if resumed:
                self._give_credit()
                self.replay.resume(link, login.welcome.offset or 0)
            else:
                self.replay.link = link
            for frame in login.frames:
                self._handle(frame)
        except StationError as error:
            self.end(error)
        for early in login.early:
            self.on_data(*early)
        if login.lost is not None:
            self.on_lost(login.lost)
        elif self.state is State.LINKED:
            link.receiver = self
            link.watch(login.welcome.reset_tokens, limits.silence_seconds)
            self.on_change()

    def end(self, error: StationError) -> None:
        if self.state is not State.ENDED:
            self._expiry.cancel()
            self._timing.cancel()
            for segments in filter(None, (self._pool, self._reader)):
                segments.close()
            self.replay.share = None
            self._change(Change.END, error)
            answers, self._answers = self._answers, {}
            _fail((answer for answer, _ in answers.values()), error)

    def leave(self) -> None:
        """End at once. If the goodbye gets through, the station holds nothing for it."""
        if self.state is State.LINKED:
            self.send(frames.Goodbye())
        self.end(Closed("the node is closed"))

    # The way out

    def send(self, frame: Frame) -> None:
        """At once, on the control stream. Without a link, it is not sent."""
        self.link.send_now(CONTROL_STREAM, (encode(frame, self.frame_bytes),))

    def write(self, frame: Frame) -> None:
        """On the publish stream. It is sent again on the next link, until it is credited."""
        self.replay.write(frame)

    def credit(self, offset: int) -> None:
        """The station has taken in the publish stream up to there."""
        self.replay.credit(offset)
        self.on_credit()

    def call(self, op: str, arguments: Any) -> tuple[int, asyncio.Future[Any]]:
        """The call's id, and the future of its result or of `LinkLost`."""
        if self.error is not None:
            raise LinkLost(self.error.message)
        call = next(self.call_ids)
        data = encode(frames.Call(call, op, arguments), self.frame_bytes)
        self.link.send_frame(CONTROL_STREAM, (data,))
        answer = self._calls[call] = self._new_future()
        return call, answer

    def start(self, kind: Callable[..., Frame], *fields: Any) -> tuple[int, asyncio.Future[Any]]:
        """Like `call`, for the frame `kind(id, *fields)` on the publish stream."""
        answer = self.expect(call := next(self.call_ids))
        self.write(kind(call, *fields))
        return call, answer

    def expect(self, call: int, deadline: float = inf) -> asyncio.Future[Any]:
        """The answer to a frame that the caller writes. After a `TimeoutError`, cancel the call."""
        if self.error is not None and self.state is not State.HELD:
            raise LinkLost(self.error.message)
        answer = self._new_future()
        self._answers[call] = (answer, deadline)
        if deadline < self._first_deadline:
            self._wake_at(deadline)
        return answer

    def cancel(self, call: int) -> None:
        # On the stream of the call itself, or it could overtake that.
        if self._answers.pop(call, None) is not None:
            self.write(frames.Cancel(call))
        elif self._calls.pop(call, None) is not None:
            self.send(frames.Cancel(call))

    def open_transfer(self) -> Transfer:
        if self.error is not None:
            raise LinkLost(self.error.message)
        stream = next(self._transfer_streams)
        transfer = self._transfers[stream] = Transfer(self.link, stream)
        return transfer

    def _wake_at(self, deadline: float) -> None:
        """One timer serves all requests. It is left to ring in vain, which is cheaper."""
        self._first_deadline = deadline
        self._timing.cancel()
        if deadline < inf:
            self._timing.set(max(deadline - self._clock.now(), 0.001), self._time_out)

    def _time_out(self) -> None:
        now, first = self._clock.now(), inf
        for answer, deadline in self._answers.values():
            if deadline > now:
                first = min(first, deadline)
            elif not answer.done():
                answer.set_exception(TimeoutError())
        self._wake_at(first)

    # The link's receiver

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        """A frame that could not be handled must end the session, or its loss would not show."""
        if self.state is not State.LINKED:
            return
        try:
            if stream == EVENT_STREAM:
                for frame in self._events.feed(data):
                    if type(frame) is frames.Events and self.listener is not None:
                        self.listener.on_events(frame, unpack_payloads, len(frame.payloads))
                    elif type(frame) is frames.Shared:
                        self._handle_shared(frame)
                    elif type(frame) is frames.Ping:
                        self._give_credit()
                    else:
                        self._handle(frame)
                if self._events.offset >= self._credit_due_at:
                    self._plan_credit()
            elif stream == CONTROL_STREAM:
                for frame in self._control.feed(data):
                    self._handle(frame)
            elif transfer := (self._transfers.pop if end else self._transfers.get)(stream, None):
                transfer.feed(data, end)
        except StationError as error:
            self.end(error)
        except Exception as error:
            log.exception("a frame from the station could not be handled")
            self.end(LinkLost(f"the session failed: {type(error).__name__}"))

    def on_lost(self, reason: str) -> None:
        if self.state is State.LINKED:
            error = LinkLost(f"the link was lost: {reason}")
            if self.welcome.session is None:
                self.end(error)
            else:
                self._expiry.set(self.welcome.limits.resume_seconds, lambda: self.end(error))
                self._change(Change.LINK_LOST, error)

    def _change(self, change: Change, error: StationError) -> None:
        self.state, self.error = TRANSITIONS[self.state, change], error
        self._heartbeat.stop()
        self._crediting.cancel()
        self.link.close()
        self.on_change()
        calls, self._calls = self._calls, {}
        _fail(calls.values(), error)
        while self._transfers:
            self._transfers.popitem()[1].abort(LinkLost(error.message))

    def _handle(self, frame: Frame, unpack: Unpack = unpack_payloads, size: int = 0) -> None:
        match frame:
            case frames.Result():
                if answer := self._awaited(frame.id):
                    answer.set_result(frame.value)
            case frames.Answer():
                (payload,) = unpack(frame.payloads)
                reply = Answer(payload, frame.sender, frame.headers, frame.error, frame.source)
                if self.gathering and frame.id in self.gathering:
                    self.gathering[frame.id](reply)
                elif answer := self._awaited(frame.id):
                    answer.set_result(reply)
            case frames.Answers(calls, sender, payloads):
                for call, payload in zip(calls, unpack(payloads), strict=True):
                    if answer := self._awaited(call):
                        answer.set_result(Answer(payload, sender))
            case frames.Credit(offset):
                self.credit(offset)
            case frames.Ping():
                if self.state is State.LINKED:
                    self._heartbeat.answer()
            case frames.Failure(0):
                log.warning("the station refused an event or a reply: %r", frame.message)
                self.on_refused(frame)
            case frames.Failure(call):
                if answer := self._awaited(call):
                    answer.set_exception(frame.error())
            case frames.Events() if self.listener is not None:
                self.listener.on_events(frame, unpack, size or len(frame.payloads))
            case frames.Dropped() | frames.Interrupted() | frames.Stalled() if self.listener:
                self.listener.on_notice(frame)
            case frames.Ringing(ring):
                self.send(frames.Call(next(self.call_ids), HearRing.op, pack(HearRing(ring))))
            case frames.Crossing(messages):
                self.on_crossing(messages)
            case frames.Goodbye():
                raise error_of(frame)
            case _:
                raise ProtocolError(f"the station sent {type(frame).__name__.upper()}")

    def _handle_shared(self, frame: frames.Shared) -> None:
        if (reader := self._reader) is None:
            raise ProtocolError("the station sent SHARED")
        self._events.offset += frame.size
        inner = decode(frame.frame)
        self._handle(inner, lambda _: reader.unpack(frame, inner), frame.size)
        self._give_credit()  # Its publisher can use the segment again.

    def _awaited(self, call: int) -> asyncio.Future[Any] | None:
        lasting = self._answers.pop(call, None)
        answer = self._calls.pop(call, None) if lasting is None else lasting[0]
        return None if answer is None or answer.done() else answer

    def _plan_credit(self) -> None:
        at_once = self._granted + self.welcome.limits.event_window // 8
        if self._events.offset >= at_once:
            self._give_credit()
        elif self._events.offset > self._granted and self.state is State.LINKED:
            self._crediting.set(_CREDIT_DELAY, self._give_credit)
            self._credit_due_at = at_once

    def _give_credit(self) -> None:
        self._granted, self._credit_due_at = self._events.offset, 0
        self.send(frames.Credit(self._granted))


def _fail(answers: Iterable[asyncio.Future[Any]], error: StationError) -> None:
    for answer in answers:
        if not answer.done():
            answer.set_exception(LinkLost(error.message))
