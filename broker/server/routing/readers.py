"""Each client with its outlet, for the owner: who is there, who is behind, and who had a loss."""

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import nlargest, nsmallest
from time import time

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher, End
from broker.server.routing.inbox import Inbox
from broker.server.routing.outlet import Outlet
from broker.server.routing.subscription import Subscription
from station_protocol.errors import Forbidden, NotFound
from station_protocol.operations.console import ConnectionInfo
from station_protocol.operations.stats import InboxState, Stats, SubscriptionStats

LISTED_INBOXES = 200
LISTED_SECONDS = 600
"""How long a subscription that ended with a loss stays listed."""
STALLED_SECONDS = 2.0
_INBOXES_OF_ONE = 20


@dataclass(slots=True)
class _Client:
    caller: Caller
    transport: str = ""
    address: str = ""
    end: End = lambda _: None
    id: str = field(default_factory=partial(secrets.token_hex, 4))
    """Not a counter, which would give it to another client after a restart."""
    connected_at: int = field(default_factory=lambda: round(time() * 1000))
    dropped_before: int = 0
    """By its subscriptions that have ended."""


class Readers:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._now = dispatcher.clock.now
        self._started_at = self._now()
        self._outlets: dict[Outlet, _Client] = {}
        self._lost: deque[tuple[float, SubscriptionStats]] = deque(maxlen=LISTED_INBOXES)
        self._cut_off = self._delivered = 0

    def __len__(self) -> int:
        return len(self._outlets)

    def add(self, outlet: Outlet, caller: Caller) -> None:
        self._outlets[outlet] = _Client(caller)
        outlet.on_removed = partial(self._note_loss, outlet)

    def locate(self, outlet: Outlet, transport: str, address: str, end: End) -> None:
        """Say where its client is now, and how to end its connection."""
        client = self._outlets[outlet]
        client.transport, client.address, client.end = transport, address, end

    def remove(self, outlet: Outlet, *, cut_off: bool) -> None:
        outlet.close(cut_off=cut_off)
        del self._outlets[outlet]
        outlet.on_removed = lambda *_: None

    def end(self, connection: str) -> str:
        """Returns its client's name."""
        for client in self._outlets.values():
            if client.id == connection:
                client.end(Forbidden("the station's owner ended this connection"))
                return client.caller.author.name
        raise NotFound(f"this station has no connection {connection!r:.80}; it may have ended")

    def subscriptions(self) -> Iterator[Subscription]:
        """Those of topics, and not of rooms."""
        inboxes = (inbox for outlet in self._outlets for inbox in outlet.inboxes.values())
        return (inbox.subscription for inbox in inboxes if inbox.counted)

    def name_of(self, subscription: Subscription) -> str:
        sink = subscription.sink
        client = self._outlets.get(sink) if isinstance(sink, Outlet) else None
        return client.caller.author.name if client else "another station"

    def names(self) -> dict[str, str]:
        return {each.caller.author.id: each.caller.author.name for each in self._outlets.values()}

    def key_ids(self) -> set[str]:
        return {client.caller.key_id for client in self._outlets.values()}

    def connections(self, keys: dict[str, str], match: str, limit: int) -> list[ConnectionInfo]:
        """`keys` gives the name of each key, by its id."""

        def has_match(outlet: Outlet, client: _Client) -> bool:
            words = [client.id, client.caller.author.name, client.transport, client.address]
            words += [inbox.subscription.pattern for inbox in outlet.inboxes.values()]
            words.append(keys.get(client.caller.key_id, ""))
            return match.casefold() in " ".join(words).casefold()

        def dropped(outlet: Outlet, client: _Client) -> int:
            return client.dropped_before + sum(inbox.lost for inbox in outlet.inboxes.values())

        found = [each for each in self._outlets.items() if not match or has_match(*each)]
        return [
            ConnectionInfo(
                id=client.id,
                name=client.caller.author.name,
                key=keys.get(client.caller.key_id, ""),
                transport=client.transport,
                address=client.address,
                linked=outlet.linked,
                connected_at=client.connected_at,
                subscriptions=len(outlet.inboxes),
                dropped=dropped(outlet, client),
                inboxes=[
                    self._shown(inbox, outlet)
                    for inbox in nlargest(_INBOXES_OF_ONE, outlet.inboxes.values(), key=_behind)
                ],
            )
            for outlet, client in nsmallest(
                limit, found, key=lambda each: (not dropped(*each), each[1].caller.author.name)
            )
        ]

    def delivered(self) -> int:
        inboxes = (inbox for outlet in self._outlets for inbox in outlet.inboxes.values())
        held = sum(inbox.delivered for inbox in inboxes if inbox.sent and inbox.counted)
        # A client may yet discard an event that had a slot, for its bytes. A counter never falls.
        self._delivered = max(self._delivered, self._dispatcher.counters.delivered + held)
        return self._delivered

    def stats(self, engine: str) -> Stats:
        now, counters = self._now(), self._dispatcher.counters
        inboxes = [(inbox, outlet) for outlet in self._outlets for inbox in outlet.inboxes.values()]
        counted = [inbox for inbox, _ in inboxes if inbox.counted]
        worst = nlargest(LISTED_INBOXES, inboxes, key=lambda each: _behind(each[0]))
        linked = sum(outlet.linked for outlet in self._outlets)
        return Stats(
            engine=engine,
            uptime_seconds=now - self._started_at,
            connections=linked,
            subscriptions=len(inboxes),
            published=counters.published,
            published_bytes=counters.published_bytes,
            delivered=self.delivered(),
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

    def _note_loss(self, outlet: Outlet, inbox: Inbox, cut_off: bool) -> None:
        """One that is cut off also loses all that it was not known to have read."""
        if inbox.counted and (lost := inbox.lost + inbox.depth * cut_off):
            shown = replace(self._shown(inbox, outlet), depth=0, dropped=lost)
            state: InboxState = "lost" if cut_off else "closed"
            shown = replace(shown, state=state, ended_at=round(time() * 1000))
            self._lost.appendleft((self._now(), shown))
            self._outlets[outlet].dropped_before += lost
            self._cut_off += cut_off

    def _shown(self, inbox: Inbox, outlet: Outlet) -> SubscriptionStats:
        client = self._outlets[outlet]
        return SubscriptionStats(
            node=client.caller.author.name,
            connection=client.id,
            address=client.address,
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


def _behind(inbox: Inbox) -> tuple[int, int]:
    return inbox.depth, inbox.lost
