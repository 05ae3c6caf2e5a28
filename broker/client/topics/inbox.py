"""The client's inbox: the events that wait for one reader, and the count of those that did not fit.

By default it keeps the oldest events. A burst may overfill it for a short grace, and a reader that
keeps pace meanwhile loses nothing. One that does not is *behind*: the excess is discarded, and so
is all that does not fit, with no more grace, until it has freed half the inbox. Events whose
publisher waits for the reader are *kept*, however full it is.

With `discard="oldest"` it is never overfull: each new event pushes the oldest out.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from broker.client.connection.yielding import ProgramTurn
from broker.client.topics.event import Event, decline
from broker.transport.clock import Alarm, Clock
from broker.transport.turn import SLICE_SECONDS
from station_protocol.arguments import check_timeout
from station_protocol.errors import StationError
from station_protocol.frames import Discard
from station_protocol.limits import MIB

TICK_SECONDS = 0.005
GRACE_TICKS = 8
"""Ticks and not time, so that the grace only passes while the reader could have run."""
PACE = 128
"""A reader that takes this many events within the grace is keeping up."""
OVERFILL_BYTES = 16 * MIB


class Terms(NamedTuple):
    """What a reader asks for, in the order of `Subscribe`."""

    pattern: str
    group: str | None
    capacity: int
    answers: bool = True
    discard: Discard = "newest"


class Inbox:
    """Any thread may take from the left of `events`. All else belongs to the loop."""

    on_drained: Callable[["Inbox"], None]
    """Called when its reader has run out of events, if it is `watched`."""
    fetch: Callable[[], Awaitable[None]]
    """Returns once all that the station has routed to it so far has arrived."""

    def __init__(self, number: int, terms: Terms, turn: ProgramTurn, clock: Clock) -> None:
        self.number, self.terms, self.capacity = number, terms, terms.capacity
        self.discards_oldest = terms.discard == "oldest"
        self.events: deque[Event] = deque()
        self.dropped = self.dropped_by_station = self.interruptions = 0
        self.ended: StationError | None = None
        self.watched = terms.group is not None
        """Whether the station must soon hear of the room that its reader makes."""
        self.admitted = self.unreported_bytes = 0
        self._turned_away = self._arrived_before = 0
        self.reported = (0, 0, 0)
        """The `counts` that the station was last told."""
        self.grace_ticks = GRACE_TICKS
        self._turn, self._overrun = turn, turn.overrun
        self._waiters: list[asyncio.Future[None]] = []
        self._dropped_before = self._dropped_in_session = self._kept_until = 0
        # A reader only pops, so bytes are reckoned afterwards, by the run: (start, stop, bytes).
        self._runs: deque[tuple[int, int, int]] = deque()
        self._bytes = 0
        self._behind = False
        self._grace = Alarm(clock)
        self._ticks = self._pace_mark = self._tick_mark = 0

    @property
    def keeps(self) -> int:
        """How many of the oldest events are safe from being discarded."""
        return max(self.capacity, self._kept_until - self.taken)

    @property
    def overfull(self) -> bool:
        return len(self.events) > self.capacity and self.admitted > self._kept_until

    @property
    def taken(self) -> int:
        return self.admitted - len(self.events)

    @property
    def arrived(self) -> int:
        """In this session."""
        return self.admitted + self._turned_away - self._arrived_before

    # The reader's side

    def changed(self) -> asyncio.Future[None]:
        """Done at the next event, loss or tick of the grace, or at the end."""
        turn, waiters = self._turn, self._waiters
        if asyncio.get_running_loop() is not turn.loop:
            turn.check_loop()
        if self.ended is not None:
            raise self.ended.with_traceback(None)
        if self.watched and not self.events:
            self.on_drained(self)
        if waiters and len(waiters).bit_count() == 1:  # Now and then, forget the cancelled.
            waiters[:] = [each for each in waiters if not each.done()]
        waiters.append(waiter := turn.loop.create_future())
        return waiter

    async def fill(self, timeout: float | None) -> None:
        """Return with an event at hand. A loop that has been kept for long gets a turn first."""
        turn = self._turn
        if (self.events or turn.due) and turn.overdue():
            await turn.take_turn()
        if self.discards_oldest and turn.overrun > self._overrun:
            await self._catch_up(timeout)
        if not self.events:
            check_timeout(timeout)
            try:
                async with asyncio.timeout(timeout):
                    while not self.events:
                        await self.changed()
            except TimeoutError:
                turn.overdue()  # A program that polls may block next.
                if not self.events:
                    raise self.no_event(timeout) from None
        turn.expect(len(self.events))
        if self.discards_oldest:
            self._overrun = turn.overrun
            turn.overdue()  # So that it shows if the program blocks on this event.

    def no_event(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"no event on {self.terms.pattern!r} in {timeout:g} s")

    async def settled(self) -> None:
        """Wait until each event that has arrived so far is within the inbox, or dropped."""
        mark = self.admitted
        while self.overfull and mark - self.taken > self.keeps:
            await self.changed()

    async def _catch_up(self, timeout: float | None) -> None:
        """While the loop stood still, newer events may have queued up outside this process."""
        check_timeout(timeout)
        # Twice as long as it stood, so that a far station does not slow a quick reader much.
        most = 2 * (self._turn.overrun - self._overrun + SLICE_SECONDS)
        with suppress(TimeoutError, StationError):
            async with asyncio.timeout(most if timeout is None else min(most, timeout)):
                await self.fetch()

    # The session's side

    def admit(self, events: Iterable[Event], count: int, size: int, keep: bool = False) -> None:
        start = self.admitted
        if not self.events and count <= self.capacity:  # The reader has kept up.
            self._runs.clear()
            self._bytes, self._behind = 0, False
        else:
            events = self._fitting(events, count, size, keep)
            size, count = size * len(events) // count, len(events)
        self.events.extend(events)
        self.admitted = start + count
        if count:
            self._runs.append((start, start + count, size))
            self._bytes += size
        if keep:
            self._kept_until = self.admitted
        self.wake()

    def refuse(self, events: Iterable[Event], count: int) -> None:
        self._turned_away += count
        self.dropped += count
        decline(events, "full")
        self.wake()

    def push_out(self, count: int) -> None:
        with suppress(IndexError):  # A reading thread has taken them meanwhile.
            for _ in range(count):
                decline([self.events.popleft()], "full")
                self.dropped += 1

    def wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if len(self.events) > self.capacity and self.overfull:
            self._grace.set(TICK_SECONDS, self.tick)

    def note_dropped(self, total_in_session: int) -> None:
        if total_in_session > self._dropped_in_session:
            self.dropped_by_station += total_in_session - self._dropped_in_session
            self._dropped_in_session = total_in_session
            self.wake()

    def interrupt(self) -> None:
        self.interruptions += 1
        self.wake()

    def stop_keeping(self) -> None:
        self._kept_until = 0
        self.wake()

    def end(self, error: StationError) -> None:
        self.ended = self.ended or error
        self.end_grace()
        self.wake()

    def counts(self) -> tuple[int, int, int]:
        """Arrived, unread and dropped, in this session."""
        return self.arrived, len(self.events), self.dropped - self._dropped_before

    def count_afresh(self) -> None:
        self._arrived_before += self.arrived
        self._dropped_in_session = 0
        self.reported, self._dropped_before = (0, 0, 0), self.dropped

    def weigh(self) -> int:
        """The bytes of the runs that have not been read to their end."""
        taken = self.taken
        while self._runs and self._runs[0][1] <= taken:
            self._bytes -= self._runs.popleft()[2]
        return self._bytes

    # The grace

    def tick(self) -> None:
        """Let a moment of the grace pass, unless the reader is working without a pause."""
        taken, before, self._tick_mark = self.taken, self._tick_mark, self.taken
        if taken - self._pace_mark >= PACE:
            self._ticks, self._pace_mark = 0, taken
        elif not (self._turn.yielding and taken > before):
            self._ticks += 1
            if self._ticks >= self.grace_ticks:
                self._trim()
        self.wake()

    def end_grace(self) -> None:
        """A group's member keeps all that it was given, since no other member will get it."""
        self._grace.cancel()
        if self.terms.group is not None:
            self._kept_until = self.admitted
        self._trim()

    def _trim(self) -> None:
        while self.overfull:
            self._behind = True
            try:
                decline([self.events.pop()], "full")
            except IndexError:  # A reading thread has taken them all meanwhile.
                break
            self.admitted -= 1
            self._turned_away += 1
            self.dropped += 1
        while self._runs and self._runs[-1][1] > self.admitted:
            start, stop, size = self._runs.pop()
            self._bytes -= size
            if start < self.admitted:
                size = size * (self.admitted - start) // (stop - start)
                self._runs.append((start, self.admitted, size))
                self._bytes += size

    def _fitting(self, events: Iterable[Event], count: int, size: int, keep: bool) -> list[Event]:
        """Those that there is room for. An inbox that has room gets a new grace."""
        run, waiting, held = list(events), len(self.events), self.weigh()
        if self.discards_oldest:
            # Room is made first, so that a reading thread cannot make us discard the newest.
            self.push_out(waiting + count - self.capacity)
            run, excess = run[-self.capacity :], run[: -self.capacity]
        else:
            if waiting <= self.capacity:
                self._ticks, self._pace_mark = 0, self.admitted - waiting
                self._behind = self._behind and waiting > self.capacity // 2
            if keep or not (held + size > OVERFILL_BYTES or self._behind):
                return run
            free = max(0, self.capacity - waiting)
            run, excess = run[:free], run[free:]
        self._turned_away += len(excess)
        self.dropped += len(excess)
        decline(excess, "full")
        return run
