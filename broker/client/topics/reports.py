"""Telling the station how full the inboxes are, without a cost for each event that is read.

Queue groups and waiting publishers depend on it, so their subscriptions are *watched*: reported
within milliseconds. The others are reported a few times a second, for the owner's view.
"""

from itertools import islice

from broker.client.connection.session import Session
from broker.client.topics.subscription import Subscription
from broker.transport.clock import Alarm, Clock
from station_protocol import frames
from station_protocol.limits import KIB

SOON_SECONDS, LATER_SECONDS = 0.005, 0.25
_MARK_BYTES = 256 * KIB
_IN_ONE_FRAME = 4096

Counts = tuple[int, int, int]
"""Arrived, unread and dropped."""


class Reports:
    def __init__(self, clock: Clock) -> None:
        self.session: Session | None = None
        self._active: dict[Subscription, None] = {}
        """Those that hold events, or have changed since they were reported."""
        self._watched: dict[Subscription, int] = {}
        """Of those, the ones that are looked at soon, each with the looks that it has left."""
        self._soon, self._later = Alarm(clock), Alarm(clock)

    def arrived(self, subscription: Subscription) -> None:
        self._active[subscription] = None
        if self._later.timer is None:
            self._later.set(LATER_SECONDS, self.send_all)
        if subscription._watched:
            self._watch(subscription)

    def drained(self, subscription: Subscription) -> None:
        """A watched reader has run out of events. If it has made much room, say so at once."""
        inbox = subscription._inbox
        arrived, unread, _ = inbox.reported
        cleared = inbox.arrived - arrived + unread
        if 4 * cleared >= inbox.capacity or inbox.unreported_bytes >= _MARK_BYTES:
            self._send([subscription])

    def send_all(self) -> None:
        active, self._active = self._active, {}
        for subscription in self._send(list(active)):
            if subscription._watched:
                self._watch(subscription)
        self._active = {each: None for each in active if each._events and each._ended is None}
        if self._active:
            self._later.set(LATER_SECONDS, self.send_all)

    def repeat(self, subscriptions: list[Subscription]) -> None:
        """A report may have been lost with the last link."""
        self._send(subscriptions, again=True)

    def close(self) -> None:
        self._soon.cancel()
        self._later.cancel()

    def _watch(self, subscription: Subscription) -> None:
        self._watched[subscription] = round(LATER_SECONDS / SOON_SECONDS)
        if self._soon.timer is None:
            self._soon.set(SOON_SECONDS, self._look)

    def _look(self) -> None:
        watched = self._watched
        self._watched = {each: left - 1 for each, left in watched.items() if left and each._events}
        for subscription in self._send(list(watched)):
            self._watch(subscription)
        if self._watched:
            self._soon.set(SOON_SECONDS, self._look)

    def _send(
        self, subscriptions: list[Subscription], *, again: bool = False
    ) -> list[Subscription]:
        """Report those that have changed, and return them."""
        news: dict[Subscription, Counts] = {}
        for each in subscriptions:
            inbox = each._inbox
            counts = inbox.counts()
            if counts != inbox.reported or (again and inbox.arrived):
                news[each] = inbox.reported = counts
                inbox.unreported_bytes = 0
        rows = ((each._number, *counts) for each, counts in news.items())
        while self.session is not None and (part := list(islice(rows, _IN_ONE_FRAME))):
            self.session.send(frames.Inboxes(part))
        return list(news)
