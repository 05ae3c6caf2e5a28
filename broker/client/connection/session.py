"""A client's session, across its links: its state, its answers in flight, and what arrives."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, Protocol

from broker.client.connection.login import Login, error_of
from broker.client.topics.event import Answer
from broker.transport.clock import Alarm
from broker.transport.heartbeat import Heartbeat
from broker.transport.link import Link, LinkLost
from broker.transport.transfer import Transfer
from station_protocol import frames
from station_protocol.errors import Closed, ProtocolError, StationError
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Buffer, Frame
from station_protocol.framing import FrameReader, encode, encode_pieces, pack
from station_protocol.operations.presence import HearRing
from station_protocol.runs import unpack_payloads
from station_protocol.session import TRANSITIONS, Change, Replay, State

log = logging.getLogger(__name__)

_CREDIT_DELAY = 0.25

Answers = dict[int, asyncio.Future[Any]]


class Listener(Protocol):
    """Takes the frames that concern the node's subscriptions, which outlive a session."""

    def on_events(self, frame: frames.Events) -> None: ...

    def on_notice(self, frame: frames.Dropped | frames.Interrupted | frames.Stalled) -> None: ...


class Session:
    link: Link
    """The present one, or the last."""

    def __init__(self, login: Login, listener: Listener) -> None:
        self.state = State.NEW
        self.welcome = login.welcome
        self.frame_bytes = self.welcome.limits.frame_bytes
        self.replay = Replay()
        self.error: StationError | None = None
        """Why it has no link, or why it ended."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_credit: Callable[[], None] = lambda: None
        self.on_refused: Callable[[frames.Failure], None] = lambda _: None
        self.on_crossing: Callable[[Buffer], None] = lambda _: None
        self.gathering: dict[int, Callable[[Answer], None]] = {}
        """For each request to many: what takes its replies."""
        self._listener = listener
        self._clock = login.link.clock
        self._new_future = asyncio.get_running_loop().create_future
        self._events = FrameReader()
        self._granted = 0
        self._calls: Answers = {}
        """Lost with the link, because they went on the control stream."""
        self._answers: Answers = {}
        """Kept across links, because they went on the publish stream."""
        self._call_ids = count(1)
        self._transfers: dict[int, Transfer] = {}
        self._crediting, self._expiry = Alarm(self._clock), Alarm(self._clock)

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
                for piece in self.replay.since(login.welcome.offset or 0):
                    link.write(PUBLISH_STREAM, piece)
        except ProtocolError as error:
            self.end(error)
        self._handle_all(login.frames)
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
            self._change(Change.END, error)
            _fail(self._answers, error)

    def leave(self) -> None:
        """End at once. If the goodbye gets through, the station holds nothing for it."""
        if self.state is State.LINKED:
            self.send(frames.Goodbye())
            self.link.transmit()
        self.end(Closed("the node is closed"))

    def send(self, frame: Frame) -> None:
        """On the control stream. Without a link, it is not sent."""
        self.link.write_frame(CONTROL_STREAM, (encode(frame, self.frame_bytes),))

    def write(self, frame: Sequence[Buffer], events: int = 0, at_once: bool = False) -> None:
        """On the publish stream. It is sent again on the next link, until it is credited."""
        self.link.write_frame(PUBLISH_STREAM, frame, at_once)
        self.replay.add(frame, events)

    def start(self, kind: Callable[..., Frame], *fields: Any) -> tuple[int, asyncio.Future[Any]]:
        """Send the frame `kind(id, *fields)`. The answer, or `LinkLost`, comes in the future."""
        lasting = kind is not frames.Call
        if self.error is not None and not (lasting and self.state is State.HELD):
            raise LinkLost(self.error.message)
        call = next(self._call_ids)
        self._put(kind(call, *fields), lasting)
        answer = (self._answers if lasting else self._calls)[call] = self._new_future()
        return call, answer

    def expect(self) -> tuple[int, asyncio.Future[Any]]:
        """Like `start`, for a request whose frame the caller writes."""
        if self.error is not None and self.state is not State.HELD:
            raise LinkLost(self.error.message)
        call = next(self._call_ids)
        answer = self._answers[call] = self._new_future()
        return call, answer

    def time_out(self, call: int) -> None:
        answer = self._answers.get(call)
        if answer is not None and not answer.done():
            self.cancel(call)
            answer.set_exception(TimeoutError())

    async def ask(self, kind: Callable[..., Frame], *fields: Any) -> Any:
        """Like `start`, but cancelling tells the station to forget the call."""
        call, answer = self.start(kind, *fields)
        try:
            return await answer
        except asyncio.CancelledError:
            self.cancel(call)
            raise

    def cancel(self, call: int) -> None:
        # On the stream of the call itself, or it could overtake that.
        if self._answers.pop(call, None) is not None:
            self._put(frames.Cancel(call), lasting=True)
        elif self._calls.pop(call, None) is not None:
            self.send(frames.Cancel(call))

    def open_transfer(self) -> Transfer:
        if self.error is not None:
            raise LinkLost(self.error.message)
        stream = next(self._transfer_streams)
        transfer = self._transfers[stream] = Transfer(self.link, stream)
        return transfer

    # The link's receiver

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if self.state is not State.LINKED:
            return
        if stream == EVENT_STREAM:
            self._handle_all(self._events, data)
            if self._events.offset - self._granted >= self.welcome.limits.event_window // 8:
                self._give_credit()
            elif self._crediting.timer is None and self.state is State.LINKED:
                self._crediting.set(_CREDIT_DELAY, self._give_credit)
        elif stream == CONTROL_STREAM:
            self._handle_all(self._control, data)
        elif transfer := (self._transfers.pop if end else self._transfers.get)(stream, None):
            try:
                transfer.feed(data, end)
            except StationError as error:
                self.end(error)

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
        _fail(self._calls, error)
        while self._transfers:
            self._transfers.popitem()[1].abort(LinkLost(error.message))

    def _put(self, frame: Frame, lasting: bool) -> None:
        if not lasting:
            self.send(frame)
        elif type(frame) is frames.Request:
            self.write(encode_pieces(frame, self.frame_bytes))
        else:
            self.write((encode(frame),))

    def _handle_all(self, source: FrameReader | Iterable[Frame], data: Buffer = b"") -> None:
        """A frame that could not be handled must end the session, or its loss would not show."""
        try:
            for frame in source.feed(data) if isinstance(source, FrameReader) else source:
                if type(frame) is frames.Events:
                    self._listener.on_events(frame)
                elif type(frame) is frames.Ping and source is self._events:
                    self._give_credit()
                else:
                    self._handle(frame)
        except StationError as error:
            self.end(error)
        except Exception as error:
            log.exception("a frame from the station could not be handled")
            self.end(LinkLost(f"the session failed: {type(error).__name__}"))

    def _handle(self, frame: Frame) -> None:
        match frame:
            case frames.Result():
                if answer := self._awaited(frame.id):
                    answer.set_result(frame.value)
            case frames.Answer(call):
                if gather := self.gathering.get(call):
                    gather(Answer.of(frame))
                elif answer := self._awaited(call):
                    answer.set_result(Answer.of(frame))
            case frames.Answers(calls, sender, payloads):
                for call, payload in zip(calls, unpack_payloads(payloads), strict=True):
                    if answer := self._awaited(call):
                        answer.set_result(Answer(payload, sender))
            case frames.Credit(offset):
                self.replay.credit(offset)
                self.on_credit()
            case frames.Failure(0):
                log.warning("the station refused an event or a reply: %r", frame.message)
                self.on_refused(frame)
            case frames.Failure(call):
                if answer := self._awaited(call):
                    answer.set_exception(frame.error())
            case frames.Dropped() | frames.Interrupted() | frames.Stalled():
                self._listener.on_notice(frame)
            case frames.Ringing(ring):
                self.send(frames.Call(next(self._call_ids), HearRing.op, pack(HearRing(ring))))
            case frames.Crossing(messages):
                self.on_crossing(messages)
            case frames.Goodbye():
                raise error_of(frame)
            case frames.Ping():
                pass
            case _:
                raise ProtocolError(f"the station sent {type(frame).__name__.upper()}")

    def _awaited(self, call: int) -> asyncio.Future[Any] | None:
        answer = self._answers.pop(call, None) or self._calls.pop(call, None)
        return None if answer is None or answer.done() else answer

    def _give_credit(self) -> None:
        self._granted = self._events.offset
        self.send(frames.Credit(self._granted))


def _fail(answers: Answers, error: StationError) -> None:
    failed = list(answers.values())
    answers.clear()
    for answer in failed:
        if not answer.done():
            answer.set_exception(LinkLost(error.message))
