"""What a station is doing, for its owner."""

import msgspec

from station_protocol.operations.base import Operation


class SubscriptionStats(msgspec.Struct, frozen=True):
    """`depth` and `dropped` add the station's inbox to the client's, as it last reported it."""

    node: str
    pattern: str
    group: str | None
    capacity: int
    depth: int
    dropped: int


class Stats(msgspec.Struct, frozen=True):
    """Counters run from the station's start. `inboxes` lists the subscriptions most behind."""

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


class About(msgspec.Struct, frozen=True):
    """`url` holds no key, and names every station of the mesh. `health` is by part, as /healthz."""

    version: str
    engine: str
    url: str
    http_url: str | None
    health: dict[str, bool]


class DescribeStation(Operation[About], frozen=True):
    """What any key may know of the station that answers."""

    op = "station.describe"


class GetStats(Operation[Stats], frozen=True):
    """The counters of the station that answers. Needs the owner's key."""

    op = "station.stats"
