"""A node and a room whose calls block."""

import atexit
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, Self, overload

from broker.client.connection.outbox import EVENT_COST, EVENTS, RUN_BYTES, Form
from broker.client.node import Node as AsyncNode
from broker.client.node import connect as connect_async
from broker.client.rooms.room import Room as AsyncRoom
from broker.client.rooms.room import Who
from broker.sync import twins
from broker.sync.portal import Blocking, P, Portal, wrapping
from broker.sync.reading import PresenceWatch, twin_of
from broker.sync.service import Handler, Service, Threads, current_service
from broker.sync.stream import Queue, Stream
from station_protocol.envelope import Message
from station_protocol.errors import Closed, StationError
from station_protocol.frames import Publish
from station_protocol.headers import check_headers
from station_protocol.operations.presence import Ring
from station_protocol.runs import Packed


class Room(twins.Room, Blocking[AsyncRoom]):
    topic: str
    name: str

    def messages(
        self, after_seq: int = 0, *, epoch: str | None = None
    ) -> Generator[Message, None, None]:
        """History, then live: each `seq` once, in order, until the room closes or you leave it."""
        with suppress(Closed):
            yield from self._each(self._inner.messages(after_seq, epoch=epoch))


class Node(twins.Node, Blocking[AsyncNode]):
    def __init__(self, inner: AsyncNode, portal: Portal) -> None:
        super().__init__(inner, portal)
        self._connection = inner._connection
        inner._streams.keeper.needs_thread = False
        # Waking the loop for each event would cost more than the rest, so they cross in batches.
        self._handed: list[tuple[Form, str, Packed]] = []
        self._handed_bytes = self._taken_bytes = 0
        self._due = False
        # A signal handler may call in while its thread holds this, so the loop never takes it.
        self._lock = threading.RLock()
        # The loop's thread dies with the interpreter, and would take unsent events with it.
        atexit.register(self.close)
        self._finalizer = None
        processes = sys.modules.get("multiprocessing")
        if processes is not None and processes.parent_process() is not None:
            # Its forked children end without running `atexit`.
            from multiprocessing.util import Finalize

            self._finalizer = Finalize(None, self.close, exitpriority=0)

    subscribe = wrapping(AsyncNode.subscribe, twin_of)
    stream = wrapping(AsyncNode.stream, Stream)
    open_stream = wrapping(AsyncNode.open_stream, Stream)
    queue = wrapping(AsyncNode.queue, Queue)
    open_queue = wrapping(AsyncNode.open_queue, Queue)
    room = wrapping(AsyncNode.room, Room)
    open_room = wrapping(AsyncNode.open_room, Room)

    def publish(
        self, topic: str, payload: object, headers: Mapping[str, str] | None = None
    ) -> None:
        """Send with no ack. It blocks while the station is behind or out of reach."""
        if self._portal.error is not None:
            raise self._portal.error.with_traceback(None)
        outbox = self._connection.outbox
        packed = outbox.prepare(topic, payload)
        form = EVENTS if headers is None else (Publish, check_headers(headers), None)
        while self._handed_bytes - self._taken_bytes >= RUN_BYTES or outbox.full:
            self._run(self._make_space())
        with self._lock:
            if error := self._connection.error:
                raise error.with_traceback(None)
            self._handed.append((form, topic, packed))
            self._handed_bytes += len(packed) + EVENT_COST
            if not self._due:
                try:
                    self._due = True
                    self._portal.start(self._hand_over)
                except BaseException:  # An interrupt must not strand the events that follow.
                    self._due = False
                    raise

    def publish_many(
        self, topic: str, payloads: Iterable[object], headers: Mapping[str, str] | None = None
    ) -> None:
        """Like a `publish` of each, in order. If one payload is refused, none is sent."""
        packed = self._connection.outbox.prepare_many(topic, payloads)  # A generator runs here.
        self._run(self._connection.outbox.publish_many(topic, packed, headers))

    def serve(
        self,
        pattern: str,
        handler: Handler,
        *,
        concurrency: int = 16,
        group: str | None = None,
        capacity: int | None = None,
        type: Any = None,
    ) -> Service:
        """Like `broker.Node.serve`, with the handler on `concurrency` threads of its own."""
        threads = Threads(handler, self._portal)
        serving = self._inner.serve(
            pattern,
            threads.handle,
            concurrency=concurrency,
            group=group,
            capacity=capacity,
            type=type,
        )
        return Service(self._run(threads.run(serving)), self._portal)

    def watch_presence(self) -> PresenceWatch:
        """Like `broker.Node.watch_presence`. From its return on, it misses nobody."""

        async def begin() -> PresenceWatch:
            return PresenceWatch(await self._inner.watch_presence().__aenter__(), self._portal)

        return self._run(begin())

    def ring(
        self, who: Who, purpose: str, room: Room | str | None = None, timeout: float = 30
    ) -> Ring:
        topic = room.topic if isinstance(room, Room) else room
        return self._run(self._inner.ring(who, purpose, topic, timeout))

    @overload
    def get(self, id: str, to: None = None) -> bytes: ...

    @overload
    def get(self, id: str, to: str | PathLike[str]) -> Path: ...

    def get(self, id: str, to: str | PathLike[str] | None = None) -> bytes | Path:
        if to is None:
            return self._run(self._inner.get(id))
        return self._run(self._inner.get(id, to))

    def close(self) -> None:
        """Let its services finish, hand over what was published within the time-out, and go."""
        atexit.unregister(self.close)
        if self._finalizer is not None:
            self._finalizer.cancel()
        try:
            with suppress(StationError):
                if (own := current_service()) and own in self._inner._services:
                    self._run(own.close(0))  # A handler cannot wait for its own end.
                self._run(self._hand_over())
                self._run(self._inner.close())
        finally:
            self._portal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self._inner._streams.give_back(error)
        self.close()

    async def _hand_over(self) -> None:
        """It never waits, so whatever a thread asks of the loop next comes after its events."""
        self._due, self._taken_bytes = False, self._handed_bytes
        handed = self._handed[:]
        del self._handed[: len(handed)]  # Threads may be adding more at the other end.
        self._connection.outbox.take(handed)

    async def _make_space(self) -> None:
        await self._hand_over()
        await self._connection.outbox.make_space()


def _connecting(dial: Callable[P, Coroutine[Any, Any, AsyncNode]]) -> Callable[P, Node]:
    @wraps(dial, assigned=["__qualname__"])
    def connect(*args: P.args, **kwargs: P.kwargs) -> Node:
        """Like `broker.connect`. Use the node in a `with`, or `close()` it."""
        portal = Portal()
        try:
            inner = portal.run(dial(*args, **kwargs))
        except BaseException:
            portal.close()
            raise
        return Node(inner, portal)

    return connect


connect = _connecting(connect_async)
