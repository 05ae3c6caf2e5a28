"""A station's own uplink: it dials the station above as any client would, and never gives up."""

import asyncio
import logging
import random
import secrets
from collections.abc import Callable
from contextlib import suppress

from broker.client.connection.connection import Connection
from broker.client.connection.endpoints import choose_transport, locator
from broker.client.connection.login import Dialler
from broker.client.connection.session import Session
from broker.server.core.janitor import Background
from broker.server.core.waits import Watch, deadline_in
from broker.server.routing.dispatcher import Then
from broker.server.uplink.bridge import Bridge, Bridges
from broker.server.uplink.interest import common
from broker.server.uplink.standing import Standing
from broker.transport.transfer import deflate
from station_protocol import frames, uplinks
from station_protocol.errors import Conflict, ProtocolError, StationError, Unavailable, Unreachable
from station_protocol.framing import pack, unpack
from station_protocol.operations.base import Operation, R
from station_protocol.operations.uplinks import LEVELS, TraceUplinks
from station_protocol.session import State
from station_protocol.urls import Url, format_address

log = logging.getLogger("broker.uplink")

SLOW_SECONDS = 0.5
_DIAL_SECONDS, _SECOND_DIAL_SECONDS, _IDLE_SECONDS = 20, 3, 30
_IN_BULK = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_PATIENCE_SECONDS = 1.0
"""How long a station's start and its stop wait for the one above."""


class Above:
    """The calls that a leaf makes to the station above, for as long as one link lasts.

    A call in bulk is deflated and has a stream of its own, so that live traffic passes it.

    Both QUIC engines take any lost packet for congestion, and the kernel's TCP may know better: at
    2% loss BBR carries ten times as much. So once such a call is slow, the next ones go on a
    second link by TCP, if that can be had.
    """

    def __init__(
        self, name: str, main: Connection, session: Session, by_tcp: Callable[[], Connection] | None
    ) -> None:
        self.name, self.welcome = name, session.welcome
        self._main, self._session = main, session
        self._by_tcp = by_tcp if session.link.transport == "quic" else None
        self._second: Connection | None = None
        self._used = self._calling = 0
        self._dialled = asyncio.Event()
        self._dialled.set()
        self._places = asyncio.Semaphore(min(_IN_BULK, session.welcome.limits.transfers))
        self._keeping = Background()

    async def close(self) -> None:
        self._by_tcp = None
        await self._keeping.close()

    async def call(self, op: Operation[R], *, bulk: bool = False) -> R:
        if bulk:
            async with self._places:
                self._used = self._calling = self._calling + 1
                try:
                    return await self._call_in_bulk(op)
                finally:
                    self._calling -= 1
        try:
            return await self._main.call(op)
        except TimeoutError:
            raise Unreachable("the station above did not answer in time") from None

    async def _call_in_bulk(self, op: Operation[R]) -> R:
        data = await deflate(pack(op))
        await self._dialled.wait()
        transfer = ((self._second and self._second.session) or self._session).open_transfer()
        slow = self._main.clock.call_later(SLOW_SECONDS, self._dial_second)
        try:
            transfer.send(frames.Bulk(op.op, len(data)))
            await transfer.send_bytes(data)
            if not isinstance(head := await transfer.receive(), frames.Result):
                raise ProtocolError("the station above did not answer a call in bulk")
            value = await transfer.receive_deflated(unpack(head.value, int))
        finally:
            slow.cancel()
            transfer.finish()
        result: R = unpack(value, op.result_type)
        return result

    def _dial_second(self) -> None:
        if self._by_tcp is not None and not self._keeping:
            self._keeping.start(self._keep(self._by_tcp()))

    async def _keep(self, second: Connection) -> None:
        """While a backlog drains. One that cannot be dialled is not tried again meanwhile."""
        self._dialled.clear()
        try:
            with suppress(StationError, TimeoutError):
                async with asyncio.timeout(_SECOND_DIAL_SECONDS):
                    await second.start()
                self._second = second
            self._dialled.set()
            while self._used:
                self._used = self._calling
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            self._second = None
            self._dialled.set()
            await second.abort()


class Leaf:
    def __init__(self, home: Bridges, url: Url, engine: str, station: str) -> None:
        """`station` outlasts a restart."""
        self.standing = Standing(format_address(url.addresses[0]), "above")
        self.bridge: Bridge | None = None
        self.above: Above | None = None
        """While there is a link."""
        self.on_link: Then = lambda: None
        self.on_streams: Then = lambda: None
        """Called when the streams above hold other topics."""
        self._home, self._station = home, station
        self._url, self._engine, self._transport = url.reveal(), engine, choose_transport(None)
        self._id = secrets.token_hex(8)
        """Of this run, since two copies of one data directory form no cycle."""
        self._name = ""
        self._receives: tuple[str, ...] = (">",)
        self._connection: Connection | None = None
        self._session: Session | None = None
        self._changed, self._tried = Watch(), asyncio.Event()
        self._dialling = Background()
        self._tracing: set[asyncio.Task[None]] = set()
        """They end with the present link."""

    async def start(self) -> None:
        """It waits a moment, so that a station which can be linked is, before its clients come."""
        self._dialling.start(self._keep_dialling())
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._tried.wait()

    async def close(self) -> None:
        try:
            if self.bridge is not None and self.bridge.state is State.LINKED:
                taken = Watch()
                self.bridge.report()
                self.bridge.lane.mark(taken.wake)
                await taken.sleep(deadline_in(_PATIENCE_SECONDS))
        finally:
            await self._dialling.close()

    def show(self, streams: dict[str, uplinks.StreamUplink]) -> None:
        """Say how far the streams have come, at both ends."""
        self.standing.note_streams(streams)
        if self.above is not None and self.bridge is not None:
            self.bridge.report()

    def is_cut_off(self, pattern: str) -> bool:
        """Whether events that match would come from above, if the uplink were not down."""
        down = self.bridge is None or self.bridge.down
        return down and bool(common((pattern,), self._receives))

    async def trace(self, path: list[tuple[str, str]]) -> None:
        """Raises `Conflict` if the way up leads back to a station of `path`.

        Each station traces on every new link, before it uses that. So whichever would close a
        cycle finds it, even if all dial at once, and a link that is down needs no look.
        """
        ids, names = [each for each, _ in path], [name for _, name in path]
        if self._id in ids:
            cycle = " -> ".join([*names[ids.index(self._id) :], self._name])
            raise Conflict(f"the uplinks would form a cycle: {cycle}; start one without --uplink")
        if len(path) >= LEVELS:
            raise Conflict(f"the limit is {LEVELS} levels of uplinks")
        if self._connection is not None and self._connection.session is not None:
            asking = self._connection.call(TraceUplinks([*path, (self._id, self._name)]))
            self._tracing.add(task := asyncio.create_task(asking))
            task.add_done_callback(self._tracing.discard)
            await asyncio.wait([task])
            error = None if task.cancelled() else task.exception()
            if error is not None and (isinstance(error, Conflict) or not path):
                raise error

    def _new_connection(self, transport: str = "tcp") -> Connection:
        dialler = Dialler(locator(self._url, transport, self._engine), False)
        return Connection(dialler, _DIAL_SECONDS, "drop", self._home.dispatcher.clock)

    async def _keep_dialling(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            connection = self._new_connection(self._transport)
            try:
                await connection.start()
                await self._use(connection)
            except (Unreachable, Unavailable) as error:
                self.standing.become("down", error.message)
            except StationError as error:
                self._end_bridge()
                self.standing.become("refused", error.message)
                pause = _LONGEST_PAUSE
            except Exception:
                log.exception("the uplink failed, and starts again")
            finally:
                self._connection = None
                self._end_bridge()
                self._tried.set()
                await asyncio.gather(self._end_link(), connection.close())
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _use(self, connection: Connection) -> None:
        """Follow it through its links and its sessions, until it is refused for good."""
        connection.on_change = self._follow
        self._connection = connection
        while True:
            try:
                session = await connection.ready(_PATIENCE_SECONDS)
            except Unreachable:
                if connection.error is not None:
                    raise
                self.standing.become("down", connection.why_down)
                continue
            link, key = session.link, session.welcome.grants
            self._name, self._receives = session.welcome.author.name, key.subscribe + key.serve
            await self.trace([])
            if connection.session is session and not link.closed:
                self._begin(connection, session)
                by_tcp = self._new_connection if self._transport == "auto" else None
                self.above = Above(self.standing.name, connection, session, by_tcp)
                self.on_link()
            while not link.closed:
                await self._changed.sleep(None)
            await self._end_link()

    def _begin(self, connection: Connection, session: Session) -> None:
        if self.bridge is not None:
            self.bridge.follow(State.LINKED)
            return

        def write(messages: bytes) -> None:
            session.write(frames.Crossing(messages))

        bridge = Bridge(self._home, session.welcome.grants, write, session.end)
        self.bridge, self._session, session.on_crossing = bridge, session, bridge.receive
        bridge.on_up, bridge.on_streams = self.on_link, self.on_streams
        limit = self._home.dispatcher.limits.payload_bytes
        bridge.lane.send(uplinks.Greeting(self._station, limit))
        bridge.open(self.standing, session.welcome.limits.payload_bytes)
        bridge.lane.mark(self._tried.set)

    def _follow(self) -> None:
        self._changed.wake()
        if self._connection is None or self._connection.session is None:
            for task in self._tracing:
                task.cancel()
        if self.bridge is not None and self._session is not None:
            if self._session.state is State.HELD:
                self.bridge.follow(State.HELD)
            elif self._session.state is State.ENDED:
                self._end_bridge()

    def _end_bridge(self) -> None:
        bridge, self.bridge = self.bridge, None
        if bridge is not None:
            bridge.follow(State.ENDED)

    async def _end_link(self) -> None:
        above, self.above = self.above, None
        self.on_link()
        for task in self._tracing:
            task.cancel()
        closing = [above.close()] if above else []
        await asyncio.gather(*self._tracing, *closing, return_exceptions=True)
