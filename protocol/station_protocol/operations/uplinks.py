"""Uplinks: their state, and what a leaf asks of the station above it."""

from typing import Annotated, Literal

import msgspec

from station_protocol.frames import Count
from station_protocol.operations.base import Cost, Operation, operation
from station_protocol.operations.streams import PATTERNS, OnStream, StoredRun
from station_protocol.runs import declared_count
from station_protocol.uplinks import Id, StreamUplink, Words

LEVELS = 16
TERMS = 64

UplinkState = Literal["up", "down", "refused"]


class UplinkInfo(msgspec.Struct, frozen=True, kw_only=True):
    """One uplink, as one of its ends sees it. `name` is a leaf's key, or the address above.

    It has been in its `state` `since` then, in unix milliseconds; `round_trip` is in seconds.
    `backlog` counts the records that have yet to cross, and `missed` those that never will. `lost`
    counts the events that either end discarded, and `unconfirmed` those that were on their way from
    here when a session ended.
    """

    name: str
    side: Literal["above", "below"]
    state: UplinkState
    since: int | None = None
    round_trip: float | None = None
    backlog: int = 0
    missed: int = 0
    lost: int = 0
    unconfirmed: int = 0
    error: str | None = None
    streams: dict[str, StreamUplink] = {}


@operation("uplinks.list", "GET /uplinks", "uplinks", right="any key")
class ListUplinks(Operation[list[UplinkInfo]], frozen=True):
    """This station's own uplink, and then its leaves in order of name.

    A key that may not subscribe to everything learns only the state of the first.
    """


@operation("uplink.trace", right="leaf", load="none")
class TraceUplinks(Operation[None], frozen=True):
    """Each station adds its own id and name to `path`, and asks the one above it.

    One that finds its id there already answers with a `conflict`, which names the cycle.
    """

    path: Annotated[list[tuple[Id, Words]], msgspec.Meta(min_length=1, max_length=LEVELS)]


class Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a leaf's stream has been forwarded into one stream above. Only the leaf reads it.

    `seqs` has the last seq that was looked at, for each pattern of the stream above. `missed`
    counts the records that could not be sent, and `unheld` those more that no stream above held.
    `stored_at` is the time of the last record, and `terms` has the last seq of each of the leaf's
    recent terms, newest first: by these a leaf that was restored finds where to go on.
    """

    seqs: Annotated[dict[Words, Count], msgspec.Meta(max_length=1024)] = {}
    missed: Count = 0
    unheld: Count = 0
    stored_at: Count = 0
    terms: Annotated[list[tuple[Id, Count]], msgspec.Meta(max_length=TERMS)] = []
    number: Count = 0
    """Rises by one with each step."""


class Holder(msgspec.Struct, frozen=True):
    """A stream above, and those of its patterns that the leaf's key may publish to.

    `others` are the cursors that keys of other names have left for the same source.
    """

    stream: str
    patterns: tuple[str, ...]
    cursor: Cursor
    others: list[Cursor]


@operation("uplink.holders", right="leaf")
class FindHolders(Operation[list[Holder]], frozen=True):
    """The streams that hold any of these topics, and how far `source` has come in each."""

    source: Id
    patterns: Annotated[tuple[Words, ...], msgspec.Meta(max_length=2 * PATTERNS)]


@operation("uplink.forward", right="leaf", load="none")
class Forward(OnStream[None], frozen=True):
    """Store a leaf's records together with their cursor, whose `number` must be the next.

    A cursor without `terms` keeps those that it had.
    """

    source: Id
    cursor: Cursor
    runs: list[StoredRun]

    def cost(self) -> Cost:
        payloads = [run.payloads for run in self.runs]
        return Cost(None, "events", sum(map(declared_count, payloads)), sum(map(len, payloads)))
