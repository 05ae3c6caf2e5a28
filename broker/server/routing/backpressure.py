"""Publishers that wait for one client's full inboxes, and the time after which they stop."""

from collections.abc import Callable

from broker.server.routing.inbox import Inbox
from broker.transport.clock import Alarm, Clock
from station_protocol.runs import Hold

MOST_HOLDS = 100_000


class Backpressure:
    def __init__(self, clock: Clock, seconds: float, on_stall: Callable[[Inbox], None]) -> None:
        self._clock = clock
        self._seconds = seconds
        self._on_stall = on_stall
        self._inboxes: dict[Inbox, None] = {}
        self._holds = 0
        self._alarm = Alarm(clock)

    def waits_for(self, inbox: Inbox) -> bool:
        return inbox.waited_for and self._holds < MOST_HOLDS

    def hold(self, inbox: Inbox, hold: Hold) -> None:
        """The inbox has just taken a run. If that overfills it, the run's publisher must wait."""
        if inbox.depth > inbox.fits:
            if not inbox.holds:
                inbox.held_since = self._clock.now()
                self._inboxes[inbox] = None
                self._alarm.set(self._seconds, self._check)
            inbox.holds.append((inbox.sent + inbox.waiting - inbox.fits, hold))
            hold.count += 1
            self._holds += 1

    def review(self, inbox: Inbox) -> None:
        """Release the runs that now fit."""
        self._release(inbox, inbox.cleared if inbox.depth else None)

    def release_all(self, inbox: Inbox) -> None:
        self._release(inbox, None)

    def _release(self, inbox: Inbox, cleared: int | None) -> None:
        holds = inbox.holds
        while holds and (cleared is None or holds[0][0] <= cleared):
            self._holds -= 1
            holds.popleft()[1].release()
        if not holds:
            self._inboxes.pop(inbox, None)
            if not self._inboxes:
                self._alarm.cancel()

    def _check(self) -> None:
        now, soonest = self._clock.now(), self._seconds
        for inbox in list(self._inboxes):
            left = max(inbox.moved_at, inbox.held_since) + self._seconds - now
            if left > 0.001:
                soonest = min(soonest, left)
            else:
                inbox.waited_for = False
                self._on_stall(inbox)
                self.release_all(inbox)
        if self._inboxes:
            self._alarm.set(soonest, self._check)
