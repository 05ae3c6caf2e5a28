"""Frames that wait for a link or for credit, and the count of the events that are lost."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from broker.client.connection.session import Session
from broker.client.topics.pacer import Pacer
from station_protocol import frames
from station_protocol.frames import Buffer
from station_protocol.limits import MIB
from station_protocol.session import State

BACKLOG_BYTES = 4 * MIB
"""How much may wait before `publish` waits too."""


class Sealed(NamedTuple):
    frame: Sequence[Buffer]
    size: int
    events: int


class Backlog:
    def __init__(self, pacer: Pacer | None) -> None:
        self.session: Session | None = None
        """The one to write to, while it has a link."""
        self.unconfirmed = 0
        self.why_unconfirmed = ""
        self.bytes = 0
        self.full = False
        """Whether a publisher must wait."""
        self.changed = asyncio.Event()
        self._pacer = pacer
        # Among the frames stand those who wait for their turn to write, and the pacer's flushes.
        self._items: deque[Sealed | asyncio.Future[None] | Callable[[], None]] = deque()

    @property
    def events(self) -> int:
        return sum(item.events for item in self._items if isinstance(item, Sealed))

    @property
    def is_clear(self) -> bool:
        """Whether a frame may be written to the session now, and would follow all earlier ones."""
        return self.session is not None and not self._items and _window_is_open(self.session)

    def add(self, frame: Sequence[Buffer], events: int, at_once: bool) -> None:
        """With `at_once`, the link does not wait for the end of the turn."""
        session = self.session
        if session and not self._pacer and self.is_clear:
            session.write(frame, events, at_once)
            return
        size = sum(map(len, frame))
        self._items.append(Sealed(frame, size, events))
        self.bytes += size
        self.pump()
        if at_once and session is not None:
            session.link.transmit()

    async def turn(self) -> None:
        """Wait until every earlier frame is written, or the session ends."""
        turn = asyncio.get_running_loop().create_future()
        self._items.append(turn)
        self.pump()
        try:
            await turn
        except asyncio.CancelledError:
            if turn in self._items:
                self._items.remove(turn)
            raise

    def attach(self, session: Session | None) -> None:
        self.session = session
        if session is not None:
            session.on_credit, session.on_refused = self.pump, self._refused
            self.pump()

    def give_up(self, session: Session) -> None:
        """The session has ended. What the station had not credited may or may not have arrived."""
        self.session = None
        self.lose(session.replay.events, "their session could not be resumed")
        for item in self._items:
            if isinstance(item, asyncio.Future) and not item.done():
                item.set_result(None)

    def close(self) -> None:
        """What was never sent counts as unconfirmed too."""
        self.session = self._pacer = None
        self.lose(self.events, "the node ended before they were sent")
        for item in self._items:
            if isinstance(item, asyncio.Future) and not item.done():
                item.set_result(None)
        self._items.clear()
        self.bytes = 0
        self.pump()

    def lose(self, events: int, why: str) -> None:
        if events:
            self.unconfirmed += events
            self.why_unconfirmed = why

    def pump(self) -> None:
        session, items, pacer = self.session, self._items, self._pacer
        if pacer is not None and pacer.needs_flush:
            items.append(pacer.flush())
        while items and session and session.state is State.LINKED and _window_is_open(session):
            item = items.popleft()
            if isinstance(item, Sealed):
                self.bytes -= item.size
                session.write(item.frame, item.events)
            elif not isinstance(item, asyncio.Future):
                self._flush_for_pacer(session, item)
            elif not item.done():
                item.set_result(None)
        self.full = self.bytes >= BACKLOG_BYTES or (pacer is not None and pacer.full)
        self.changed.set()

    def _flush_for_pacer(self, session: Session, answered: Callable[[], None]) -> None:
        def done(answer: asyncio.Future[Any]) -> None:
            answer.exception()  # If the session has ended, nothing is left to wait for.
            answered()
            self.pump()

        session.start(frames.Flush)[1].add_done_callback(done)

    def _refused(self, failure: frames.Failure) -> None:
        """A store may fail, and a station may come back with lower limits than a buffered event."""
        self.lose(failure.details.get("count", 0), f"the station refused them: {failure.message}")


def _window_is_open(session: Session) -> bool:
    replay = session.replay
    return replay.written - replay.credited < session.welcome.limits.publish_window
