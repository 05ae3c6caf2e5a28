"""The client's inbox: it keeps the oldest events, discards the newest, and counts each discard.

A burst may overfill an inbox for a short grace. A reader that keeps pace meanwhile loses nothing.
One that does not is *behind*: the excess is discarded, and so is all that does not fit, with no
more grace, until it has freed half the inbox. Events whose publisher waits for the reader are
*kept*, however full it is. There is no clock here: the owner calls `tick`.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from broker.client.topics.event import Event, RequestEvent
from station_protocol.limits import MIB

TICK_SECONDS = 0.005
GRACE_TICKS = 8
"""Ticks and not time, so that the grace only passes while the reader could have run."""
PACE = 128
"""A reader that takes this many events within the grace is keeping up."""
OVERFILL_BYTES = 16 * MIB


class Inbox:
    """Any thread may take from the left of `events`. All else belongs to the loop."""

    def __init__(self, capacity: int) -> None:
        self.events: deque[Event] = deque()
        self.capacity = capacity
        self.dropped = 0
        self.admitted = 0
        self.arrived = self.unreported_bytes = 0
        self.reported = (0, 0, 0)
        """The `counts` that the station was last told."""
        self._dropped_before = self._kept_until = 0
        self.grace_ticks = GRACE_TICKS
        # A reader only pops, so bytes are reckoned afterwards, by the run: (start, stop, bytes).
        self._runs: deque[tuple[int, int, int]] = deque()
        self._bytes = 0
        self._behind = False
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

    def counts(self) -> tuple[int, int, int]:
        """Arrived, unread and dropped, in this session."""
        return self.arrived, len(self.events), self.dropped - self._dropped_before

    def count_afresh(self) -> None:
        self.arrived, self.reported, self._dropped_before = 0, (0, 0, 0), self.dropped

    def keep_all(self) -> None:
        self._kept_until = self.admitted

    def stop_keeping(self) -> None:
        self._kept_until = 0

    def weigh(self) -> int:
        """The bytes of the runs that have not been read to their end."""
        taken = self.taken
        while self._runs and self._runs[0][1] <= taken:
            self._bytes -= self._runs.popleft()[2]
        return self._bytes

    def admit(self, events: Iterable[Event], count: int, size: int, keep: bool = False) -> None:
        if self.events or size > OVERFILL_BYTES:
            fits = self._places(count, size, keep)
            if not fits:
                self.refuse(events, count)
                return
            events = iter(events)
            self.events.extend(events if fits == count else islice(events, fits))
            _decline(events)
            self._add_run(self.admitted, self.admitted + fits, size * fits // count)
        else:  # The reader has kept up: the case in which latency counts.
            fits = count
            self.events.extend(events)
            self._runs.clear()
            self._runs.append((self.admitted, self.admitted + count, size))
            self._bytes, self._behind, self._ticks, self._pace_mark = size, False, 0, self.admitted
        self.admitted += fits
        self.arrived += count
        self.dropped += count - fits
        self.unreported_bytes += size
        if keep:
            self.keep_all()

    def refuse(self, events: Iterable[Event], count: int) -> None:
        self.arrived += count
        self.dropped += count
        _decline(events)

    def tick(self, forced: bool = False) -> None:
        """Let a moment of an overfull inbox's grace pass.

        `forced` says that the loop turns only because one of our calls made it. A reader that is
        working through its events without a pause loses no grace by that.
        """
        taken, before, self._tick_mark = self.taken, self._tick_mark, self.taken
        if taken - self._pace_mark >= PACE:
            self._ticks, self._pace_mark = 0, taken
        elif not (forced and taken > before):
            self._ticks += 1
            if self._ticks >= self.grace_ticks:
                self.trim()

    def trim(self) -> None:
        """End the grace."""
        while self.overfull:
            self._behind = True
            try:
                _decline([self.events.pop()])
            except IndexError:  # A reading thread has taken them all meanwhile.
                break
            self.admitted -= 1
            self.dropped += 1
        while self._runs and self._runs[-1][1] > self.admitted:
            start, stop, size = self._runs.pop()
            self._bytes -= size
            if start < self.admitted:
                self._add_run(
                    start, self.admitted, size * (self.admitted - start) // (stop - start)
                )

    def _places(self, count: int, size: int, keep: bool) -> int:
        """How many of these events there is room for. An inbox that has room gets a new grace."""
        waiting = len(self.events)
        if waiting <= self.capacity:
            self._ticks, self._pace_mark = 0, self.admitted - waiting
            self._behind = self._behind and waiting > self.capacity // 2
        if (self.weigh() + size > OVERFILL_BYTES or self._behind) and not keep:
            return max(0, min(count, self.capacity - waiting))
        return count

    def _add_run(self, start: int, stop: int, size: int) -> None:
        self._runs.append((start, stop, size))
        self._bytes += size


def _decline(run: Iterable[Event]) -> None:
    for event in run:
        if type(event) is not RequestEvent:  # A run holds only requests, or none.
            return
        event._decline("full")
