"""What needs the owner. Each kind of trouble is read off the answer to one ordinary operation."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

from station_protocol.errors import StationError
from station_protocol.operations.base import Operation
from station_protocol.operations.console import Trouble
from station_protocol.operations.stats import About, DescribeStation, GetStats, Stats
from station_protocol.operations.streams import ListStreams, StreamInfo

_OF_A_KIND = 50


async def find(call: Callable[[Operation[Any]], Awaitable[Any]]) -> list[Trouble]:
    found: list[Trouble] = []
    for op, look in _LOOKS:
        with suppress(StationError):  # With the store down, the first look says so.
            found += list(look(await call(op)))[:_OF_A_KIND]
    return found


def _parts(about: About) -> Iterator[Trouble]:
    for part, up in about.health.items():
        if not up:
            yield Trouble("station", part, f"The {part} is down")


def _subscriptions(stats: Stats) -> Iterator[Trouble]:
    for inbox in (*stats.inboxes, *stats.lost):
        if inbox.dropped:
            deed = "lost events, and has ended" if inbox.ended_at else "has lost events"
            problem = f"{inbox.node} ({inbox.address}) on {inbox.pattern} {deed}"
            yield Trouble("subscription", inbox.connection, problem)


def _groups(streams: list[StreamInfo]) -> Iterator[Trouble]:
    for stream in streams:
        for group in stream.groups:
            subject = f"{stream.name}/{group.name}"
            if group.dead_letters:
                yield Trouble("group", subject, f"{subject} has dead letters")
            if group.missed:
                yield Trouble("group", subject, f"{subject} lost jobs to the stream's limits")


_LOOKS: list[tuple[Operation[Any], Callable[[Any], Iterator[Trouble]]]] = [
    (DescribeStation(), _parts),
    (ListStreams(), _groups),
    (GetStats(), _subscriptions),
]
