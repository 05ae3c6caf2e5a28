"""Telling the station how full the inboxes are, without a cost for each event that is read.

Queue groups and waiting publishers depend on it, so their inboxes are *watched*: reported within
milliseconds. The others are reported a few times a second, for the owner's view.
"""

from itertools import islice

from broker.client.connection.connection import Connection
from broker.client.topics.inbox import Inbox
from broker.transport.clock import Alarm
from station_protocol import frames
from station_protocol.limits import KIB

SOON_SECONDS, LATER_SECONDS = 0.005, 0.25
_MARK_BYTES = 256 * KIB
_IN_ONE_FRAME = 4096


class Reports:
    def __init__(self, connection: Connection) -> None:
        self.active: dict[Inbox, None] = {}
        """Those that hold events, or have changed since they were reported."""
        self._connection = connection
        self._watched: dict[Inbox, int] = {}
        """Of those, the ones that are looked at soon, each with the looks that it has left."""
        self._soon, self._later = Alarm(connection.clock), Alarm(connection.clock)

    def arrived(self, inbox: Inbox) -> None:
        self.active[inbox] = None
        if self._later.timer is None:
            self._later.set(LATER_SECONDS, self.send_all)
        if inbox.watched:
            self._watched[inbox] = round(LATER_SECONDS / SOON_SECONDS)
            if self._soon.timer is None:
                self._soon.set(SOON_SECONDS, self._look)

    def drained(self, inbox: Inbox) -> None:
        """A watched reader has run out of events. If it has made much room, say so at once."""
        arrived, unread, _ = inbox.reported
        cleared = inbox.arrived - arrived + unread
        if 4 * cleared >= inbox.capacity or inbox.unreported_bytes >= _MARK_BYTES:
            self._send([inbox])

    def send_all(self) -> None:
        active = list(self.active)
        self.active = {each: None for each in active if each.events and each.ended is None}
        for inbox in self._send(active):
            if inbox.watched:
                self.arrived(inbox)
        if self.active:
            self._later.set(LATER_SECONDS, self.send_all)

    def repeat(self, inboxes: list[Inbox]) -> None:
        """A report may have been lost with the last link."""
        self._send(inboxes, again=True)

    def close(self) -> None:
        self._soon.cancel()
        self._later.cancel()

    def _look(self) -> None:
        watched = self._watched
        self._watched = {each: left - 1 for each, left in watched.items() if left and each.events}
        for inbox in self._send(list(watched)):
            self.arrived(inbox)
        if self._watched:
            self._soon.set(SOON_SECONDS, self._look)

    def _send(self, inboxes: list[Inbox], *, again: bool = False) -> list[Inbox]:
        """Report those that have changed, and return them."""
        news = []
        for inbox in inboxes:
            counts = inbox.counts()
            if counts != inbox.reported or (again and inbox.arrived):
                inbox.reported, inbox.unreported_bytes = counts, 0
                news.append(inbox)
        rows, session = ((each.number, *each.reported) for each in news), self._connection.latest
        while session is not None and (part := list(islice(rows, _IN_ONE_FRAME))):
            session.send(frames.Inboxes(part))
        return news
