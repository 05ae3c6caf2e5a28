"""The way out for events, requests and replies, in the order in which the program gave them.

One that comes alone is written at once. Those that follow share a batch, which becomes one frame.
A frame waits in the backlog while there is no link or no credit.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from broker.client.connection.pacer import Pacer
from broker.client.connection.session import Session
from broker.client.connection.yielding import ProgramTurn
from broker.transport.clock import Clock
from broker.transport.replay import Replay
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.frames import (
    Buffer,
    Failure,
    Flush,
    Headers,
    Publish,
    Replies,
    Reply,
    Request,
    Requests,
)
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.limits import KIB, MIB, RUN_EVENTS
from station_protocol.runs import Packed, join_lone, join_payloads, pack_payload
from station_protocol.session import State
from station_protocol.topics import check_topic

BACKLOG_BYTES = 4 * MIB
"""How much may wait before `publish` waits too."""
RUN_BYTES = 512 * KIB
EVENT_COST = RUN_BYTES // RUN_EVENTS
"""Counted for each event beside its payload, so that a run of tiny events is bounded as well."""
_CALL_COST = 4 * KIB
"""Likewise for a request or a reply. A larger payload is cheaper in a frame of its own."""
_BATCH_CALLS = 32
"""Few enough that the station works on one batch while the client makes the next."""
_UNCOPIED_BYTES = 128 * KIB
"""A lone payload of this size is written from where it lies."""
_CHECKED_TOPICS = 65_536
_NO_TOPIC = object()

Form = tuple[type, Headers | None, Any]
"""What all in a batch share: `Publish`, `Request` or `Reply`; the headers; and a request's topic
or a reply's error. What each has of its own is its *name*: a topic, a call's id or a reply address.
"""
EVENTS: Form = (Publish, None, None)


class _Waiting(NamedTuple):
    frame: Publish | Reply | Replies
    events: int
    head: bytes
    size: int


class Outbox:
    def __init__(self, clock: Clock, *, wait: bool) -> None:
        self.turn = ProgramTurn(clock, self.transmit, self._is_behind)
        self.unconfirmed = 0
        self.why_unconfirmed = ""
        self.grants, self.payload_bytes = Grants(), 0
        self._checked: set[str] = set()
        self._error: StationError | None = None
        self._pacer = Pacer(clock.now) if wait else None
        self._latest: Session | None = None
        self._session: Session | None = None
        """The same, while it may be written to."""
        self._clear: Replay | None = None
        """Its stream, while that has credit and nobody need wait."""
        self._window = 0
        # The open batch.
        self.payloads: list[Packed] = []
        self.topic: object = _NO_TOPIC
        self.space = 0
        """While this stays above 0, bytes for the same `topic` may be added to `payloads` as is."""
        self._names: list[Any] = []
        """A topic that is repeated at its end may be left out."""
        self._form = EVENTS
        self._cost = self._largest = self._in_last_batch = 0
        # The backlog. Among its frames stand those who wait to write, and the pacer's flushes.
        self._backlog: deque[_Waiting | asyncio.Future[None] | Callable[[], None]] = deque()
        self._bytes = 0
        self.full = False
        """Whether a publisher must wait."""
        self._changed = asyncio.Event()

    # Checking

    def prepare(self, topic: str, payload: object) -> Packed:
        """Refuse what the station would refuse, and freeze the payload. Safe on any thread."""
        if not (isinstance(topic, str) and topic in self._checked):
            self._check_topic(topic)
        if type(payload) is bytes and len(payload) <= self.payload_bytes:
            return payload
        return pack_payload(payload, self.payload_bytes)

    def prepare_many(self, topic: str, payloads: object) -> list[Packed]:
        if isinstance(payloads, str | bytes | Mapping) or not hasattr(payloads, "__iter__"):
            kind = type(payloads).__name__
            raise InvalidRequest(f"publish_many takes a list of payloads, not {kind}")
        self._check_topic(topic)
        packed = list(payloads)
        if set(map(type, packed)) == {bytes} and max(map(len, packed)) <= self.payload_bytes:
            return packed
        return [pack_payload(payload, self.payload_bytes) for payload in packed]

    def _check_topic(self, topic: str) -> None:
        if not isinstance(topic, str):
            check_topic(topic)
        self.grants.check_publish(topic)
        if len(self._checked) >= _CHECKED_TOPICS:
            self._checked.clear()
        self._checked.add(topic)

    # Batching

    def offer(self, form: Form, name: Any, payload: Packed, *, force: bool = False) -> bool:
        """Take a prepared payload, unless the caller must first `await make_space(form)`."""
        turn = self.turn
        if not turn.due:
            if asyncio.get_running_loop() is not turn.loop:
                turn.check_loop()
        elif turn.now() >= turn.due and form[0] is not Request and not force:
            return False
        if self.payloads and not (
            self.space > 0 and len(payload) < self._largest and form == self._form
        ):
            # After a full run, readers in this process and the link get a turn.
            if self.space <= 0 and form[0] is Publish is self._form[0] and not force:
                return False
            self.seal()
        if not self.payloads:
            if self._clear is None and not force and self._must_wait(form[0]):
                return False
            if turn.now() >= turn.gather_until:
                self._send(form, name, [payload], True)
                turn.count()
                return True
            self._open(form)
        if form[0] is not Publish:
            self._names.append(name)
        elif name != self.topic:
            self._note_topic(name)
        self.payloads.append(payload)
        self.space -= len(payload) + self._cost
        return True

    def turn_to(self, topic: str) -> bool:
        """Make a checked topic that of the next event in the open batch, if that takes events."""
        if type(topic) is not str or topic not in self._checked or self._form is not EVENTS:
            return False
        if len(self._names) < len(self.payloads):
            self._spell_out_topics()
        self._names.append(topic)
        self.topic = topic
        return True

    async def make_space(self, form: Form = EVENTS) -> None:
        """Send the open batch, and let the loop turn. While the backlog is full, wait."""
        self.transmit()
        await self.turn.take_turn()
        while self._must_wait(form[0]):
            self._changed.clear()
            await self._changed.wait()

    async def publish_many(
        self, topic: str, payloads: list[Packed], headers: Mapping[str, str] | None
    ) -> None:
        form = (Publish, check_headers(headers), None)
        for run in self._runs_of(payloads):
            while self.turn.overdue() or self._must_wait(Publish):
                await self.make_space()
            self.seal()
            self.turn.count(len(run))
            self._send(form, topic, run, True)

    def take(self, events: Sequence[tuple[Form, str, Packed]]) -> None:
        """Take prepared events from threads, which have waited for space themselves."""
        if self._error is not None:
            self.lose(len(events), "the node ended before they were sent")
            return
        for form, topic, payload in events:
            space = self.space - len(payload) - EVENT_COST
            if space > 0 and form is EVENTS and (topic == self.topic or self.turn_to(topic)):
                self.space = space
                self.payloads.append(payload)
            else:
                self.offer(form, topic, payload, force=True)
        self.transmit()

    def transmit(self) -> None:
        self.seal()
        if self._session is not None:
            self._session.link.transmit()

    def seal(self) -> None:
        """Close the open batch, and pass it on."""
        payloads, names = self.payloads, self._names
        if payloads:
            if len(names) > 1:
                self._spell_out_topics()
            self._names, self.payloads, self.topic, self.space = [], [], _NO_TOPIC, 0
            self._in_last_batch = len(payloads)
            self.turn.count(len(payloads))
            self._send(self._form, names if len(names) > 1 else names[0], payloads, False)

    def _open(self, form: Form) -> None:
        kind, headers, error = self._form = form
        self.turn.send_at_end()
        if kind is Publish:
            self.turn.expect(self._in_last_batch)
            self._cost, self._largest = EVENT_COST, RUN_BYTES
            self.space = min(self._run_bytes(), self.payload_bytes)
        else:
            self._cost = self._largest = _CALL_COST
            is_alone = kind is Reply and (headers or error)
            self.space = 0 if is_alone else _BATCH_CALLS * _CALL_COST

    def _note_topic(self, topic: str) -> None:
        self._spell_out_topics()
        self._names.append(topic)
        # `publish` adds to the batch unchecked for this topic, so never if the batch has headers.
        self.topic = topic if self._form[1] is None else _NO_TOPIC

    def _spell_out_topics(self) -> None:
        self._names += self._names[-1:] * (len(self.payloads) - len(self._names))

    def _run_bytes(self) -> int:
        return RUN_BYTES if self._pacer is None else min(RUN_BYTES, self._pacer.window // 4)

    def _runs_of(self, payloads: list[Packed]) -> Iterator[list[Packed]]:
        start = 0
        while start < len(payloads):
            size = self._run_bytes()
            likely = payloads[start : start + max(1, size // (len(payloads[start]) + EVENT_COST))]
            if sum(map(len, likely)) > 2 * size:
                ends = list(accumulate(map(len, likely)))
                likely = likely[: max(1, bisect_left(ends, size))]
            start += len(likely)
            yield likely

    def _must_wait(self, kind: type) -> bool:
        """A request goes only to an empty backlog. A reply does not wait for full inboxes."""
        if self._error is not None:
            raise self._error.with_traceback(None)
        return kind is Request or (self.full if kind is Publish else self._bytes >= BACKLOG_BYTES)

    def _send(self, form: Form, names: Any, payloads: list[Packed], now: bool) -> None:
        (kind, headers, shared), count = form, len(payloads)
        body: Buffer
        if len(payloads[0]) < _UNCOPIED_BYTES or count > 1:
            head, body = b"", join_payloads(payloads)
        else:
            head, body = join_lone(payloads[0])
        frame: Publish | Reply | Replies
        if kind is Publish:
            frame = Publish(names, body, headers, self._pacer is not None)
        elif kind is Reply:
            frame = Reply(names, body, headers, shared) if count == 1 else Replies(names, body)
        else:  # A request's id means something in this session alone, so it never joins a backlog.
            assert self._latest is not None
            request = (Request if count == 1 else Requests)(names, shared, body, headers)
            self._latest.replay.write(request, 0, head, now)
            if self._latest.replay.written - self._latest.replay.credited >= self._window:
                self.pump()
            return
        if (replay := self._clear) is not None:
            replay.write(frame, count, head, now)
            if replay.written - replay.credited < self._window and self._pacer is None:
                return
        else:
            size = len(body) + len(str((names, headers, shared))) + EVENT_COST
            self._backlog.append(_Waiting(frame, count, head, size))
            self._bytes += size
        if kind is Publish and self._pacer is not None:
            self._pacer.add(len(body) + EVENT_COST * count)
        self.pump()

    # The backlog

    async def wait_in_line(self) -> None:
        """Until all that was taken so far has been written to the session, or that has ended."""
        self.seal()
        if self._clear is None:
            self._backlog.append(place := self.turn.loop.create_future())
            self.pump()
            try:
                await place
            except asyncio.CancelledError:
                if place in self._backlog:
                    self._backlog.remove(place)
                raise

    def pump(self) -> None:
        session, backlog, pacer = self._session, self._backlog, self._pacer
        if pacer is not None and pacer.needs_flush:
            backlog.append(pacer.flush())
        while (replay := self._open_stream()) and session and backlog:
            item = backlog.popleft()
            if isinstance(item, _Waiting):
                self._bytes -= item.size
                replay.write(item.frame, item.events, item.head)
            elif not isinstance(item, asyncio.Future):
                self._flush_for_pacer(session, item)
            elif not item.done():
                item.set_result(None)
        self.full = self._bytes >= BACKLOG_BYTES or (pacer is not None and pacer.full)
        self._clear = None if self.full else replay
        self._changed.set()

    def _open_stream(self) -> Replay | None:
        session = self._session
        if session is None or session.state is not State.LINKED:
            return None
        replay = session.replay
        return replay if replay.written - replay.credited < self._window else None

    def _flush_for_pacer(self, session: Session, answered: Callable[[], None]) -> None:
        def done(answer: asyncio.Future[Any]) -> None:
            answer.exception()  # If the session has ended, nothing is left to wait for.
            answered()
            self.pump()

        session.start(Flush)[1].add_done_callback(done)

    def _is_behind(self) -> bool:
        if self._session is None:
            return self._error is None
        return bool(self._bytes or self._session.link.backlog())

    # Sessions, and what is lost with them

    def begin(self, session: Session) -> None:
        self._latest = session
        self.grants = session.welcome.grants
        self.payload_bytes = session.welcome.limits.payload_bytes
        self._window = session.welcome.limits.publish_window
        self._checked.clear()
        session.on_credit, session.on_refused = self.pump, self._refused

    def set_linked(self, linked: bool) -> None:
        self._session = self._latest if linked else None
        self.pump()

    def give_up(self) -> None:
        """The session has ended. What the station had not credited may or may not have arrived."""
        self._session = self._clear = None
        self.seal()
        if self._latest is not None:
            self.lose(self._latest.replay.events, "their session could not be resumed")
        self._latest = None
        for item in self._backlog:
            if isinstance(item, asyncio.Future) and not item.done():
                item.set_result(None)

    def close(self, error: StationError) -> None:
        """What was never sent counts as unconfirmed too."""
        self.give_up()
        self.lose(self.in_doubt(), "the node ended before they were sent")
        self._backlog.clear()
        self._error, self._pacer, self._bytes = error, None, 0
        self.pump()

    def in_doubt(self) -> int:
        """Events and replies that the station is not known to have, nor counted as lost."""
        batched = 0 if self._form[0] is Request else len(self.payloads)
        waiting = sum(item.events for item in self._backlog if isinstance(item, _Waiting))
        return batched + waiting + (0 if self._latest is None else self._latest.replay.events)

    def lose(self, events: int, why: str) -> None:
        if events:
            self.unconfirmed += events
            self.why_unconfirmed = why

    def _refused(self, failure: Failure) -> None:
        """A store may fail, and a station may come back with lower limits than a buffered event."""
        self.lose(failure.details.get("count", 0), f"the station refused them: {failure.message}")
