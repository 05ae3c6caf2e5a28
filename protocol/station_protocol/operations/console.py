"""What the owner can see and do at the station that answers. Times are unix milliseconds."""

from functools import partial
from typing import Annotated, Literal

import msgspec

from station_protocol.arguments import check_chars
from station_protocol.operations.base import Operation, by, operation, whole
from station_protocol.operations.stats import SubscriptionStats
from station_protocol.topics import check_pattern

LISTED = 1000
REST = "(the rest)"


class Branch(msgspec.Struct, frozen=True, kw_only=True):
    """A topic with all that is below it. `rate` is events a second, and `events` their total.

    `below` counts the topics under it, or else the patterns. The lists hold a few names. A last
    branch, `(the rest)`, sums up those past `limit` and those too many to be counted apart.
    """

    name: str
    rate: float
    events: int
    below: int
    publishers: list[str] = []
    subscriptions: int = 0
    subscribers: list[str] = []


@operation("topics.list", "GET /topics", "topics list", load="none")
class ListTopics(Operation[list[Branch]], frozen=True):
    """The topics one level `under` a topic, with their rates, publishers and subscribers.

    Events are counted only while somebody looks, so the first look takes a second.
    """

    under: Annotated[str, by(lambda under: under and check_pattern(under))] = ""
    limit: Annotated[int, whole(1, LISTED)] = 100


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """An event or a request. `text` shows its payload, or with `cut` the start of it."""

    number: int
    seen_at: int
    topic: str
    sender: str
    request: bool
    headers: dict[str, str]
    size: int
    text: str
    cut: bool


class Sample(msgspec.Struct, frozen=True):
    """`seen` events have matched since `started_at`. A gap in the numbers was passed over."""

    events: list[Sighting]
    seen: int
    started_at: int


@operation("topics.watch", "GET /topics/{pattern}/sample", "topics watch", load="none")
class WatchTopics(Operation[Sample], frozen=True):
    """Up to 50 a second of the events that match, numbered `after` the last that you had.

    Watching starts with the first call. It is no subscription: it answers no request, and no
    publisher waits for it.
    """

    pattern: Annotated[str, by(check_pattern)]
    after: int = 0


class ConnectionInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A client. Without `linked`, its session waits for it to come back.

    `address` is a host and port, or a local process. `dropped` is over all its subscriptions, past
    ones too, and `inboxes` lists the 20 that are most behind.
    """

    id: str
    name: str
    key: str
    transport: str
    address: str
    linked: bool
    connected_at: int
    subscriptions: int
    dropped: int
    inboxes: list[SubscriptionStats]


@operation("connections.list", "GET /connections", "connections list", load="none")
class ListConnections(Operation[list[ConnectionInfo]], frozen=True):
    """The clients, those with losses first. With `match`, those whose row has that text."""

    match: Annotated[str, partial(check_chars, max_chars=200, blank=True)] = ""
    limit: Annotated[int, whole(1, LISTED)] = 200


@operation(
    "connections.end",
    "DELETE /connections/{connection}",
    "connections end",
    load="none",
    repeatable=False,
)
class EndConnection(Operation[None], frozen=True):
    """End a client's connection, and tell it why. Its key stays good until you revoke it."""

    connection: str


class Rates(msgspec.Struct, frozen=True):
    """Each is for one second, on average since the sample before."""

    sampled_at: int
    published: float
    delivered: float
    dropped: float
    room_entries: float


@operation("station.history", "GET /stats/history", "history", load="none")
class GetHistory(Operation[list[Rates]], frozen=True):
    """The rates of the last ten minutes, the oldest first."""


class MeshStation(msgspec.Struct, frozen=True):
    """`backlog_bytes` were sent to it and are not confirmed yet."""

    address: str
    state: Literal["up", "joining", "lost"]
    subscriptions: int = 0
    backlog_bytes: int = 0


@operation("mesh.list", "GET /mesh", "mesh", load="none")
class ListMesh(Operation[list[MeshStation]], frozen=True):
    """The other stations of the mesh, with those that went without a farewell."""


class Trouble(msgspec.Struct, frozen=True):
    """`subject` is a connection's id, `STREAM/GROUP`, or the name of what else it is about.

    `state` says it in a word or two, and `problem` in a sentence that stays while the trouble does.
    """

    kind: Literal["station", "subscription", "group", "queue", "uplink", "agent"]
    subject: str
    state: str
    problem: str


@operation("station.trouble", "GET /trouble", "trouble")
class ListTrouble(Operation[list[Trouble]], frozen=True):
    """What needs the owner: damage, losses, stuck or failing work, and links that are down."""
