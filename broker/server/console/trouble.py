"""What needs the owner. Each kind of trouble is read off the answer to one ordinary operation."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from time import time
from typing import Any

from station_protocol.errors import StationError
from station_protocol.operations.base import Operation
from station_protocol.operations.console import ListMesh, MeshStation, Trouble
from station_protocol.operations.presence import Agent, ListAgents
from station_protocol.operations.stats import About, DescribeStation, GetStats, Stats
from station_protocol.operations.streams import ListStreams, StreamInfo
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo

STUCK_SECONDS = 60
_OF_A_KIND = 50


async def find(call: Callable[[Operation[Any]], Awaitable[Any]]) -> list[Trouble]:
    found: list[Trouble] = []
    for op, look in _LOOKS:
        with suppress(StationError):  # With the store down, the first look says so.
            found += list(dict.fromkeys(look(await call(op))))[:_OF_A_KIND]
    return found


def _parts(about: About) -> Iterator[Trouble]:
    for problem in about.problems:
        yield Trouble("station", "store", "Store", problem[:1].upper() + problem[1:])
    for part, up in about.health.items():
        if not up and not (part == "store" and about.problems):
            yield Trouble("station", part, "Down", f"This station's {part} is down")


def _mesh(stations: list[MeshStation]) -> Iterator[Trouble]:
    for each in stations:
        if each.state == "lost":
            problem = f"The station at {each.address} is out of reach"
            yield Trouble("uplink", each.address, "Lost", problem)


def _uplinks(uplinks: list[UplinkInfo]) -> Iterator[Trouble]:
    for each in uplinks:
        name = f"The uplink {'to' if each.side == 'above' else 'from'} {each.name}"
        if each.state != "up":
            yield Trouble("uplink", each.name, each.state.title(), f"{name} is {each.state}")
        if each.missed or each.lost:
            yield Trouble("uplink", each.name, "Loss", f"{name} has lost events or records")
        for stream, crossing in each.streams.items():
            if crossing.error and each.state == "up":
                yield Trouble("uplink", each.name, "Stuck", f"{name} does not carry {stream}")


def _groups(streams: list[StreamInfo]) -> Iterator[Trouble]:
    for stream in streams:
        for group in stream.groups:
            subject = stream.name if stream.queue else f"{stream.name}/{group.name}"
            still = group.lag and time() - group.moved_at / 1000 > STUCK_SECONDS
            # With a worker that holds nothing, the jobs are not due yet.
            held = group.oldest_held > STUCK_SECONDS
            for holds, state, problem in (
                (still and held, "Stuck", "holds jobs, and has finished none for over a minute"),
                (still and not (group.workers or held), "Stuck", "has jobs, and no worker"),
                (group.dead_letters, "Failing", "has jobs that failed for good"),
                (group.missed, "Loss", "lost jobs to its stream's limits"),
            ):
                if holds:
                    yield Trouble(
                        "queue" if stream.queue else "group", subject, state, f"{subject} {problem}"
                    )


def _agents(agents: list[Agent]) -> Iterator[Trouble]:
    for each in agents:
        if each.problem and each.state != "held" and not each.revoked:  # A brake shows by itself.
            yield Trouble("agent", each.name, "Failed", f"{each.name}'s last run: {each.problem}")


def _subscriptions(stats: Stats) -> Iterator[Trouble]:
    for inbox in (*stats.inboxes, *stats.lost):
        if inbox.dropped:
            problem = f"{inbox.node} ({inbox.address}) has lost events on {inbox.pattern}"
            yield Trouble("subscription", inbox.connection, "Loss", problem)


_LOOKS: list[tuple[Operation[Any], Callable[[Any], Iterator[Trouble]]]] = [
    (DescribeStation(), _parts),
    (ListMesh(), _mesh),
    (ListUplinks(), _uplinks),
    (ListStreams(), _groups),
    (ListAgents(), _agents),
    (GetStats(), _subscriptions),
]
