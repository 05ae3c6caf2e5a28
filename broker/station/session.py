"""A connection that has logged in: one handler for each frame that a client may send."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from broker.rooms.caller import Caller
from broker.station.calls import QUERY, SEND, WAIT, Calls
from broker.station.hub import Hub
from broker.station.intake import Intake, Steps
from broker.station.login import Leaving
from broker.station.outlet import Outlet
from broker.station.router import Subscription
from broker.station.transfers import Transfers
from broker.transport.heartbeat import Heartbeat
from broker.transport.quic.link import Link
from station_protocol import frames
from station_protocol.arguments import check_whole
from station_protocol.errors import InvalidRequest, ProtocolError, StationError, TooMany
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Frame
from station_protocol.framing import FrameReader, encode, pack, unpack
from station_protocol.limits import FRAME_BYTES, MIB
from station_protocol.operations.base import OPERATIONS
from station_protocol.operations.messages import Say
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.runs import Run, declared_count
from station_protocol.topics import check_group, is_room

log = logging.getLogger(__name__)

_CREDIT_DELAY = 0.05
_BUSY_BACKLOG = 24 * MIB
_FATAL_BACKLOG = 32 * MIB


class Session:
    def __init__(
        self,
        link: Link,
        caller: Caller,
        origin: int,
        control: FrameReader,
        hub: Hub,
        on_end: Callable[["Session"], None],
    ) -> None:
        self._link = link
        self._caller = caller
        self._origin = origin
        self._hub = hub
        self._limits = hub.limits
        self._dispatcher = hub.dispatcher
        self._control, self._publishes = control, FrameReader()
        control.limit = FRAME_BYTES
        self._outlet = Outlet(partial(link.write, EVENT_STREAM), hub.limits, hub.counters)
        self._intake = Intake(link)
        self._calls = Calls(self._send)
        self._transfers = Transfers(link, hub.artifacts, caller, hub.limits.transfers)
        self._publishes_anywhere = ">" in caller.grants.publish
        self._routed = self._credited = self._flushes = 0
        self._credit_timer: asyncio.TimerHandle | None = None
        self._ended = False

        self._cleanup = ExitStack()
        self._cleanup.callback(on_end, self)
        self._cleanup.callback(Heartbeat(link, hub.limits, partial(self._send, frames.Ping())).stop)
        self._cleanup.enter_context(hub.guests.admitted(caller, self.refuse))
        if caller.grants.rooms:
            attendance = hub.rooms.attend(caller, lambda ring: self._send(frames.Ringing(ring)))
            self._cleanup.callback(attendance.close)
        hub.outlets[self._outlet] = caller

    @property
    def running(self) -> set[asyncio.Future[Any]]:
        return self._calls.running | self._transfers.running

    def refuse(self, error: StationError) -> None:
        log.info("ending a connection of %r: %r", self._caller.author.name, error.message)
        self._leave(frames.Goodbye(error.code, error.message), CONTROL_STREAM)

    def shut_down(self) -> None:
        # On the event stream, so that the events which are on their way arrive first.
        self._link.write(EVENT_STREAM, encode(frames.Credit(self._routed)))
        self._leave(frames.Goodbye(message="the station is stopping", redial=True), EVENT_STREAM)

    # The link's receiver

    def on_ready(self) -> None: ...

    def on_data(self, stream: int, data: bytes, end: bool) -> None:
        if self._ended:
            return
        if stream == PUBLISH_STREAM:
            steps = self._dispatch(self._publishes, _ON_PUBLISH_STREAM, data, end)
        elif stream == CONTROL_STREAM:
            steps = self._dispatch(self._control, _ON_CONTROL_STREAM, data, end)
        else:
            steps = self._transfer(stream, data, end)
        self._intake.take(steps, len(data))

    def on_reset(self, stream: int) -> None:
        self._link.close()

    def on_lost(self, reason: str) -> None:
        if self._ended:
            return
        self._ended = True
        if self._credit_timer is not None:
            self._credit_timer.cancel()
        self._intake.close()
        self._calls.cancel_all()
        self._transfers.cancel_all()
        for inbox in self._outlet.inboxes.values():
            self._dispatcher.unsubscribe(inbox.subscription)
        del self._hub.outlets[self._outlet]
        self._cleanup.close()
        self._outlet.discard()

    def _dispatch(
        self, reader: FrameReader, handlers: "_Handlers", data: bytes, end: bool
    ) -> Steps:
        try:
            for frame in reader.feed(data):
                handler = handlers.get(type(frame))
                if handler is None:
                    raise ProtocolError(f"{type(frame).__name__.upper()} does not belong here")
                try:
                    if more := handler(self, frame):
                        yield from more
                except ProtocolError:
                    raise
                except StationError as error:
                    if isinstance(frame, frames.Publish):
                        error.details["count"] = declared_count(frame.payloads)
                    self._send(frames.Failure.of(getattr(frame, "id", 0), error))
                if self._ended:
                    return
                yield
        except Exception as error:
            self._fail(error)
            return
        if end:
            self._link.close()
        elif reader is self._publishes:
            self._credit_soon()

    def _transfer(self, stream: int, data: bytes, end: bool) -> Steps:
        try:
            self._transfers.feed(stream, data, end)
        except Exception as error:
            self._fail(error)
        else:
            self._mind_backlog()
            yield

    def _fail(self, error: Exception) -> None:
        if isinstance(error, StationError):
            self.refuse(error)
        else:
            self._link.fail(error)

    # The publish stream

    def _publish(self, frame: frames.Publish) -> Steps | None:
        run = self._run(frame.topics, frame.payloads)
        if self._dispatcher.router.is_light(run):
            self._dispatcher.publish(run)
            return None
        return map(self._dispatcher.publish, self._dispatcher.router.pieces(run))

    def _request(self, frame: frames.Request) -> None:
        run = self._run(frame.topic, frame.payloads)
        if run.count != 1:
            raise ProtocolError("a request holds one payload")
        begin = partial(self._dispatcher.request, frame.topic, run)
        self._calls.start(frame.id, self._limits.calls, begin)

    def _flush(self, frame: frames.Flush) -> None:
        if self._flushes >= self._limits.calls:
            raise TooMany(f"the limit is {self._limits.calls} flushes in flight")
        self._flushes += 1
        self._dispatcher.settle(self._caller.author.id, partial(self._flushed, frame.id))

    def _flushed(self, call: int) -> None:
        self._flushes -= 1
        try:
            if not self._ended:
                self._outlet.flush(call)
        except TooMany as error:
            self._send(frames.Failure.of(call, error))

    def _run(self, topics: frames.Topics, payloads: bytes) -> Run:
        run = Run.checked(self._caller.author.id, topics, payloads, self._limits.payload_bytes)
        run.origin = self._origin
        if not self._publishes_anywhere:  # The router checks the rest, once for each topic.
            for topic in [topics] if isinstance(topics, str) else set(topics):
                self._caller.grants.check_publish(topic)
        return run

    def _credit_soon(self) -> None:
        self._routed = self._publishes.offset  # Which runs ahead while a frame is under way.
        if self._routed - self._credited >= self._limits.publish_window // 4:
            self._give_credit()
        elif self._credit_timer is None and not self._ended:
            loop = asyncio.get_running_loop()
            self._credit_timer = loop.call_later(_CREDIT_DELAY, self._give_credit)

    def _give_credit(self) -> None:
        if self._credit_timer is not None:
            self._credit_timer.cancel()
            self._credit_timer = None
        self._credited = self._routed
        # In a mesh this is what slows a publisher to the pace of the backplane.
        credit = partial(self._send, frames.Credit(self._credited))
        self._dispatcher.settle(self._caller.author.id, credit)

    # The control stream

    def _call(self, frame: frames.Call) -> None:
        kind = OPERATIONS.get(frame.op)
        if kind is None:
            raise InvalidRequest(f"this station has no operation {frame.op!r:.80}; upgrade it")
        op, load = unpack(frame.arguments, kind), None
        if isinstance(op, RoomsOperation):
            waits = op.wait_field and getattr(op, op.wait_field)
            load = WAIT if waits else SEND if kind is Say else QUERY
            if self._calls.must_queue(load):
                op.check(self._limits)  # So that nothing oversized is kept meanwhile.
        begin = partial(self._hub.call, self._caller, op)
        self._calls.start(frame.id, self._limits.calls, begin, load)

    def _cancel(self, frame: frames.Cancel) -> None:
        self._calls.cancel(frame.id)

    def _subscribe(self, frame: frames.Subscribe) -> None:
        limit = self._limits.calls + 2 * self._limits.subscriptions
        self._calls.start(frame.id, limit, partial(self._open_inbox, frame))

    def _open_inbox(self, frame: frames.Subscribe) -> Awaitable[None] | None:
        grants, limits, pattern = self._caller.grants, self._limits, frame.pattern
        if frame.subscription in self._outlet.inboxes:
            raise ProtocolError(f"subscription {frame.subscription} exists already")
        if frame.group is not None:
            check_group(frame.group)
        grants.check_subscribe(pattern, frame.group)
        check_whole(frame.capacity, "capacity", 1, limits.max_inbox_events)
        if len(self._outlet.inboxes) >= limits.subscriptions:
            raise TooMany(f"the limit is {limits.subscriptions} subscriptions on one connection")
        subscription = Subscription(frame.subscription, self._outlet, pattern, frame.group, grants)
        if grants.rooms and (is_room(pattern) or grants.may_read(pattern)):
            subscription.member = self._caller.author.id
        self._outlet.open(subscription, frame.capacity or limits.inbox_events)
        return self._dispatcher.subscribe(subscription)

    def _unsubscribe(self, frame: frames.Unsubscribe) -> None:
        inbox = self._outlet.close(frame.subscription)
        answer = partial(self._send, frames.Result(frame.id, pack(inbox.dropped if inbox else 0)))
        if inbox is None:
            answer()
        else:
            self._dispatcher.unsubscribe(inbox.subscription)
            self._dispatcher.settle(None, answer)

    def _reply(self, frame: frames.Reply) -> None:
        if Run.checked("", "", frame.payloads, self._limits.payload_bytes).count != 1:
            raise ProtocolError("a reply holds one payload")
        self._dispatcher.reply(frame.reply_to, frame.payloads, self._caller.grants)

    def _credit(self, frame: frames.Credit) -> None:
        self._outlet.credit(frame.offset)
        self._mind_backlog()

    def _ping(self, frame: frames.Ping) -> None:
        for report in frame.inboxes:
            self._outlet.note(*report)

    def _goodbye(self, frame: frames.Goodbye) -> None:
        # The client waits for the close, after which no station may pick it from a queue group.
        self.on_lost("the client said goodbye")
        self._dispatcher.settle(None, self._link.close)

    def _send(self, frame: Frame) -> None:
        if self._ended:
            return
        data = encode(frame)
        if self._mind_backlog() > _BUSY_BACKLOG and isinstance(frame, frames.Result):
            error = TooMany(f"{_BUSY_BACKLOG // MIB} MiB of answers are unread; read them first")
            data = min(data, encode(frames.Failure.of(frame.id, error)), key=len)
        self._link.write(CONTROL_STREAM, data)

    def _mind_backlog(self) -> int:
        """A client that asks, or gives credit, and never reads would grow QUIC's send buffer."""
        backlog = self._link.quic.backlog()
        if backlog > _FATAL_BACKLOG + self._limits.event_window:
            asyncio.get_running_loop().call_soon(self._link.close)
        return backlog

    def _leave(self, goodbye: frames.Goodbye, stream: int) -> None:
        if not self._ended:
            self.on_lost(goodbye.message)
            Leaving(self._link, goodbye, stream)


_Handlers = dict[type, Callable[[Session, Any], Steps | None]]
_ON_PUBLISH_STREAM: _Handlers = {
    frames.Publish: Session._publish,
    frames.Request: Session._request,
    frames.Flush: Session._flush,
    frames.Cancel: Session._cancel,
}
_ON_CONTROL_STREAM: _Handlers = {
    frames.Call: Session._call,
    frames.Cancel: Session._cancel,
    frames.Subscribe: Session._subscribe,
    frames.Unsubscribe: Session._unsubscribe,
    frames.Reply: Session._reply,
    frames.Credit: Session._credit,
    frames.Ping: Session._ping,
    frames.Goodbye: Session._goodbye,
}
