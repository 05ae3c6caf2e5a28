"""A station's part in a mesh: it stays connected to NATS, for the dispatcher and the rooms."""

import asyncio
import logging
import random
import secrets
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import count

from broker.server.core.online import Stay
from broker.server.mesh import messages
from broker.server.mesh.messages import Packet
from broker.server.mesh.nats_client import EVERYONE, NatsClient, NatsConnection
from broker.server.mesh.peer import Peer
from broker.server.mesh.rollcall import RollCall
from broker.server.mesh.roster import Roster
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.subscription import Subscription
from broker.server.store.base import Store
from station_protocol.errors import Forbidden, StationError, Unauthorized
from station_protocol.frames import Reason, Reply
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.console import MeshStation
from station_protocol.runs import compact
from station_protocol.topics import is_room
from station_protocol.urls import Url

log = logging.getLogger("broker.cluster")

_BEATS_OF_SILENCE = 5
_ANSWER_SECONDS = 2.0
_RETRY_SECONDS = 0.25
_GREETING = b"hello"


class Backplane:
    def __init__(self, url: str, store: Store, dispatcher: Dispatcher, limits: Limits) -> None:
        self.tag = secrets.token_bytes(8)
        station = self.tag.hex()
        self._nats = NatsClient(url, f"station.{store.lineage}", station)
        self._dispatcher = dispatcher
        # Well within a client's patience, so that the mesh has settled when clients fail over.
        self._silence = limits.silence_seconds / 3
        self._beat_seconds = self._silence / _BEATS_OF_SILENCE
        self._output = asyncio.Event()
        self._roster = Roster(
            station, dispatcher.router, limits, on_output=self._output.set, on_change=self._changed
        )
        self._roster.on_met, self._roster.on_gone = self._station_met, self._station_gone
        self._roll_call = RollCall(
            station, store, lambda: dispatcher.counters.published, self._heard_of
        )
        self._connection: NatsConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._joined, self._tried = asyncio.Event(), asyncio.Event()
        self._trouble: StationError | None = None
        self._announced: Url | None = None
        self._on_change: Callable[[Url], None] | None = None
        self._responders: dict[str, Callable[[bytes], bytes]] = {}
        self._questions = count()
        self._answers: dict[int, list[bytes]] = {}
        dispatcher.mesh = self
        dispatcher.online.listeners.append(self._tell_presence)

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
        self._task = self._on_change = None
        if task is None:
            return
        try:
            if connection is not None:
                for peer in self._roster.peers.values():
                    peer.send(messages.Farewell())
                self._connection = None
                with suppress(Exception):
                    await self._write(connection)
                    await connection.round_trip(_ANSWER_SECONDS)
        finally:
            while task.cancel():  # nats-py can swallow a cancellation.
                await asyncio.wait([task], timeout=_ANSWER_SECONDS)
            await self._roll_call.close()

    def move_to(self, own_url: Url) -> None:
        """The other stations learn of it when their link to this one next begins."""
        self._roster.own_url = own_url
        self._changed()

    async def healthy(self) -> bool:
        """Whether NATS answers and the mesh has been joined. It never waits."""
        return self._joined.is_set()

    # For the dispatcher

    def stations(self) -> list[MeshStation]:
        lost = [MeshStation(where, "lost") for where in self._roster.lost]
        return lost + [peer.describe() for peer in self._roster.peers.values()]

    def subscribe(self, subscription: Subscription) -> None:
        if not is_room(subscription.pattern):  # Each station reads the rooms from the store.
            self._roster.local.add(subscription)
            if not self._joined.is_set():
                subscription.sink.interrupt(subscription.id)

    def unsubscribe(self, subscription: Subscription, then: Callable[[], None] | None) -> None:
        if not is_room(subscription.pattern):
            forget = self._roster.local.remove(subscription)
            if then is None:
                forget()
            else:
                self.settle(None, forget)
        if then is not None:
            self.settle(None, then)

    def vacancy_changed(self, member: Subscription) -> None:
        self._roster.local.tell_vacancy(member)

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> None:
        peer = self._asker(reply.reply_to)
        if peer is None:
            return
        if peer.full:
            self.decline(reply.reply_to, owner, "gone")
        else:
            fields = (grants.serve, sender, owner, reply.headers, reply.error, reply.source)
            peer.send(messages.Reply(reply.reply_to, reply.payloads, *fields), len(reply.payloads))

    def decline(self, reply_to: bytes, owner: Hashable, reason: Reason) -> None:
        if peer := self._asker(reply_to):
            peer.send(messages.Declined(reply_to, owner, reason))

    def abandon(self, owner: Hashable) -> None:
        self._tell_all(messages.Gone(owner))

    def _tell_presence(self, stay: Stay, came: bool) -> None:
        self._tell_all(_came(stay) if came else messages.Left(stay.number))

    def settle(self, sender: str | None, then: Callable[[], None]) -> None:
        _when_reached([peer for peer in self._roster.peers.values() if peer.lacks(sender)], then)

    # For the rooms

    def answer(self, question: str, respond: Callable[[bytes], bytes]) -> None:
        self._responders[question] = respond

    async def ask(self, question: str, body: bytes) -> list[bytes]:
        """The answers that come within a moment. Safe to cancel."""
        number, peers = next(self._questions), list(self._roster.peers.values())
        answers = self._answers[number] = []
        try:
            for peer in peers:
                peer.send(messages.Question(number, question, body), len(body))
            await asyncio.wait([_reached(peers)], timeout=_ANSWER_SECONDS)
        finally:
            del self._answers[number]
        return answers

    # The connection to NATS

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
        self._connection, self._roster.joining, self._roster.knows_all = connection, True, False
        tasks: list[asyncio.Task[object]] = []
        try:
            await connection.listen(self.tag.hex(), self._receive)
            await connection.listen(EVERYONE, self._greeted)
            work = (self._keep_writing(connection), self._beat(connection), self._watch(connection))
            tasks += map(asyncio.create_task, (*work, connection.ended.wait()))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            raise ConnectionError("it hung up")
        finally:
            self._connection = None
            connection.ended.set()
            if self._joined.is_set() or self._roster.peers:
                self._roster.local.interrupt()
            self._joined.clear()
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

    def _greeted(self, station: str, _: bytes) -> None:
        if self._connection is not None:
            self._roster.meet(station)

    def _heard_of(self, station: str) -> None:
        if self._joined.is_set():  # Otherwise each subscription has had its interruption.
            self._roster.miss(station)

    def _receive(self, station: str, data: bytes) -> None:
        if self._connection is None:
            return
        if packet := Packet.parse(data):
            for peer, message in self._roster.receive(station, packet):
                self._handle(peer, message)
        elif station == EVERYONE:
            self._met_all()
        else:
            self._roster.lose(station, "it is not connected to NATS")

    def _handle(self, peer: Peer, message: messages.Message) -> None:
        station = peer.station
        match message:
            case messages.Reply(reply_to, payloads, serve, sender, owner, headers, error, source):
                reply = Reply(reply_to, compact(payloads), headers, error, source)
                with suppress(Forbidden):
                    responder = None if owner is None else (station, owner)
                    self._dispatcher.reply(reply, sender, responder, Grants(serve=serve))
            case messages.Declined(reply_to, owner, reason):
                self._dispatcher.decline(reply_to, (station, owner), reason)
            case messages.Gone(owner):
                self._dispatcher.requests.abandon(lambda each: each == (station, owner))
            case messages.Came(author, grants, watched, in_rooms, number):
                stay = Stay(author, grants, watched, in_rooms, number)
                self._dispatcher.online.come(station, stay)
            case messages.Left(number):
                self._dispatcher.online.leave(station, number)
            case messages.Question(number, name, body) if name in self._responders:
                answer = self._responders[name](body)
                peer.send(messages.Answer(number, answer), len(answer))
            case messages.Answer(number, body) if number in self._answers:
                self._answers[number].append(body)

    def _asker(self, reply_to: bytes) -> Peer | None:
        """The other station at which a request was made."""
        return self._roster.peers.get(reply_to[: len(self.tag)].hex())

    def _tell_all(self, message: messages.Message) -> None:
        for peer in self._roster.peers.values():
            peer.send(message)

    def _station_met(self, peer: Peer) -> None:
        peer.on_declined = self._dispatcher.decline
        for stay in self._dispatcher.online.here():
            peer.send(_came(stay))

    def _station_gone(self, station: str) -> None:
        self._dispatcher.online.lose(station)
        self._dispatcher.requests.abandon(lambda each: isinstance(each, tuple) and station in each)

    def _changed(self) -> None:
        self._join_if_ready()
        if self._on_change is not None and (url := self._roster.url) != self._announced:
            try:
                self._on_change(url)
                self._announced = url
            except StationError as error:
                log.warning("cannot record the mesh's URL: %s", error.message)

    def _met_all(self) -> None:
        self._roster.knows_all = True
        self._join_if_ready()

    def _join_if_ready(self) -> None:
        roster = self._roster
        if self._connection is None or not (roster.joining and roster.knows_all):
            return
        if not all(peer.url for peer in roster.peers.values()):
            return
        if self._trouble is not None:
            log.warning("NATS is back")
        self._trouble, roster.joining = None, False
        self._joined.set()
        self._tried.set()


def _came(stay: Stay) -> messages.Came:
    return messages.Came(stay.author, stay.grants, stay.watched, stay.in_rooms, stay.number)


def _when_reached(peers: Sequence[Peer], then: Callable[[], None]) -> None:
    """This is bounded: a peer that does not answer is given up, with an interruption."""
    left = len(peers)

    def one_less() -> None:
        nonlocal left
        left -= 1
        if not left:
            then()

    for peer in peers:
        peer.when_reached(one_less)
    if not peers:
        then()


def _reached(peers: Sequence[Peer]) -> asyncio.Future[None]:
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    _when_reached(peers, lambda: None if future.done() else future.set_result(None))
    return future


def _report(error: Exception) -> None:
    log.error("the backplane failed, and starts again", exc_info=error)
