"""A client that has logged in, across its links: its state, and the handler for each frame."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Leaf
from broker.server.routing.inbox import Answer
from broker.server.routing.outlet import Outlet
from broker.server.sessions.asking import Asking
from broker.server.sessions.attachment import Attachment
from broker.server.sessions.calls import failure_of
from broker.server.sessions.intake import Intake, Steps
from broker.server.sessions.login import Leaving
from broker.server.sessions.publishing import Publishing
from broker.server.sessions.subscribing import Subscribing
from broker.server.sessions.window import Window
from broker.transport.clock import Alarm
from broker.transport.link import Link
from broker.transport.shared import Borrowed
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, TooMany
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Buffer, Frame
from station_protocol.framing import FrameReader, decode, encode
from station_protocol.runs import declared_count
from station_protocol.session import TRANSITIONS, Change, State

log = logging.getLogger(__name__)

REDIAL_SECONDS = 1.0
"""A client whose link was closed, and did not just go silent, is back by then or has gone."""

_ON_EITHER_STREAM = (frames.Subscribe, frames.Unsubscribe, frames.Reply)
_Handlers = dict[type, Callable[[Any], Steps | None]]


class Keeper(Protocol):
    def changed(self, session: "Session") -> None:
        """The session is in another state."""

    def own(self, work: Iterable[asyncio.Future[Any]]) -> None:
        """Take cancelled work, and wait for it before the station stops."""


class Session:
    def __init__(
        self,
        backend: Backend,
        caller: Caller,
        login: frames.Login,
        neighbour: int | None,
        keeper: Keeper,
    ) -> None:
        """`neighbour` is the client's process, if its shared memory can be read."""
        dispatcher = backend.dispatcher
        self.state = State.NEW
        self.caller = caller
        self._backend = backend
        self._keeper = keeper
        self._clock = dispatcher.clock
        self._attachment: Attachment | None = None
        self._leaf: Leaf | None = None
        self._received = 0
        """While it is held: the offset in the publish stream after the last whole frame."""
        self._window = Window(backend.limits, dispatcher.budget, shares=login.shares)
        self._borrowed = None if neighbour is None else Borrowed(self._clock, neighbour)
        self._outlet = outlet = Outlet(self._window, dispatcher, reports=True)
        outlet.on_wants_newest = self._window.want_newest
        self._intake = Intake(self._clock, self._pause)
        self._publishing = Publishing(
            dispatcher, caller, backend.meters.of(caller), login.origin, self._answer, self._send
        )
        self._asking = Asking(dispatcher, caller, outlet, self._publishing, self._answer)
        self._subscribing = Subscribing(dispatcher, caller, outlet, self._answer)
        self._on_publish_stream: _Handlers = {
            frames.Publish: self._publishing.publish,
            frames.Flush: self._publishing.flush,
            frames.Subscribe: self._subscribing.subscribe,
            frames.Unsubscribe: self._subscribing.unsubscribe,
            frames.Request: self._asking.request,
            frames.Requests: self._asking.requests,
            frames.Reply: self._asking.reply,
            frames.Replies: self._asking.replies,
            frames.Decline: self._asking.decline,
            frames.Cancel: lambda frame: self._asking.cancel(frame.id),
            frames.Crossing: self._cross,
        }
        self._expiry, self._absence = Alarm(self._clock), Alarm(self._clock)
        self._lifetime = ExitStack()
        self._lifetime.enter_context(backend.registry.outlasting(caller, self.refuse))
        backend.readers.add(outlet, caller)

    @property
    def uncredited(self) -> int:
        """The bytes that it has sent, and keeps for the next link."""
        return self._window.uncredited

    def attach(self, link: Link, caller: Caller, control: FrameReader, token: bytes | None) -> None:
        """Welcome the client on a link, which replaces any that the session still has.

        `caller` equals the session's, but may have shown a newer secret.
        """
        if self._attachment is not None:
            self._attachment.link.close("the client came back on another link")
        resumed = self.state is State.HELD
        self._change(Change.LINK_UP)
        self._expiry.cancel()
        self._absence.cancel()
        limits = self._backend.limits
        welcome = frames.Welcome(caller.author, caller.grants, limits, link.reset_tokens(), token)
        welcome.offset = self._received if resumed else None
        welcome.shares = self._borrowed is not None
        link.write(CONTROL_STREAM, encode(welcome))
        control.limit = limits.frame_bytes
        publishes = FrameReader(control.limit, self._received)
        self._attachment = via = Attachment(
            link, self._backend, caller, control, publishes, self._lifetime
        )
        self._on_control_stream: _Handlers = {
            frames.Call: via.call,
            frames.Cancel: lambda frame: via.calls.cancel(frame.id),
            frames.Credit: self._credit,
            frames.Inboxes: self._inboxes,
            frames.Ping: lambda _: None,
            frames.Goodbye: self._goodbye,
            **{kind: self._on_publish_stream[kind] for kind in _ON_EITHER_STREAM},
        }
        link.receiver = self
        self._backend.readers.locate(self._outlet, link.transport, link.whence(), self.refuse)
        self._outlet.unanswered.probe = link.probe
        self._window.attach(link, resumed=resumed)
        if resumed:
            self._send(frames.Credit(self._publishing.credited))
            self._outlet.set_linked(True)

    def refuse(self, error: StationError) -> None:
        log.info("ending a session of %r: %r", self.caller.author.name, error.message)
        self._leave(frames.Goodbye(error.code, error.message), CONTROL_STREAM)

    def shut_down(self) -> None:
        # On the event stream, so that the events which are on their way arrive first.
        if self._attachment is not None:
            self._attachment.link.write(EVENT_STREAM, encode(self._publishing.last_credit()))
        self._leave(frames.Goodbye(message="the station is stopping", redial=True), EVENT_STREAM)

    def end(self, *, cut_off: bool = True) -> Link | None:
        """Returns the link that it had, still open."""
        if self.state is State.ENDED:
            return None
        link = self._detach()
        self._change(Change.END)
        self._expiry.cancel()
        self._absence.cancel()
        self._intake.close()
        self._window.close()
        if self._borrowed is not None:
            self._borrowed.close()
        self._publishing.close()
        self._asking.close()
        self._subscribing.close()
        self._backend.readers.remove(self._outlet, cut_off=cut_off)
        self._lifetime.close()
        return link

    # The link's receiver

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if (via := self._attachment) is None:
            return
        if stream == PUBLISH_STREAM:
            steps = self._dispatch(via, via.publishes, self._on_publish_stream, data, end)
        elif stream == CONTROL_STREAM:
            steps = self._dispatch(via, via.control, self._on_control_stream, data, end)
        else:
            steps = self._transfer(via, stream, data, end)
        self._intake.take(steps, len(data))

    def on_lost(self, reason: str) -> None:
        if (via := self._attachment) is None:
            return
        self._detach()
        self._change(Change.LINK_LOST)
        if not self._backend.limits.resume_seconds:
            self.end()
        elif self.state is State.HELD:
            self._expiry.set(self._backend.limits.resume_seconds, self.end)
            self._outlet.set_linked(False)
            # A silent client may only be busy with a request, so that one is left to it.
            if via.heartbeat.silent:
                self._outlet.refuse_requests()
            else:
                self._absence.set(REDIAL_SECONDS, self._give_up_work)

    def _give_up_work(self) -> None:
        self._outlet.give_up_requests()
        self._backend.streams.let_go(self._lifetime)

    # Frames

    def _dispatch(
        self, via: Attachment, reader: FrameReader, handlers: _Handlers, data: Buffer, end: bool
    ) -> Steps:
        """A frame that has begun is finished. The rest of a lost link's input is sent again."""
        now, intake = self._clock.now, self._intake
        try:
            for frame in () if via.closed else reader.feed(data):
                if type(frame) is frames.Shared and reader is via.publishes:
                    frame = self._unwrap(frame, reader)
                handler = handlers.get(type(frame))
                if handler is None:
                    raise ProtocolError(f"{type(frame).__name__.upper()} does not belong here")
                try:
                    if more := handler(frame):
                        yield from more
                except ProtocolError:
                    raise
                except StationError as error:
                    self._turn_down(frame, error)
                if now() > intake.deadline:
                    yield
                if via.closed:
                    break
        except Exception as error:
            self.refuse(failure_of(0, error).error())
        if now() > intake.deadline:
            yield  # Input that completes no frame uses up the turn too.
        if self.state is State.ENDED:
            return
        if end and not via.closed:
            self._goodbye(frames.Goodbye())
        elif reader is via.publishes:
            publishing = self._publishing
            publishing.routed = reader.offset
            if reader.offset >= publishing.credit_due_at:
                publishing.reached(reader.offset)

    def _unwrap(self, named: frames.Shared, reader: FrameReader) -> Frame:
        frame = decode(named.frame)
        if not (
            self._borrowed and isinstance(frame, frames.SHAREABLE) and named.size <= reader.limit
        ):
            raise ProtocolError("this frame cannot be SHARED")
        frame.payloads = self._borrowed.payloads(named)
        reader.offset += named.size
        return frame

    def _transfer(self, via: Attachment, stream: int, data: Buffer, end: bool) -> Steps:
        if not via.closed:
            try:
                via.transfers.feed(stream, data, end)
            except Exception as error:
                self.refuse(failure_of(0, error).error())
            via.mind_backlog()
            yield

    def _turn_down(self, frame: Frame, error: StationError) -> None:
        if isinstance(frame, frames.Publish | frames.Reply):
            error.details["count"] = declared_count(frame.payloads)
        send = self._send if isinstance(frame, frames.Call) else self._answer
        send(frames.Failure.of(getattr(frame, "id", 0), error))

    def _credit(self, frame: frames.Credit) -> None:
        assert self._attachment is not None
        self._attachment.mind_backlog()
        self._window.credit(frame.offset)

    def _inboxes(self, frame: frames.Inboxes) -> Steps:
        for report in frame.inboxes:
            self._outlet.note(*report)
            yield

    def _cross(self, frame: frames.Crossing) -> None:
        def send(messages: bytes) -> None:
            self._answer(frames.Crossing(messages), len(messages))

        if self._leaf is None:
            uplinks = self._backend.dispatcher.uplinks
            assert uplinks is not None
            self._leaf = uplinks.accept(self.caller, send, self.refuse)
        self._leaf.receive(frame.messages)

    def _goodbye(self, frame: frames.Goodbye) -> None:
        # The client waits for the close, after which no station may pick it from a queue group.
        if link := self.end(cut_off=False):
            self._backend.dispatcher.settle(None, link.close)

    def _send(self, frame: Frame) -> None:
        """On the control stream, if there is a link."""
        if self._attachment is not None:
            self._attachment.send(frame)

    def _answer(self, answer: Answer, size: int = 0) -> None:
        """On the event stream, where it outlasts the link."""
        if self.state is not State.ENDED:
            self._outlet.answer(answer, size)
            if self._outlet.queue.answers > (most := self._backend.limits.unread_answers):
                error = TooMany(f"{most} answers are unread; give credit for the event stream")
                self._clock.call_soon(lambda: self.refuse(error))

    # Its state

    def _change(self, change: Change) -> None:
        self.state = TRANSITIONS[self.state, change]
        self._keeper.changed(self)
        if self._leaf is not None:
            self._leaf.follow(self.state)

    def _detach(self) -> Link | None:
        via, self._attachment = self._attachment, None
        if via is None:
            return None
        self._received = via.publishes.offset
        self._window.attach(None)
        self._keeper.own(via.close())
        via.link.pause(False)
        return via.link

    def _pause(self, paused: bool) -> None:
        if self._attachment is not None:
            self._attachment.link.pause(paused)

    def _leave(self, goodbye: frames.Goodbye, stream: int) -> None:
        unread = self._window.shared
        if link := self.end():
            link.on_close.append(lambda _: unread.clear())
            Leaving(link, goodbye, stream)
