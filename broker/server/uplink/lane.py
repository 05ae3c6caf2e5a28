"""The messages on their way to another station: their order, their window, and their bound.

A position counts about the bytes that were queued. There is no I/O here.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from broker.server.routing.dispatcher import Dispatcher, Then
from broker.transport.clock import Alarm
from station_protocol import uplinks
from station_protocol.limits import KIB, MIB

_WINDOW = MIB
"""Within both windows of a session, so that its frames never wait there."""
_STEP = 64 * KIB
_MESSAGE_BYTES = 128
_MARK_SECONDS = 0.25
_encode = msgspec.msgpack.Encoder().encode


class _Mark(NamedTuple):
    position: int
    events: int
    made_at: float
    then: Then | None


class Lane:
    def __init__(self, dispatcher: Dispatcher, write: Callable[[bytes], None], choke: Then) -> None:
        """`choke` ends the session, if the other station lets too much pile up."""
        self.queued = self.reached = 0
        self.round_trip: float | None = None
        self.fresh: tuple[object, uplinks.Events] | None = None
        """The newest message and what it was made of, for as long as it may still be changed."""
        self._clock, self._budget = dispatcher.clock, dispatcher.budget
        self._most = dispatcher.limits.inbox_bytes // 2
        self._write, self._choke = write, choke
        self._queue: deque[tuple[uplinks.Message, int, int]] = deque()
        """Each with its weight, and how many events it holds."""
        self._marks: deque[_Mark] = deque()
        self._sent = self._marked = self._events = self._confirmed = self._owed = 0
        self._moved_at = 0.0
        self._due = self._closed = False
        self._marking = Alarm(self._clock)

    @property
    def congested(self) -> bool:
        return self.queued - self.reached >= _WINDOW

    @property
    def full(self) -> bool:
        return self.queued - self.reached >= (_STEP if self._budget.spent else self._most)

    def is_late(self, seconds: float) -> bool:
        """Whether the other station has owed an answer, and given none, for this long."""
        since = max(self._marks[0].made_at, self._moved_at) if self._marks else None
        return since is not None and self._clock.now() - since >= seconds

    def send(self, message: uplinks.Message, size: int = 0, events: int = 0) -> None:
        if self.queued - self._marked >= _STEP:
            self.mark()
        self._add(message, size + _MESSAGE_BYTES, events)
        if self._marking.timer is None and not self._closed:
            self._marking.set(_MARK_SECONDS, self.mark)

    def mark(self, then: Then | None = None) -> None:
        """Call `then` once the other station has acted on all so far, or is gone."""
        self._marking.cancel()
        self._marked = self.queued + 1
        self._add(uplinks.Mark(self._marked), 1, 0)
        self._marks.append(_Mark(self._marked, self._events, self._clock.now(), then))

    def ping(self) -> None:
        if not self._marks:
            self.mark()

    def answer(self, position: int) -> None:
        """This passes the queue, or two full windows would wait for each other."""
        self._owed = max(self._owed, position)
        self._wake()

    def confirm(self, position: int) -> None:
        self._moved_at = now = self._clock.now()
        while self._marks and self._marks[0].position <= min(position, self._sent):
            self.reached, self._confirmed, made_at, then = self._marks.popleft()
            self.round_trip = now - made_at
            if then is not None:
                then()
        if self._queue:
            self._wake()

    def close(self) -> tuple[int, int]:
        """How many events never left, and how many more may not have arrived."""
        self._closed = True
        self._marking.cancel()
        self._budget.in_queues -= self.queued - self._sent
        unsent = sum(events for _, _, events in self._queue)
        self._queue.clear()
        for then in filter(None, [mark.then for mark in self._marks]):
            then()
        return unsent, self._events - self._confirmed - unsent

    def _add(self, message: uplinks.Message, weight: int, events: int) -> None:
        self.fresh = None
        if not self._closed:
            self._queue.append((message, weight, events))
            self.queued += weight
            self._events += events
            self._budget.in_queues += weight
            self._wake()

    def _wake(self) -> None:
        if not self._due:
            self._due = True
            self._clock.call_soon(self._flush)

    def _flush(self) -> None:
        self._due, self.fresh, queue = False, None, self._queue
        if self.queued - self.reached > 2 * self._most + _WINDOW and not self._closed:
            self._choke()
        batch: list[uplinks.Message] = [uplinks.Reached(self._owed)] if self._owed else []
        self._owed, start = 0, self._sent
        while queue and (self._sent - self.reached < _WINDOW or type(queue[0][0]) is uplinks.Mark):
            message, weight, _ = queue.popleft()
            batch.append(message)
            self._sent += weight
            self._budget.in_queues -= weight
            if self._sent - start >= _STEP:
                self._write(_encode(batch))
                batch, start = [], self._sent
        if batch and not self._closed:
            self._write(_encode(batch))
