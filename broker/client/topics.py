"""The part of a node that publishes, subscribes and asks."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from broker.client.connection import Connection
from broker.client.outbox import EVENT_COST
from broker.client.session import Session
from broker.client.subscription import Subscription
from broker.transport.dialer import LinkLost
from station_protocol import frames
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, TooMany, Unconfirmed, Unreachable
from station_protocol.framing import unpack
from station_protocol.runs import join_payloads, unpack_payloads
from station_protocol.topics import check_group

_UNSUBSCRIBE_SECONDS = 2.0


class Topics:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._outbox = connection.outbox
        self._reported = 0

    @property
    def unconfirmed(self) -> int:
        """Events that went into a link which died before the station was known to have them."""
        return self._outbox.unconfirmed

    async def publish(self, topic: str, payload: object) -> None:
        """Send bytes, a str or any msgpack value, with no ack.

        It waits while the station is behind or out of reach, and never for a subscriber.
        If it is cancelled, the event was not sent.
        """
        outbox = self._outbox
        # The usual case is written out here, because one more call would cost a fifth of it all.
        if type(payload) is bytes and topic == outbox.topic:
            space = outbox.space - len(payload) - EVENT_COST
            if space > 0:
                outbox.space = space
                outbox.payloads.append(payload)
                return
        while not outbox.offer(topic, payload):
            await outbox.room()

    async def subscribe(
        self, pattern: str, *, group: str | None = None, capacity: int | None = None
    ) -> Subscription:
        """Returns once the station has it. Cancelling leaves no subscription behind.

        `*` is one token and a final `>` is one or more. Members of a `group` share the events.
        `capacity` is the size of the inbox, by default 256.
        """
        return await subscribe(self._connection, pattern, group, capacity)

    async def request(self, topic: str, payload: object = None, *, timeout: float = 5) -> Any:
        """The payload of the first reply. After a cancel or a time-out, the reply is ignored.

        A request is never sent twice: if the link is lost under it, it raises `Unreachable`.
        """
        check_timeout(timeout)
        payloads = join_payloads([self._outbox.prepare(topic, payload)])
        try:
            async with asyncio.timeout(timeout):
                session = await self._connection.ready(None)
                await self._outbox.turn()
                answer = await session.ask(frames.Request, topic, payloads)
        except TimeoutError:
            raise TimeoutError(f"no reply on {topic!r} within {timeout:g} s") from None
        except LinkLost as lost:
            raise self._connection.error or Unreachable(
                f"{lost.message}; the request on {topic!r} may or may not have been served"
            ) from None
        return unpack_payloads(unpack(answer, bytes))[0]

    async def flush(self, timeout: float | None = None) -> None:
        """Wait until the station has routed all that this node sent, and each event routed to this
        node before then is in its inbox or counted in `dropped`. Cancelling undoes nothing.

        Raises `Unconfirmed`, once, for events that were lost with a link.
        """
        check_timeout(timeout)
        ready = self._connection.ready
        try:
            async with asyncio.timeout(timeout):
                while True:
                    self._report_losses()
                    with suppress(LinkLost):
                        await self._flush_once(await (ready() if timeout is None else ready(None)))
                        break
                await self._connection.subscriptions.settled()
        except TimeoutError:
            raise TimeoutError(
                f"the station did not confirm the flush within {timeout:g} s; flush again to go on"
            ) from None
        self._report_losses()

    async def _flush_once(self, session: Session) -> None:
        await self._outbox.turn()
        written = session.published
        await session.ask(frames.Flush)
        session.credited = max(session.credited, written)
        session.on_credit()

    def _take_losses(self) -> int:
        lost, self._reported = self.unconfirmed - self._reported, self.unconfirmed
        return lost

    def _report_losses(self) -> None:
        if lost := self._take_losses():
            raise Unconfirmed(
                f"{lost} published events may not have reached the station, because the link was "
                "lost; they are not sent again",
                count=lost,
            )


async def subscribe(
    connection: Connection, pattern: str, group: str | None = None, capacity: int | None = None
) -> Subscription:
    limits, table = connection.welcome.limits, connection.subscriptions
    if group is not None:
        check_group(group)
    connection.welcome.grants.check_subscribe(pattern, group)
    check_whole(capacity, "capacity", 1, limits.max_inbox_events)
    session = await connection.ready()
    if len(table.open) >= limits.subscriptions:
        raise TooMany(f"the limit is {limits.subscriptions} subscriptions on one connection")
    number = next(table.ids)
    unsubscribe = partial(_unsubscribe, connection, number)
    subscription = Subscription(pattern, group, capacity or limits.inbox_events, unsubscribe)
    table.open[number] = subscription
    try:
        try:
            await table.register(session, number)
        except LinkLost:
            await connection.ready()  # The next link restores it with the others.
    except BaseException:
        _forget(connection, number)
        raise
    return subscription


def _forget(connection: Connection, number: int) -> None:
    table = connection.subscriptions
    table.remove(number, Closed("the subscription is closed"))
    if table.session is not None:
        table.session.tell(frames.Unsubscribe, number)


async def _unsubscribe(connection: Connection, number: int) -> None:
    table, session = connection.subscriptions, connection.session
    if session is None:
        _forget(connection, number)
        return
    subscription = table.open[number]
    table.remove(number, Closed("the subscription is closed"))
    # If no answer comes, the link is dying, and the subscription with it.
    with suppress(LinkLost, TimeoutError):
        async with asyncio.timeout(_UNSUBSCRIBE_SECONDS):
            subscription._note_dropped(unpack(await session.ask(frames.Unsubscribe, number), int))
