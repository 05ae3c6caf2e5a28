"""Each client's outlet, for the owner's view: who is behind, and who was cut off with a loss."""

from collections import deque
from functools import partial
from heapq import nlargest

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.inbox import Inbox
from broker.server.routing.outlet import Outlet
from station_protocol.operations.stats import InboxState, Stats, SubscriptionStats

LISTED_INBOXES = 200
LISTED_SECONDS = 600
"""How long a reader that was cut off stays listed."""
STALLED_SECONDS = 2.0


class Readers:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._now = dispatcher.clock.now
        self._started_at = self._now()
        self._outlets: dict[Outlet, Caller] = {}
        self._lost: deque[tuple[float, SubscriptionStats]] = deque(maxlen=LISTED_INBOXES)
        self._cut_off = self._delivered = 0

    def __len__(self) -> int:
        return len(self._outlets)

    def add(self, outlet: Outlet, caller: Caller) -> None:
        """Its client is online from now on, whenever the outlet is linked."""
        self._outlets[outlet] = caller
        set_online = self._dispatcher.set_online
        outlet.on_linked = partial(set_online, outlet.owner, caller.author, caller.grants)
        outlet.on_linked(True)

    def remove(self, outlet: Outlet, *, cut_off: bool) -> None:
        """Close the outlet. One that is cut off loses all that it was not known to have read."""
        for inbox in outlet.inboxes.values() if cut_off else ():
            if inbox.counted and (lost := inbox.lost + inbox.depth):
                shown = replace(self._shown(inbox, outlet), depth=0, dropped=lost, state="lost")
                self._lost.appendleft((self._now(), shown))
                self._cut_off += 1
        del self._outlets[outlet]
        outlet.on_linked(False)
        outlet.close(cut_off=cut_off)

    def stats(self, engine: str) -> Stats:
        now, counters = self._now(), self._dispatcher.counters
        inboxes = [(inbox, outlet) for outlet in self._outlets for inbox in outlet.inboxes.values()]
        counted = [inbox for inbox, _ in inboxes if inbox.counted]
        worst = nlargest(LISTED_INBOXES, inboxes, key=lambda each: (each[0].depth, each[0].lost))
        linked = sum(outlet.linked for outlet in self._outlets)
        # A client may yet discard an event that had a slot, for its bytes. A counter never falls.
        delivered = counters.delivered + sum(inbox.delivered for inbox in counted)
        self._delivered = max(self._delivered, delivered)
        return Stats(
            engine=engine,
            uptime_seconds=now - self._started_at,
            connections=linked,
            subscriptions=len(inboxes),
            published=counters.published,
            published_bytes=counters.published_bytes,
            delivered=self._delivered,
            dropped=counters.dropped,
            room_entries=counters.room_entries,
            inbox_depth=sum(inbox.depth for inbox, _ in inboxes),
            inboxes=[self._shown(*each) for each in worst],
            routed=counters.routed + sum(inbox.routed for inbox in counted),
            held_sessions=len(self._outlets) - linked,
            waiting_bytes=self._dispatcher.budget.used,
            stalled_readers=sum(self._is_stalled(inbox) for inbox, _ in inboxes),
            lost_readers=self._cut_off,
            lost=[shown for at, shown in self._lost if now - at < LISTED_SECONDS],
        )

    def _shown(self, inbox: Inbox, outlet: Outlet) -> SubscriptionStats:
        return SubscriptionStats(
            node=self._outlets[outlet].author.name,
            pattern=inbox.subscription.pattern,
            group=inbox.subscription.group,
            capacity=inbox.capacity,
            depth=inbox.depth,
            dropped=inbox.lost,
            state=self._state(inbox, outlet),
        )

    def _state(self, inbox: Inbox, outlet: Outlet) -> InboxState:
        if not outlet.linked:
            return "away"
        if self._is_stalled(inbox):
            return "stalled"
        if inbox.depth >= inbox.capacity:
            return "full"
        return "behind" if 2 * inbox.depth >= inbox.capacity else "ok"

    def _is_stalled(self, inbox: Inbox) -> bool:
        return inbox.depth > 0 and self._now() - inbox.moved_at >= STALLED_SECONDS
