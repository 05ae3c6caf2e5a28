"""One seeded world: rounds of work and faults, each followed by a calm and an audit."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from itertools import count
from random import Random

from broker import Limits, NoResponders, Subscription, Unreachable
from broker.server.sessions.sessions import Sessions
from broker.transport.clock import Clock
from chaos.simulation.books import LOOSE, PACED, Account, Books
from chaos.simulation.client import Client
from chaos.simulation.network import Route
from chaos.simulation.station import Station
from chaos.simulation.virtual import VirtualTime
from station_protocol.errors import Unavailable
from station_protocol.limits import KIB, MIB
from station_protocol.urls import Url

CLIENTS = 4
ROUNDS, FAULTS_IN_A_ROUND = 10, 10
_CALM_SECONDS = 45
"""Enough to notice a silent cut, and to redial after an outage."""
_UNSEEN_SECONDS = 21
_SAFE_HARM = 90
"""A client that has been kept away for less must still have its session."""


class Grade(IntEnum):
    BRIEF = 0
    """Nobody is away for long: no request may fail, and no event of a waiting publisher drop."""
    LONG = 1
    """Every session can be resumed, so each count is exact."""
    FATAL = 2
    """The station may restart, and sessions may expire."""


def simulate(seed: str, rounds: int = ROUNDS) -> Books:
    """The same seed gives the same `trace`. Any error in the log breaks a promise."""
    books, before = Books(), random.getstate()
    complaints = logging.Handler(logging.WARNING)
    complaints.emit = lambda record: books.broken.append(complaints.format(record))
    complaints.addFilter(lambda record: record.levelno >= logging.ERROR or record.exc_info)

    async def main() -> None:
        time = VirtualTime()
        with time.running():
            await World(books, Random(seed), time).live(rounds)

    random.seed(seed)  # For the pauses between redials.
    logging.root.addHandler(complaints)
    try:
        asyncio.run(main())
    finally:
        logging.root.removeHandler(complaints)
        random.setstate(before)
    return books


class World:
    def __init__(self, books: Books, chance: Random, time: VirtualTime) -> None:
        def now() -> float:
            time.now += step  # Work takes time, so that turns run out.
            return time.now

        loop, step = asyncio.get_running_loop(), chance.choice((1e-6, 1e-5, 5e-5))
        self._books, self._chance = books, chance
        self._clock = Clock(now, loop.call_soon, loop.call_later)
        self._limits = Limits(
            payload_bytes=128 * KIB,
            publish_window=chance.choice((4 * KIB, 64 * KIB, 2 * MIB)),
            event_window=chance.choice((4 * KIB, 128 * KIB, 4 * MIB)),
            memory_bytes=chance.choice((512 * KIB, 512 * MIB, 512 * MIB)),
        )
        self._storing = chance.choice((0, 0, 0.005))
        self._station: Station | None = None
        self._numbers = count()
        self._clients = [self._new_client() for _ in range(CLIENTS)]
        self._visitors: list[Client] = []
        self._accounts: list[Account] = []
        self._groups = [Account(books, f"the-{kind}-group", (kind,)) for kind in (LOOSE, PACED)]
        self._sentinels: dict[Client, tuple[Subscription, int]] = {}
        """A subscription of each client, and its interruptions before this round."""
        self._restarted = self._overfull = False
        self._over_at = 0.0

    async def live(self, rounds: int) -> None:
        self._start_station()
        try:
            for client in self._clients:
                await self._set_up(client)
            for number in range(1, rounds + 1):
                grade = self._chance.choice(list(Grade))
                await self._round(grade)
                self._audit(grade)
                if self._books.broken:
                    self._books.broken.append(f"that was round {number}, {grade.name.lower()}")
                    return
        finally:
            await self._end()

    def _new_client(self) -> Client:
        number = next(self._numbers)
        url = Url((Route.target.peer,), key=f"client {number}")
        route = Route(url, self._sessions, self._clock, self._chance)
        return Client(number, route, self._clock, self._books, self._chance)

    def _sessions(self) -> Sessions | None:
        return self._station and self._station.sessions

    def _start_station(self) -> None:
        self._station = Station(self._limits, self._clock, self._books.witness, self._storing)
        budget = self._station.dispatcher.budget
        end_fullest = budget.on_overfull

        def overfull() -> None:
            self._overfull = True
            end_fullest()

        budget.on_overfull = overfull

    async def _set_up(self, client: Client) -> None:
        await client.connect()
        kinds = ((LOOSE,), (LOOSE, PACED), (PACED,), (PACED,))[client.number]
        self._accounts.append(account := Account(self._books, f"{client.name}'s reader", kinds))
        self._sentinels[client] = (await client.subscribe(account), 0)
        for group in self._groups:
            if client.number == 0 or self._chance.random() < 0.4:
                await client.subscribe(group, group.name)
        if client.number < 2:
            await client.serve()

    # A round

    async def _round(self, grade: Grade) -> None:
        chance = self._chance
        for _ in range(FAULTS_IN_A_ROUND):
            for _ in range(3):
                self._work(chance.choice(self._clients))
                await asyncio.sleep(10 ** chance.uniform(-4, -1.5))
            name, strike = self._choose_fault(grade)
            self._books.figures[name] += 1
            self._books.note(self._clock.now(), name)
            strike()
            if chance.random() < 0.3:
                await asyncio.sleep(10 ** chance.uniform(-2, 0 if grade is Grade.BRIEF else 1.3))
        await asyncio.sleep(max(self._over_at - self._clock.now(), 0) + _CALM_SECONDS)
        for client in self._clients:
            client.route.on_open = lambda: None
        for _ in range(10):  # A late ambush, or a visitor that has to give up, takes longer.
            if any(each.steps or not each.node.connected for each in self._clients):
                await asyncio.sleep(_CALM_SECONDS)

    def _work(self, client: Client) -> None:
        luck = self._chance.random()
        if luck < 0.55:
            client.begin(client.publish())
        elif luck < 0.75:
            client.begin(client.ask())
        elif luck < 0.83:
            client.begin(client.flush())
        elif luck < 0.9:
            client.begin(client.pass_by())
        elif luck < 0.98:
            client.begin(client.help_out(self._chance.choice(self._groups)), cancellable=False)
        else:
            client.begin(self._visit(), cancellable=False)

    async def _visit(self) -> None:
        """A program that connects, publishes and closes at once."""
        visitor = self._new_client()
        with suppress(Unreachable, Unavailable):
            await visitor.connect()
            self._visitors.append(visitor)
            await visitor.publish()
            if self._chance.random() < 0.5:
                visitor.route.cut(client_sees=True, station_sees=self._chance.random() < 0.5)
            await visitor.node.close()

    # Faults

    def _choose_fault(self, grade: Grade) -> tuple[str, Callable[[], None]]:
        """A fault of the network strikes a client that has a link, or is making one."""
        chance = self._chance
        linked = [each for each in self._clients if any(not end.closed for end in each.route.links)]
        if not linked:
            return "cancellations", self._cancel
        client = chance.choice(linked)
        route, luck, either = client.route, chance.random(), chance.random() < 0.5
        long = grade > Grade.BRIEF and client.harm < _SAFE_HARM - 30 - _UNSEEN_SECONDS
        if grade is Grade.FATAL and luck < 0.1 and self._station is not None:
            return "restarts", partial(self._restart, self._station, killed=either)
        if grade is Grade.FATAL and luck < 0.16:
            seconds = self._limits.resume_seconds + chance.uniform(-10, 30)
            return "outages", partial(route.go_down, self._lasting(client, seconds))
        if long and luck < 0.3:
            self._lasting(client, 0)
            return "silent cuts", partial(route.cut, client_sees=False, station_sees=either)
        if long and luck < 0.38:
            return "outages", partial(route.go_down, self._lasting(client, chance.uniform(0, 30)))
        if long and luck < 0.46:
            seconds = self._lasting(client, chance.uniform(0, 20))
            return "stalls", partial(route.stall, seconds, up=either, down=not either)
        if long and luck < 0.5:
            until = self._clock.now() + self._lasting(client, chance.uniform(0, 10))
            return "stalls", partial(setattr, client, "naps_until", until)
        cut = partial(route.cut, client_sees=True, station_sees=either)
        luck = chance.random()
        if luck < 0.3:
            return "seen cuts", cut
        if luck < 0.5:
            return "seen cuts", partial(self._ambush, route, cut)
        if luck < 0.75:
            up, down = chance.choice(((True, True), (True, False), (False, True)))
            return "stalls", partial(route.stall, chance.uniform(0, 0.2), up=up, down=down)
        return "cancellations", self._cancel

    def _lasting(self, client: Client, seconds: float) -> float:
        client.harm += seconds + _UNSEEN_SECONDS
        self._over_at = max(self._over_at, self._clock.now() + seconds)
        return seconds

    def _ambush(self, route: Route, cut: Callable[[], None]) -> None:
        """Cut the link, and the next one too, at about the time when it resumes the session."""

        def opened() -> None:
            route.on_open = lambda: None
            self._clock.call_later(self._chance.uniform(2, 8) * (route.delay + 0.0003), cut)

        route.on_open = opened
        cut()

    def _cancel(self) -> None:
        """Cancel a read, and a call that is under way."""
        client = self._chance.choice(self._clients)
        self._chance.choice(list(client.readers.values())).cancel()
        if steps := [step for each in self._clients for step in each.steps if each.steps[step]]:
            self._chance.choice(steps).cancel()

    def _restart(self, station: Station, *, killed: bool) -> None:
        async def restart() -> None:
            for client in (self._clients + self._visitors) * killed:
                client.route.cut(client_sees=self._chance.random() < 0.7, station_sees=True)
            await station.sessions.close()
            await asyncio.sleep(self._chance.uniform(0, 2))
            self._start_station()

        self._station, self._restarted = None, True
        self._clients[0].begin(restart(), cancellable=False)

    # The audit

    def _audit(self, grade: Grade) -> None:
        """Nobody has flushed: all must have come to rest by itself."""
        books, require = self._books, self._books.require
        may_drop = grade > Grade.BRIEF or self._limits.memory_bytes < MIB
        for client in self._clients:
            may_lose = self._restarted or self._overfull or client.harm >= _SAFE_HARM
            sentinel, before = self._sentinels[client]
            self._sentinels[client] = (sentinel, sentinel.interruptions)
            interrupted = sentinel.interruptions > before
            require(may_lose or not interrupted, f"{client.name} lost a session that could resume")
            require(client.node.connected, f"{client.name} did not come back")
            require(not client.steps, f"{client.name} still waits in {list(client.steps)}")
            client.settle(may_lose=interrupted)
            for error in client.failures:
                excused = may_drop if isinstance(error, NoResponders) else interrupted
                require(excused, f"a request of {client.name} failed: {error!r}")
            for account, due in client.passing:
                account.settle(may_drop=True, due_at_least=due)
            client.harm, client.failures, client.passing = 0, [], []
        for visitor in self._visitors:
            visitor.settle(may_lose=self._restarted)
        for account in self._accounts + self._groups:
            account.settle(may_drop=may_drop or LOOSE in account.kinds)
        served = [question for client in self._clients for question in client.served]
        require(len(served) == len(set(served)), "a request was served twice")
        self._audit_station()
        self._restarted = self._overfull = False
        self._visitors.clear()
        books.note(self._clock.now())

    def _audit_station(self) -> None:
        assert self._station is not None
        stats, require = self._station.readers.stats(""), self._books.require
        open_ = sum(len(client.node._connection.subscriptions.open) for client in self._clients)
        require(stats.subscriptions == open_, f"{stats.subscriptions} subscriptions, not {open_}")
        require(not (stats.waiting_bytes or stats.inbox_depth), f"the station holds some: {stats}")
        require(stats.routed == stats.delivered + stats.dropped, f"it does not add up: {stats}")
        require(not self._station.dispatcher.requests.open, "the station keeps a request open")

    async def _end(self) -> None:
        for client in self._clients:
            for step in list(client.steps):
                step.cancel()
            await client.node.close()
        await asyncio.sleep(self._limits.resume_seconds + _CALM_SECONDS)
        if self._station is not None:
            self._books.require(not len(self._station.readers), "a session outlived its time")
            await self._station.sessions.close()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        self._books.require(not left, f"tasks outlived their owners: {left}")
