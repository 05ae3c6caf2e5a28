"""What a station is doing, for its owner."""

from typing import Literal

import msgspec

from station_protocol.operations.base import Operation, operation

InboxState = Literal["ok", "behind", "full", "stalled", "away", "lost", "closed"]
"""`stalled`: it has events and takes none. `away`: it has no link. `lost`: it was cut off."""


class SubscriptionStats(msgspec.Struct, frozen=True):
    """`depth` is the events that it is not known to have read, wherever they are."""

    node: str
    pattern: str
    group: str | None
    capacity: int
    depth: int
    dropped: int
    state: InboxState = "ok"
    connection: str = ""
    address: str = ""
    ended_at: int | None = None


class Stats(msgspec.Struct, frozen=True):
    """Counters run from the station's start. `inboxes` lists the subscriptions most behind.

    An event is `routed` once for each subscription that it matches, and is then `delivered`,
    `dropped`, or still on its way. `lost` lists the subscriptions that lately ended with a loss.
    """

    engine: str
    uptime_seconds: float
    connections: int
    subscriptions: int
    published: int
    published_bytes: int
    delivered: int
    dropped: int
    room_entries: int
    inbox_depth: int
    inboxes: list[SubscriptionStats]
    routed: int = 0
    held_sessions: int = 0
    waiting_bytes: int = 0
    stalled_readers: int = 0
    lost_readers: int = 0
    lost: list[SubscriptionStats] = []


class About(msgspec.Struct, frozen=True):
    """`url` holds no key, and names every station of the mesh. `health` is by part, as /healthz."""

    version: str
    engine: str
    url: str
    http_url: str | None
    health: dict[str, bool]
    problems: list[str] = []


@operation("station.describe", "GET /station", "doctor", right="any key", load="none")
class DescribeStation(Operation[About], frozen=True):
    """What any key may know of the station that answers."""


@operation("station.stats", "GET /stats", "stats", load="none")
class GetStats(Operation[Stats], frozen=True):
    """The counters of the station that answers. Needs the owner's key."""
