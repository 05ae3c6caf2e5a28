"""A participant's connection to a station, and `connect`, which makes one."""

import asyncio
import logging
from collections.abc import Coroutine, Generator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self, overload

from broker.client.connection.connection import Connection, Overflow
from broker.client.connection.endpoints import Transport
from broker.client.queues.queue import Queue, Queues
from broker.client.rooms.artifacts import Artifacts, Content
from broker.client.rooms.positions import Positions
from broker.client.rooms.room import Room, Who, id_or_name
from broker.client.streams.stream import Stream, Streams
from broker.client.topics.presence import PresenceWatch
from broker.client.topics.service import DRAIN_SECONDS
from broker.client.topics.topics import Topics
from broker.client.unclosed import Unclosed
from broker.transport.link import LinkLost
from station_protocol.arguments import as_tuple
from station_protocol.envelope import Message
from station_protocol.errors import StationError, Unreachable
from station_protocol.limits import Limits
from station_protocol.operations import presence, work
from station_protocol.operations.artifacts import Artifact, ListArtifacts, RemoveArtifact
from station_protocol.operations.messages import Search
from station_protocol.operations.queues import ListQueues, OpenQueue, QueueInfo
from station_protocol.operations.rooms import ListRooms, OpenRoom, RoomInfo
from station_protocol.operations.streams import ListStreams, OpenStream, StreamInfo

log = logging.getLogger(__name__)


class Node(Topics):
    """It keeps its link alive, redials when that is lost, and resumes its session.

    Calls on rooms, rings and presence are sent again after a lost link, and still take effect once.
    Cancelling one may or may not stop it; a cancelled wait is freed and moves nothing.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._positions = Positions(connection)
        self._call = self._positions.call
        self._artifacts = Artifacts(connection)
        self._unclosed = Unclosed(self.close, connection.outbox.in_doubt)
        self._streams = Streams(connection)
        self._queues = Queues(self._streams)

    @property
    def id(self) -> str:
        """64 hex digits: the `sender` of this node's events and messages."""
        return self._connection.welcome.author.id

    @property
    def name(self) -> str:
        return self._connection.welcome.author.name

    @property
    def limits(self) -> Limits:
        return self._connection.welcome.limits

    @property
    def connected(self) -> bool:
        """False while it redials, and once it is closed."""
        return self._connection.session is not None

    @property
    def transport(self) -> str:
        """`quic`, `tcp` or `local`: that of its link, or of the last one."""
        return self._connection.transport

    def __repr__(self) -> str:
        return f"<Node {self.name!r}>"

    async def close(self) -> None:
        """Let its services and workers finish, hand over what was published in time, and go.

        Cancelling goes at once.
        """
        connection, table = self._connection, self._subscriptions
        self._unclosed.cancel()
        if connection.error is None:
            connection.turn.check_loop()
        try:
            if self._queues.workers:
                await self._queues.close(DRAIN_SECONDS)
            if self._services and connection.error is None:
                await self._drain_services()
            with suppress(StationError, TimeoutError):
                async with asyncio.timeout(connection.timeout):
                    await self._positions.stored()
                    await self._streams.close()
                    # No other member will get what is on its way to these, so it must arrive.
                    if members := [each for each in table.open.values() if each.terms.group]:
                        await table.unsubscribe(members)
                    while connection.outbox.in_doubt():
                        with suppress(LinkLost):
                            await connection.flush(for_room=False)
            await connection.close()
        finally:
            await connection.abort()
            await self._streams.keeper.close()
            if lost := self._take_losses():
                log.warning("%d unconfirmed events may not have reached the station", lost)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self._streams.give_back(error)
        await self.close()

    async def _flush_others(self) -> None:
        await self._streams.flush()

    # Streams

    def stream(self, name: str) -> Stream:
        """A handle. It does no I/O, and creates nothing."""
        return Stream(self._streams, name)

    async def open_stream(
        self,
        name: str,
        patterns: Sequence[str] | None = None,
        *,
        max_age: float | None = None,
        max_bytes: int | None = None,
        keep_last: bool | None = None,
        forward: bool = False,
        mirror: bool = False,
    ) -> Stream:
        """Make a stream of the topics that match `patterns`, by default `NAME.>`.

        If it exists it stays as it is, and a setting that is given and differs is a `Conflict`:
        `update` changes those. `max_age` is in seconds. With `keep_last` it holds
        only the newest record of each topic. At a leaf, `forward` also stores each record in the
        stream above that holds its topic, and `mirror` makes a copy of the one of this name above.
        """
        op = OpenStream(name, as_tuple(patterns), max_age, max_bytes, keep_last, forward, mirror)
        await self._streams.call(op)
        return self.stream(name)

    async def streams(self) -> list[StreamInfo]:
        """Those on whose topics your key has any right."""
        return await self._streams.call(ListStreams())

    # Queues

    def queue(self, name: str) -> Queue:
        """A handle. It does no I/O, and creates nothing."""
        return Queue(self._queues, name)

    async def open_queue(
        self,
        name: str,
        *,
        max_bytes: int | None = None,
        max_deliveries: int | None = None,
        rate: float | None = None,
        keep_results: float | None = None,
    ) -> Queue:
        """Make a queue of jobs on the topics `NAME.>`. If it exists, it is as with `open_stream`.

        A new one gives each job 5 deliveries, and keeps results for a day. `rate` is how many jobs
        may start each second, among all workers.
        """
        await self._streams.call(OpenQueue(name, max_bytes, max_deliveries, rate, keep_results))
        return self.queue(name)

    async def queues(self) -> list[QueueInfo]:
        """Those on whose topics your key has any right."""
        return await self._streams.call(ListQueues())

    # Rooms

    def room(self, room: str) -> Room:
        """A handle, by name or topic. It does no I/O, and creates nothing."""
        return Room(self._positions, room)

    async def open_room(
        self, name: str | None = None, *, purpose: str = "", private: bool = False
    ) -> Room:
        """Create a room, or join the one of that name. Without a name it is not listed.

        A room that exists keeps its purpose, and a warning is logged if you gave another.
        """
        info = await self._call(OpenRoom(name, purpose, private))
        if info.warning:
            log.warning("%s", info.warning)
        self._positions.learn(info.topic, info.epoch, info.read_seq, afresh=False)
        return self.room(info.topic)

    async def rooms(self, *, all: bool = False) -> list[RoomInfo]:
        """Your rooms, your invitations, and the listed public rooms. The owner can have `all`."""
        return await self._call(ListRooms(all))

    async def search(
        self, text: str, author: Who | None = None, kind: str | None = None, limit: int = 20
    ) -> list[Message]:
        """The messages in all your rooms that hold every word of `text`, the newest first."""
        who = None if author is None else id_or_name(author)
        return await self._call(Search(text, None, who, kind, limit))

    async def pending(self) -> work.Pending:
        """What you owe and what you are owed, in all rooms."""
        return await self._call(work.GetPending())

    async def wait_any(self, timeout: float = 60, *, mentions_only: bool = False) -> work.Activity:
        """Wait for something unread in any of your rooms, or for a ring. It moves no position."""
        try:
            activity = await self._call(
                work.WaitAny(timeout, mark=False, mentions_only=mentions_only)
            )
        except TimeoutError:
            return work.Activity(rooms=[], rings=[], timed_out=True)
        if outcomes := presence.outcomes_among(activity.rings):
            self._positions.move(presence.MarkOutcomes(outcomes))
        return activity

    # Presence and rings

    async def agents(self) -> list[presence.Agent]:
        return await self._call(presence.ListAgents())

    def watch_presence(self) -> PresenceWatch:
        """Those who are online now, and then each who comes or goes, as far as your key may see."""
        return PresenceWatch(self._connection)

    async def set_status(self, text: str) -> None:
        await self._call(presence.SetStatus(text))

    async def ring(
        self, who: Who, purpose: str, room: Room | str | None = None, timeout: float = 30
    ) -> presence.Ring:
        """Ask a peer into `room`, or into a new private one, and learn whether it heard you."""
        topic = room.topic if isinstance(room, Room) else room
        try:
            return await self._call(presence.RingPeer(id_or_name(who), purpose, topic, timeout))
        except TimeoutError:
            raise Unreachable(f"the station did not answer the ring in {timeout:g} s") from None

    async def set_contact_policy(self, policy: presence.Policy, allow: Sequence[Who] = ()) -> None:
        """`open` accepts rings, `ask` defers them, `closed` declines them, and `allowlist` accepts
        those from `allow` alone.
        """
        await self._call(presence.SetContactPolicy(policy, tuple(map(id_or_name, as_tuple(allow)))))

    async def rings(self) -> list[presence.Ring]:
        """Rings that wait for your answer, and your own deferred ones with their outcome."""
        return await self._call(presence.ListRings())

    async def answer_ring(self, id: str, accept: bool) -> presence.Ring:
        return await self._call(presence.AnswerRing(id, accept))

    # Artifacts

    async def put(self, content: Content, name: str | None = None, ttl: float | None = None) -> str:
        """Store bytes or a file, and return the SHA-256 id. Cancelling leaves no part behind.

        Messages show it under `name`, by default a file's own. After `ttl` seconds it is removed.
        """
        return await self._artifacts.put(content, name, ttl)

    async def artifacts(self, *, after: str | None = None) -> list[Artifact]:
        """Up to 1,000 of those that you put, or for the owner of all, in the order of their ids."""
        return await self._call(ListArtifacts(after))

    async def remove_artifact(self, id: str) -> bool:
        """Remove one that you put or, as the owner, any. False if you can still fetch it."""
        return await self._call(RemoveArtifact(id))

    @overload
    async def get(self, id: str, to: None = None) -> bytes: ...

    @overload
    async def get(self, id: str, to: str | PathLike[str]) -> Path: ...

    async def get(self, id: str, to: str | PathLike[str] | None = None) -> bytes | Path:
        """The checked content, or the path that it was written to. Cancelling leaves no part."""
        if to is None:
            return await self._artifacts.get(id)
        return await self._artifacts.save(id, Path(to))


class Connecting(Coroutine[Any, Any, Node]):
    """What `connect` returns: await it, make a task of it, or enter it with `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, Node]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Node]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    async def __aenter__(self) -> Node:
        self._node = await self._opening
        return self._node

    async def __aexit__(self, *outcome: Any) -> None:
        await self._node.__aexit__(*outcome)


def connect(
    url: str | None = None,
    *,
    name: str | None = None,
    identity: str | bytes | None = None,
    engine: str | None = None,
    timeout: float = 10,
    transport: Transport = "auto",
    overflow: Overflow = "drop",
) -> Connecting:
    """Connect to the station at `url`, else `STATION_URL`, else the one on this machine.

    With a `name` (by default `STATION_NAME`) the node proves an identity of its own; without, it
    speaks as its key. The identity is kept in a file, unless `identity` or `STATION_IDENTITY` gives
    it. With `overflow="wait"`, its publishes wait for full inboxes.
    Cancelling leaves no socket or task behind.
    """

    async def opening() -> Node:
        return Node(
            await Connection.open(
                url,
                name=name,
                identity=identity,
                engine=engine,
                timeout=timeout,
                transport=transport,
                overflow=overflow,
            )
        )

    return Connecting(opening())
