"""The story with whole stations in one loop, on links in memory and a virtual clock.

The seed fixes the faults and the work. The stores' threads are real, so it does not fix each step.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

from broker import Node, Station
from broker.client.connection.connection import Connection
from broker.client.connection.login import Dialler
from broker.server.store.threaded import ThreadedStore
from broker.transport.clock import Clock
from chaos.outcome import Outcome, Plan
from chaos.simulation.network import Route
from chaos.simulation.virtual import VirtualTime
from chaos.uplinks.story import Story
from station_protocol.urls import Url, parse_url

ROUNDS = 3
"""Enough for each fault to strike once."""


class _Stage:
    longest_cut = 200.0
    """Past the time for which a session is held."""

    def __init__(self, directory: Path, chance: Random) -> None:
        self.directory, self._chance = directory, chance
        self._stations: dict[str, Station] = {}
        self._ways: dict[str, Route] = {}
        """Each leaf's way up, by the secret of its key and by its name."""
        self._routes: list[tuple[str, str | None, Route]] = []

    def locator(self, url: str, *_: object) -> Any:
        return self._ways[parse_url(url).key].locate

    async def start(self, name: str, above: str | None, secret: str | None) -> None:
        url = None
        if above and secret:
            if secret not in self._ways:
                self._ways[secret] = self._ways[name] = self._route(above, name, secret)
            url = Url((Route.target.peer,), secret).reveal()
        station = Station(self.directory / name, port=0, uplink=url)
        await station.start()
        self._stations[name] = station

    async def kill(self, name: str) -> None:
        """Its store is closed in order, but nobody hears a word of it."""
        station, seen = self._stations.pop(name), self._chance.random() < 0.5
        for to, of, route in self._routes:
            if to == name:
                route.cut(client_sees=seen or of is None, station_sees=True)
            elif of == name:
                route.cut(client_sees=True, station_sees=seen)
                route.go_down(2)
        await station.close()

    async def connect(self, name: str) -> Node:
        route = self._route(name, None, parse_url(self._stations[name].owner_url).key)
        connection = Connection(Dialler(route.locate, False), 60, "drop", Clock.real())
        await connection.start()
        return Node(connection)

    async def partition(self, leaf: str, seconds: float) -> None:
        self._ways[leaf].go_down(seconds)
        await asyncio.sleep(seconds * self._chance.random())  # So that faults overlap.

    async def move(self, leaf: str) -> None:
        sees = [self._chance.random() < 0.5 for _ in range(2)]
        self._ways[leaf].cut(client_sees=sees[0], station_sees=sees[1])

    def _route(self, to: str, of: str | None, secret: str) -> Route:
        def sessions() -> Any:
            return self._stations[to]._state().server.sessions if to in self._stations else None

        route = Route(Url((Route.target.peer,), secret), sessions, Clock.real(), self._chance)
        self._routes.append((to, of, route))
        return route


@contextmanager
def _virtual_time() -> Iterator[None]:
    """It stands still while a store works."""
    stores: list[ThreadedStore] = []
    start = ThreadedStore._start
    time = VirtualTime(0, lambda: any(each._reads or not each._idle.is_set() for each in stores))
    with (
        patch.object(ThreadedStore, "_start", lambda self: stores.append(self) or start(self)),
        patch("broker.transport.clock.monotonic", lambda: time.now),
        time.running(),
    ):
        yield


def simulate(plan: Plan, world: str, rounds: int = ROUNDS) -> Outcome:
    """Any error in the log breaks a promise."""
    outcome, chance = Outcome(world), plan.chance(world)
    complaints = logging.Handler(logging.ERROR)
    complaints.emit = lambda record: outcome.broken.append(complaints.format(record))

    async def main() -> None:
        stage = _Stage(plan.new_directory(), chance)
        with _virtual_time(), patch("broker.server.uplink.leaf.locator", stage.locator):
            await Story(stage, chance, outcome).play(rounds)

    logging.root.addHandler(complaints)
    try:
        asyncio.run(main())
    finally:
        logging.root.removeHandler(complaints)
    return outcome
