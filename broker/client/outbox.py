"""The way out for events: gathered into runs, held while the station is behind, and counted."""

import asyncio
from collections import deque

from broker.client.session import Session
from station_protocol.errors import StationError
from station_protocol.frames import Publish, Topics
from station_protocol.framing import encode
from station_protocol.grants import Grants
from station_protocol.limits import KIB, MIB, RUN_EVENTS, Limits
from station_protocol.runs import Packed, join_payloads, pack_payload
from station_protocol.topics import check_topic

RUN_BYTES = 128 * KIB
BACKLOG_BYTES = 4 * MIB
"""How much may wait for the link, or for the station's credit, before `publish` waits too."""

EVENT_COST = 2 * RUN_BYTES // RUN_EVENTS
"""Counted for each event beside its payload, so that a run of tiny events is bounded as well."""
_CHECKED_TOPICS = 65_536
_NO_TOPIC = object()


class Outbox:
    def __init__(self) -> None:
        self.unconfirmed = 0
        self._loop = asyncio.get_running_loop()
        self._session: Session | None = None
        self._grants = Grants()
        self._payload_bytes = Limits().payload_bytes
        self._checked: set[str] = set()
        self._error: StationError | None = None
        # The open run: what was published in this turn of the loop.
        self.payloads: list[Packed] = []
        self.topic: object = _NO_TOPIC
        self.space = 0
        """While this stays above 0, bytes for the same `topic` may be added to `payloads` as is."""
        self._topics: list[str] = []
        self._open = False
        # Sealed runs with their counts, and among them those who wait for their turn to write.
        self._backlog: deque[tuple[bytes, int] | asyncio.Future[None]] = deque()
        self._backlog_bytes = 0
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._in_flight: deque[tuple[int, int]] = deque()

    @property
    def idle(self) -> bool:
        """Whether the station is known to have every event that was not already counted as lost."""
        return not (self.payloads or self._backlog_bytes or self._in_flight)

    @property
    def full(self) -> bool:
        return self._backlog_bytes >= BACKLOG_BYTES

    def offer(self, topic: str, payload: object) -> bool:
        """Take an event, unless the caller must first `await room()`."""
        if self.space <= 0 and not self._open_run():
            return False
        try:
            checked = topic in self._checked
        except TypeError:
            checked = False
        if not checked or type(payload) is not bytes or len(payload) > self._payload_bytes:
            payload = self.prepare(topic, payload)
        self._add(topic, payload)
        return True

    def prepare(self, topic: str, payload: object) -> Packed:
        """Refuse what the station would refuse, and freeze the payload. Safe on any thread."""
        if not isinstance(topic, str):
            check_topic(topic)
        if topic not in self._checked:
            self._grants.check_publish(topic)
            if len(self._checked) >= _CHECKED_TOPICS:
                self._checked.clear()
            self._checked.add(topic)
        return pack_payload(payload, self._payload_bytes)

    def take(self, events: list[tuple[str, Packed]]) -> None:
        """Take prepared events from threads, which have waited for room themselves."""
        if self._error is not None:
            self.unconfirmed += len(events)
            return
        for topic, payload in events:
            if self.space <= 0:
                self._seal()
                self.space = RUN_BYTES
            self._add(topic, payload)
        self._seal_and_transmit()

    async def room(self) -> None:
        if self._has_room.is_set():
            await asyncio.sleep(0)  # The full run leaves, and readers get their turn.
        else:
            await self._has_room.wait()

    async def turn(self) -> None:
        """Wait until every earlier event is written, or the link is lost.

        What the caller then writes to the same link follows those events.
        """
        self._seal()
        session = self._session
        if session is not None and (self._backlog or not _window_is_open(session)):
            turn = self._loop.create_future()
            self._backlog.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                if turn in self._backlog:
                    self._backlog.remove(turn)
                raise

    def attach(self, session: Session) -> None:
        self._session = session
        self._grants = session.welcome.grants
        self._payload_bytes = session.welcome.limits.payload_bytes
        self._checked.clear()
        session.on_credit, session.on_refused = self._pump, self._count_refused
        self._pump()

    def detach(self) -> None:
        self._session = None
        self.unconfirmed += sum(count for _, count in self._in_flight)
        self._in_flight.clear()
        for item in self._backlog:
            if not (isinstance(item, tuple) or item.done()):
                item.set_result(None)

    def close(self, error: StationError) -> None:
        """What was never sent counts as unconfirmed too."""
        self.detach()
        self._seal()
        self._error = error
        self.unconfirmed += sum(item[1] for item in self._backlog if isinstance(item, tuple))
        self._backlog.clear()
        self._backlog_bytes = 0
        self._has_room.set()

    def _count_refused(self, count: int) -> None:
        """A station that came back with lower limits may refuse what was buffered for it."""
        self.unconfirmed += count

    def _open_run(self) -> bool:
        if self._error is not None:
            raise self._error.with_traceback(None)
        if self._open or self.full:
            return False
        self._open, self.space = True, min(RUN_BYTES, self._payload_bytes)
        self._loop.call_soon(self._seal_and_transmit)
        return True

    def _add(self, topic: str, payload: Packed) -> None:
        if topic != self.topic:
            if len(self._topics) < len(self.payloads):
                self._spell_out_topics()
            self._topics.append(topic)
            self.topic = topic
        self.payloads.append(payload)
        self.space -= len(payload) + EVENT_COST

    def _spell_out_topics(self) -> None:
        """A topic is noted only where it changes; a mixed run needs one for each event."""
        self._topics += self._topics[-1:] * (len(self.payloads) - len(self._topics))

    def _seal_and_transmit(self) -> None:
        self._seal()
        if self._session is not None:
            self._session.link.transmit()

    def _seal(self) -> None:
        self._open, self.space = False, 0
        if self.payloads:
            topics: Topics = self._topics[0]
            if len(self._topics) > 1:
                self._spell_out_topics()
                topics = self._topics
            data = encode(Publish(topics, join_payloads(self.payloads)))
            self._backlog.append((data, len(self.payloads)))
            self._backlog_bytes += len(data)
            self._topics, self.payloads, self.topic = [], [], _NO_TOPIC
            self._pump()

    def _pump(self) -> None:
        session = self._session
        if session is not None:
            while self._in_flight and self._in_flight[0][0] <= session.credited:
                self._in_flight.popleft()
            while self._backlog and _window_is_open(session):
                item = self._backlog.popleft()
                if isinstance(item, tuple):
                    session.send_published(item[0])
                    self._backlog_bytes -= len(item[0])
                    self._in_flight.append((session.published, item[1]))
                elif not item.done():
                    item.set_result(None)
        if self.full:
            self._has_room.clear()
        else:
            self._has_room.set()


def _window_is_open(session: Session) -> bool:
    return session.published - session.credited < session.welcome.limits.publish_window
