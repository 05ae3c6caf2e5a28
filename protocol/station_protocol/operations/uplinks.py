"""Uplinks: their state, and what a leaf asks of the station above it."""

from typing import Annotated, Literal

import msgspec

from station_protocol.operations.base import Operation
from station_protocol.uplinks import Id, StreamUplink, Words

LEVELS = 16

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


class ListUplinks(Operation[list[UplinkInfo]], frozen=True):
    """This station's own uplink, and then its leaves in order of name.

    A key that may not subscribe to everything learns only the state of the first.
    """

    op = "uplinks.list"
    right = "any key"
    route = "GET /uplinks"
    command = "uplinks"


class TraceUplinks(Operation[None], frozen=True):
    """Each station adds its own id and name to `path`, and asks the one above it.

    One that finds its id there already answers with a `conflict`, which names the cycle.
    """

    op = "uplink.trace"
    right = "leaf"
    load = "none"
    path: Annotated[list[tuple[Id, Words]], msgspec.Meta(min_length=1, max_length=LEVELS)]
