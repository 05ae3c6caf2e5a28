"""A station's part in a mesh: it stays connected to NATS, and carries the roster's packets."""

import asyncio
import logging
import random
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from broker.server.core.janitor import Janitor
from broker.server.mesh.messages import Farewell, Packet
from broker.server.mesh.nats_client import EVERYONE, NatsClient, NatsConnection
from broker.server.mesh.roster import Roster
from broker.server.mesh.traffic import ANSWER_SECONDS
from broker.server.routing.dispatcher import Dispatcher
from broker.server.store.base import Store
from station_protocol.errors import StationError, Unauthorized
from station_protocol.urls import Url

log = logging.getLogger("broker.cluster")

_BEATS_OF_SILENCE = 5
_RETRY_SECONDS = 0.25
_GREETING = b"hello"
_ROLL_CALL = "roll call"


class Backplane:
    def __init__(self, url: str, store: Store, dispatcher: Dispatcher) -> None:
        self._output, self._tried = asyncio.Event(), asyncio.Event()
        self._roster = Roster(secrets.token_bytes(8), dispatcher, self._output.set, self._changed)
        self.traffic = self._roster.traffic
        self._nats = NatsClient(url, f"station.{store.lineage}", self._roster.station)
        self._store, self._counters = store, dispatcher.counters
        # Well within a client's patience, so that the mesh has settled when clients fail over.
        self._silence = dispatcher.limits.silence_seconds / 3
        self._beat_seconds = self._silence / _BEATS_OF_SILENCE
        self._roll_call, self._told = Janitor(self._answer_roll_call), 0
        self._connection: NatsConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._trouble: StationError | None = None
        self._announced: Url | None = None
        self._on_change: Callable[[Url], None] | None = None
        store.listen(_ROLL_CALL, self._heard_of)

    async def start(self, own_url: Url, on_change: Callable[[Url], None]) -> None:
        """Returns once the other stations' subscriptions are known, or NATS is found to be down.

        After cancelling it, call `close`.
        """
        self._roster.own_url = self._announced = own_url
        self._on_change = on_change
        self._task = asyncio.create_task(self._stay_connected())
        await self._tried.wait()
        if isinstance(self._trouble, Unauthorized):
            raise self._trouble
        self._roster.serving = True
        self._roll_call.start(self._beat_seconds)

    async def close(self) -> None:
        """Cancelling makes the other stations take it for a crash."""
        task, connection = self._task, self._connection
        self._task = self._on_change = self._connection = None
        try:
            if connection is not None:
                self.traffic.tell_all(Farewell())
                with suppress(Exception):
                    await self._write(connection)
                    await connection.round_trip(ANSWER_SECONDS)
        finally:
            while task and task.cancel():  # nats-py can swallow a cancellation.
                await asyncio.wait([task], timeout=ANSWER_SECONDS)
            await self._roll_call.close()
            await self._answer_roll_call()

    def move_to(self, own_url: Url) -> None:
        """The other stations learn of it when their link to this one next begins."""
        self._roster.own_url = own_url
        self._changed()

    async def healthy(self) -> bool:
        """Whether NATS answers and the mesh has been joined. It never waits."""
        return self.traffic.joined

    async def _stay_connected(self) -> None:
        while True:
            try:
                async with self._nats.connected(_report) as connection:
                    await self._use(connection)
            except StationError as trouble:
                if self._trouble is None or trouble.code != self._trouble.code:
                    log.warning("%s; topics reach only this station's clients", trouble.message)
                self._trouble = trouble
            except Exception as error:
                _report(error)
            self._tried.set()
            await asyncio.sleep(_RETRY_SECONDS * random.uniform(0.5, 1))

    async def _use(self, connection: NatsConnection) -> None:
        self._connection, self._roster.knows_all = connection, False
        tasks: list[asyncio.Task[object]] = []
        try:
            await connection.listen(self._roster.station, self._receive)
            await connection.listen(EVERYONE, self._greeted)
            work = (self._keep_writing(connection), self._beat(connection), self._watch(connection))
            tasks += map(asyncio.create_task, (*work, connection.ended.wait()))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            raise ConnectionError("it hung up")
        finally:
            self._connection = None
            connection.ended.set()
            self._roster.forget_all()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_writing(self, connection: NatsConnection) -> None:
        while self._connection is connection:
            await self._write(connection)
            await self._output.wait()
        await connection.ended.wait()  # Nothing may follow a farewell.

    async def _write(self, connection: NatsConnection) -> None:
        self._output.clear()
        for station, data in self._roster.take_packets(connection.largest):
            await connection.send(station, data)

    async def _beat(self, connection: NatsConnection) -> None:
        for beat in count():
            if self._connection is connection:
                await connection.send(EVERYONE, _GREETING)
            await asyncio.sleep(self._beat_seconds)
            self._roster.beat(_BEATS_OF_SILENCE)
            if beat:  # Those who were greeted have had their time to answer.
                self._met_all()
            if beat > _BEATS_OF_SILENCE:  # One whose opening cannot be read must not hold up start.
                self._tried.set()

    async def _watch(self, connection: NatsConnection) -> None:
        while not connection.ended.is_set():
            await connection.round_trip(self._silence)
            await asyncio.sleep(self._beat_seconds)

    async def _answer_roll_call(self) -> float:
        """One that has routed events says so through the store, which reaches where NATS may not.

        Without this, a subscription would never learn of a station that is cut off until its end.
        """
        station, published = self._roster.station, self._counters.published
        if published != self._told:
            with suppress(StationError):  # The store reports its own trouble, and we try again.
                await self._store.write(station, lambda tx: tx.announce(_ROLL_CALL, station))
                self._told = published
        return self._beat_seconds

    def _heard_of(self, station: str | None, _: object) -> None:
        if station and self.traffic.joined:  # Otherwise each subscription has had its interruption.
            self._roster.miss(station)

    def _greeted(self, station: str, _: bytes) -> None:
        if self._connection is not None:
            self._roster.meet(station)

    def _receive(self, station: str, data: bytes) -> None:
        if self._connection is None:
            return
        if packet := Packet.parse(data):
            self._roster.receive(station, packet)
        elif station == EVERYONE:
            self._met_all()
        else:
            self._roster.lose(station, "it is not connected to NATS")

    def _met_all(self) -> None:
        if not self.traffic.joined:
            self._roster.knows_all = True
            self._changed()

    def _changed(self) -> None:
        roster = self._roster
        ready = roster.knows_all and all(peer.url for peer in roster.peers.values())
        if ready and self._connection is not None and not self.traffic.joined:
            if self._trouble is not None:
                log.warning("NATS is back")
            self._trouble, self.traffic.joined = None, True
            self._tried.set()
        if self._on_change is not None and (url := roster.url) != self._announced:
            try:
                self._on_change(url)
                self._announced = url
            except StationError as error:
                log.warning("cannot record the mesh's URL: %s", error.message)


def _report(error: Exception) -> None:
    log.error("the backplane failed, and starts again", exc_info=error)
