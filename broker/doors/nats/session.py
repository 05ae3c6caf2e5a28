"""A NATS client that has shown a key. Unlike a native session, it ends with its link."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from msgspec import structs

from broker.doors.nats import parser, wire
from broker.doors.nats.link import NatsLink
from broker.doors.nats.publishes import Publisher
from broker.doors.nats.requests import Requests
from broker.doors.nats.stream import MessageStream
from broker.doors.nats.subscriptions import CountingOutlet, Subscriptions
from broker.doors.nats.wire import Templates, no_responders, template
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.routing.inbox import Answer
from broker.server.sessions.asking import Asking
from broker.server.sessions.calls import failure_of
from broker.server.sessions.intake import Intake, Steps
from broker.server.sessions.publishing import Publishing
from broker.transport.clock import Alarm
from station_protocol import frames
from station_protocol.errors import StationError, Unauthorized
from station_protocol.limits import MIB

_PINGS_OF_SILENCE = 4
_UNREAD_PONGS = 65_536
_UNREAD_LINE_BYTES = 4 * MIB
_OK = b"+OK\r\n"


class NatsSession:
    def __init__(
        self,
        backend: Backend,
        link: NatsLink,
        caller: Caller,
        options: parser.Connect,
        templates: Templates,
        requests: Requests,
        on_end: Callable[["NatsSession"], None],
    ) -> None:
        caller = replace(caller, grants=structs.replace(caller.grants, rooms=False))
        self._lifetime = ExitStack()
        self._lifetime.enter_context(backend.registry.admitted(caller, self.refuse))
        self._lifetime.callback(on_end, self)
        self._backend, self._link = backend, link
        self._credentials = options.credentials()
        self._dispatcher = dispatcher = backend.dispatcher
        self._ended = self._busy = self._warned = False
        self._received = self._unread_lines = self._unanswered_pings = 0
        # PINGs that came since the flush in flight began, and those that it will answer.
        self._pings = self._flushed_pings = 0

        self._stream = stream = MessageStream(
            link, dispatcher.budget, templates, self._on_answer, caller.grants
        )
        self._outlet = outlet = CountingOutlet(stream, dispatcher)
        self._intake = Intake(link.clock, self._set_busy)
        self._publishing = publishing = Publishing(
            dispatcher,
            caller,
            backend.meters.of(caller),
            0,
            self._on_published,
            lambda _: self._pace(),
        )
        asking = Asking(dispatcher, caller, outlet, publishing, self._answer)
        self._subscriptions = Subscriptions(
            dispatcher, caller, stream, outlet, requests.router_of(caller.author.id), self._answer
        )
        who = (caller.author.id, caller.grants, outlet.owner)
        self._publisher = Publisher(*who, stream, publishing, asking, requests, self._tell)
        requests.askers[outlet.owner] = self._tell_unanswered
        self._lifetime.callback(requests.askers.pop, outlet.owner)
        self._choose(options)
        self._beat = Alarm(link.clock)
        stay = backend.dispatcher.online.enter(caller, watched=True, in_rooms=False)
        self._lifetime.callback(stay.close)
        backend.readers.add(outlet, caller)
        backend.readers.locate(outlet, "nats", link.whence(), self.refuse)

    def begin(self, reader: parser.Parser, rest: Iterator[parser.Operation]) -> None:
        """`rest` is what `reader` has found behind the CONNECT."""
        self._parser = reader
        self._link.receiver = self
        self._ping_later()
        self._acknowledge()
        self._pace()
        self._intake.take(self._carry_out(rest, 0), 0)

    def warn(self, info: bytes) -> None:
        """The station is stopping. What the client sends until it has read this is carried out."""
        self._warned = True
        self._tell(info * self._options.protocol + b"PING\r\n")

    def refuse(self, error: StationError) -> None:
        self.end(wire.last_line(error))

    def end(self, last: bytes = b"", *, cut_off: bool = True) -> None:
        if self._ended:
            return
        self._ended = True
        self._beat.cancel()
        self._intake.close()
        self._stream.close()
        self._publishing.close()
        self._subscriptions.close()
        self._backend.readers.remove(self._outlet, cut_off=cut_off)
        self._lifetime.close()
        self._link.leave(last)

    # The link's receiver

    def on_data(self, stream: int, data: frames.Buffer, end: bool) -> None:
        self._unanswered_pings = 0
        if end:
            self._intake.take(self._finish(cut_off=False), 0)
        else:
            self._intake.take(self._carry_out(self._parser.feed(bytes(data)), len(data)), len(data))

    def on_lost(self, reason: str) -> None:
        """Its PUBs that still wait are carried out, but nothing more is routed to it."""
        self._subscriptions.close()
        self._outlet.give_up_requests()
        self._intake.take(self._finish(cut_off=True), 0)

    def _finish(self, *, cut_off: bool) -> Steps:
        """As a step, so that what the client published before it went is not lost."""
        self.end(cut_off=cut_off)
        yield from ()

    # Operations

    def _carry_out(self, operations: Iterator[parser.Operation], size: int) -> Steps:
        try:
            for op in operations:
                if isinstance(op, parser.Publishes):
                    self._acknowledge(len(op.subjects))
                    for _ in self._publisher.publish(op):
                        yield
                        if self._ended:
                            return
                else:
                    self._handle(op)
                yield
                if self._ended:
                    return
        except Exception as error:
            self.refuse(error if isinstance(error, StationError) else failure_of(0, error).error())
            return
        self._received += size
        self._publishing.reached(self._received)
        self._pace()

    def _handle(self, op: parser.Operation) -> None:
        if isinstance(op, parser.Sub):
            if refusal := self._subscriptions.subscribe(op):
                self._tell(refusal)
            else:
                self._acknowledge()
        elif isinstance(op, parser.Unsub):
            self._subscriptions.unsubscribe(op)
            self._acknowledge()
        elif isinstance(op, parser.Ping):
            self._pings += 1
            if self._pings > _UNREAD_PONGS:
                self.end()
            else:
                self._flush()
        elif isinstance(op, parser.Connect):
            if op.credentials() != self._credentials:
                raise Unauthorized("a connection cannot change its key; make a new one")
            self._choose(op)
            self._acknowledge()
        elif self._warned:
            self.end(cut_off=False)

    def _choose(self, options: parser.Connect) -> None:
        self._options = options
        self._stream.headers, self._outlet.echo = options.headers, options.echo
        self._publishing.only = None if options.echo else lambda e: e.sink is not self._outlet

    def _flush(self) -> None:
        """A PONG says that the SUBs hold everywhere, and that the PUBs are routed and stored."""
        if self._pings and not self._flushed_pings:
            self._flushed_pings, self._pings = self._pings, 0
            self._dispatcher.settle(None, partial(self._publishing.flush, frames.Flush(0)))

    # Answers

    def _on_published(self, frame: frames.Frame) -> None:
        """The end of a flush, or events that a bound or a stream refused."""
        if isinstance(frame, frames.Failure):
            self._tell(wire.refused_events(frame.details.get("count", 1), frame.message))
        else:
            self._answer(frames.Ping())

    def _answer(self, answer: Answer) -> None:
        """Act on it after every event that was routed here so far."""
        if not self._ended:
            self._outlet.answer(answer)
            if self._outlet.queue.answers > self._backend.limits.unread_answers:
                self._cut_off_soon()

    def _on_answer(self, frame: frames.Frame) -> None:
        match frame:
            case frames.Result(number):
                self._subscriptions.ended(number)
            case frames.Ping():
                self._stream.write([b"PONG\r\n" * self._flushed_pings])
                self._flushed_pings = 0
                self._flush()

    def _tell_unanswered(self, reply: str, reason: str) -> None:
        wanted = self._options.headers and self._options.no_responders
        if wanted and (sid := self._subscriptions.sid_for(reply)):
            self._tell(sid.join(template(reply, [b""], no_responders(reason))))

    def _acknowledge(self, operations: int = 1) -> None:
        if self._options.verbose:
            self._tell(_OK * operations)

    def _tell(self, lines: bytes) -> None:
        """Ahead of the events that wait."""
        self._unread_lines = 0 if self._link.writable else self._unread_lines + len(lines)
        if self._unread_lines <= _UNREAD_LINE_BYTES:
            self._link.send(lines)
        elif not self._link.closed:
            self._cut_off_soon()

    def _cut_off_soon(self) -> None:
        """With no error line, after which a client would never dial again."""
        self._link.clock.call_soon(self.end)

    # The link's pace and life

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        self._pace()

    @property
    def _held_back(self) -> bool:
        """NATS has no credit. Not reading is what slows a publisher to the store and the mesh."""
        ahead = self._received - self._publishing.credited
        return self._busy or ahead > self._backend.limits.publish_window

    def _pace(self) -> None:
        if not self._ended:
            self._link.pause(self._held_back)

    def _ping_later(self) -> None:
        # With the default limits a silent client gets about 6 minutes, as from nats-server.
        patience = self._backend.limits.silence_seconds + self._backend.limits.resume_seconds
        self._beat.set(patience / 2, self._ping)

    def _ping(self) -> None:
        if self._unanswered_pings >= _PINGS_OF_SILENCE:
            self.end(wire.error_line(wire.STALE))
            return
        self._unanswered_pings += not self._held_back
        self._tell(b"PING\r\n")
        self._ping_later()
