"""The part of a node that publishes, subscribes and asks."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from broker.client.connection.connection import PATIENCE_SECONDS, Connection
from broker.client.connection.outbox import EVENT_COST, EVENTS
from broker.client.connection.session import Answer
from broker.client.topics import requests
from broker.client.topics.event import Event, EventWithHeaders
from broker.client.topics.service import DRAIN_SECONDS, Handler, Service, check_handler
from broker.client.topics.subscription import Subscription, subscribe
from broker.client.topics.subscription_table import Subscriptions
from broker.transport.link import LinkLost
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import InvalidPayload, RemoteError, StationError, Unconfirmed
from station_protocol.frames import Discard, Publish
from station_protocol.headers import check_headers
from station_protocol.topics import check_pattern
from station_protocol.values import Convert, converter

log = logging.getLogger(__name__)

Headers = Mapping[str, str] | None


class Topics:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._outbox = connection.outbox
        self._subscriptions = Subscriptions.of(connection)
        self._turn, self._now = connection.turn, connection.turn.now
        self._flood = connection.turn.flood
        self._reported = 0
        self._services: set[Service] = set()

    @property
    def unconfirmed(self) -> int:
        """Events and replies that the station refused, or may have lost with a session."""
        return self._outbox.unconfirmed

    async def publish(self, topic: str, payload: object, headers: Headers = None) -> None:
        """Send bytes, a str, a msgpack value, a dataclass, a model or an array, with no ack.

        It waits while the station is behind or out of reach, and for a subscriber only with
        `overflow="wait"`. If it is cancelled, the event was not sent.
        """
        outbox = self._outbox
        # The usual case is written out here, because one more call would cost a fifth of it all.
        if (space := outbox.space) and type(payload) is bytes and headers is None:
            space -= len(payload) + EVENT_COST
            if (
                space > 0
                and (self._flood.is_on or self._now() < self._turn.due)
                and (topic == outbox.topic or outbox.turn_to(topic))
            ):
                outbox.space = space
                outbox.payloads.append(payload)
                return
        packed = outbox.prepare(topic, payload)
        form = EVENTS if headers is None else (Publish, check_headers(headers), None)
        while not outbox.offer(form, topic, packed):
            await outbox.make_space()

    async def publish_many(
        self, topic: str, payloads: Iterable[object], headers: Headers = None
    ) -> None:
        """Like a `publish` of each, in order. If one payload is refused, none is sent.

        If it is cancelled, the first few may have been sent.
        """
        await self._outbox.publish_many(topic, self._outbox.prepare_many(topic, payloads), headers)

    async def subscribe(
        self,
        pattern: str,
        *,
        group: str | None = None,
        capacity: int | None = None,
        type: Any = None,
        answers: bool = True,
        discard: Discard = "newest",
    ) -> Subscription:
        """Returns once the station has it. Cancelling leaves no subscription behind.

        `*` is one token and a final `>` is one or more. Members of a `group` share the events.
        `capacity` is the size of the inbox, by default 256. A full one discards the newest event,
        or with `discard="oldest"` makes room for it.

        With `type`, each payload is one of those: `get` raises `InvalidPayload` for one that does
        not fit, and the other ways to read skip it. With `answers=False`, requests come as plain
        events, and their askers do not wait for this subscription.
        """
        return await subscribe(self._connection, pattern, group, capacity, type, answers, discard)

    async def serve(
        self,
        pattern: str,
        handler: Handler,
        *,
        concurrency: int = 16,
        group: str | None = None,
        capacity: int | None = None,
        type: Any = None,
    ) -> Service:
        """Answer each request with what `handler(event)` returns, or with what it raises.

        Services on the same pattern share its requests. Up to `concurrency` calls run at a time,
        and up to `capacity` wait. Cancelling leaves no service behind.
        """
        check_handler(handler)
        check_whole(concurrency or 0, "concurrency", 1)
        check_pattern(pattern)
        convert = _converter(type)
        subscription = await self.subscribe(
            pattern, group=pattern if group is None else group, capacity=capacity
        )
        service = Service(self._connection, subscription, handler, concurrency, convert)
        self._services.add(service)
        service.task.add_done_callback(lambda _: self._services.remove(service))
        return service

    async def request(
        self,
        topic: str,
        payload: object = None,
        *,
        timeout: float = 5,
        headers: Headers = None,
        type: Any = None,
    ) -> Any:
        """The payload of the first reply. After a cancel or a time-out, the reply is ignored.

        A request takes effect once. If its session cannot be resumed, it raises `Unreachable`.
        """
        convert = None if type is None else converter(type)
        answer = await requests.request(self._connection, topic, payload, headers, timeout)
        return _payload_of(answer, convert)

    async def request_event(
        self,
        topic: str,
        payload: object = None,
        *,
        timeout: float = 5,
        headers: Headers = None,
        type: Any = None,
    ) -> Event:
        """Like `request`, but it gives the whole reply: its `payload`, `headers` and `sender`."""
        convert = _converter(type)
        answer = await requests.request(self._connection, topic, payload, headers, timeout)
        payload = _payload_of(answer, convert)
        return EventWithHeaders(topic, payload, answer.sender, answer.headers, answer.source)

    async def request_many(
        self,
        topic: str,
        payload: object = None,
        *,
        timeout: float = 1,
        count: int | None = None,
        headers: Headers = None,
        type: Any = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """The payloads of the replies from all responders, but from one member of a named `group`.

        It returns when each has answered, when `count` have, or at the time-out. A responder that
        raised, or whose reply does not fit `type`, is logged and left out, unless all are; with
        `return_exceptions`, its error stands in the list. Cancelling ignores the replies.
        """
        check_whole(count, "count", 1)
        connection, convert = self._connection, _converter(type)
        answers = await requests.request_many(connection, topic, payload, headers, timeout, count)
        replies = [_payload_or_error(each, convert) for each in answers]
        errors = [each for each in replies if isinstance(each, StationError)]
        if return_exceptions or not errors:
            return replies
        if len(errors) == len(replies):
            raise errors[0]
        log.warning("%d responders on %r failed, such as: %r", len(errors), topic, str(errors[0]))
        return [each for each in replies if not isinstance(each, StationError)]

    async def flush(self, timeout: float | None = None) -> None:
        """Wait until the station has routed all that this node sent, and each event routed to this
        node before then is in its inbox or counted in `dropped`. Cancelling undoes nothing.

        Raises `Unconfirmed`, once, for events that were refused, or lost with a session.
        """
        check_timeout(timeout)
        connection = self._connection
        try:
            async with asyncio.timeout(timeout):
                await self._flush_others()
                while True:
                    self._report_losses()
                    with suppress(LinkLost):
                        await connection.flush(PATIENCE_SECONDS if timeout is None else None)
                        break
                await self._subscriptions.settled()
        except TimeoutError:
            raise TimeoutError(
                f"the station did not confirm the flush within {timeout:g} s; flush again to go on"
            ) from None
        self._subscriptions.reports.send_all()
        self._report_losses()

    async def _drain_services(self) -> None:
        services = list(self._services)
        # All take no more at once, and each gets its time beside the others.
        await self._subscriptions.unsubscribe([each.subscription.inbox for each in services])
        deadline = self._now() + DRAIN_SECONDS
        for service in services:
            await service.close(deadline - self._now())

    async def _flush_others(self) -> None:
        """What a flush hands over beside events."""

    def _take_losses(self) -> int:
        lost, self._reported = self.unconfirmed - self._reported, self.unconfirmed
        return lost

    def _report_losses(self) -> None:
        if lost := self._take_losses():
            raise Unconfirmed(
                f"{lost} published events may not have reached the station, and are not sent "
                f"again: {self._outbox.why_unconfirmed}",
                count=lost,
            )


def _converter(kind: Any) -> Convert | None:
    return None if kind is None else converter(kind)


def _payload_of(answer: Answer, convert: Convert | None) -> Any:
    if answer.error is not None:
        raise RemoteError.of(*answer.error)
    return answer.payload if convert is None else convert(answer.payload)


def _payload_or_error(answer: Answer, convert: Convert | None) -> Any:
    try:
        return _payload_of(answer, convert)
    except (RemoteError, InvalidPayload) as error:
        return error
