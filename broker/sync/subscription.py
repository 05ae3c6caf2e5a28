"""A subscription that threads read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import Self

from broker.client.topics import event, subscription
from broker.client.topics.inbox import GRACE_TICKS
from broker.sync import twins
from broker.sync.portal import Portal
from broker.sync.reading import Reading
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed


class Event(event.BaseEvent, frozen=True):
    """An event whose `reply` blocks."""

    _source: event.Event
    _portal: Portal

    @classmethod
    def of(cls, source: event.Event, portal: Portal) -> Self:
        return cls(source.topic, source.payload, source.sender, source, portal)

    @property
    def headers(self) -> Mapping[str, str]:
        return self._source.headers

    @property
    def is_request(self) -> bool:
        return self._source.is_request

    def reply(self, payload: object, headers: Mapping[str, str] | None = None) -> None:
        self._portal.run(self._source.reply(payload, headers))

    def fail(self, error: BaseException) -> None:
        self._portal.run(self._source.fail(error))

    def __repr__(self) -> str:
        return repr(self._source)


class Subscription(twins.Subscription, Reading[subscription.Subscription, Event]):
    """Read it with `for` or `get`. Threads that share one each get some of its events."""

    pattern: str
    group: str | None

    def __init__(self, inner: subscription.Subscription, portal: Portal) -> None:
        super().__init__(inner, portal)
        # A thread may have to wait for the interpreter and for the system before it can run.
        inner.inbox.grace_ticks = 3 * GRACE_TICKS

    @property
    def interruptions(self) -> int:
        return self._inner.interruptions

    def get(self, timeout: float | None = None) -> Event:
        """The next event, or `TimeoutError`. An interrupt loses nothing."""
        deadline = None
        while True:
            try:
                source = self._inner.inbox.events.popleft()
            except IndexError:
                if timeout is not None:
                    check_timeout(timeout)
                    deadline = deadline or monotonic() + timeout
                    timeout = max(0, round(deadline - monotonic(), 3))
            else:
                return Event(source.topic, source.payload, source.sender, source, self._portal)
            self._run(self._inner.inbox.fill(timeout))

    def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        """The events that have arrived: at least one, and at most `limit`. Otherwise like `get`."""
        check_whole(0 if limit is None else limit, "limit", 1)
        events, take = [self.get(timeout)], self._inner.inbox.events.popleft
        with suppress(IndexError):
            for _ in range(limit - 1):
                source = take()
                events.append(
                    Event(source.topic, source.payload, source.sender, source, self._portal)
                )
        return events

    def __iter__(self) -> Iterator[Event]:
        return self


class TypedSubscription(Subscription):
    """Payloads are converted on the thread that reads them."""

    _inner: subscription.TypedSubscription

    def get(self, timeout: float | None = None) -> Event:
        return Event.of(self._inner.typed.one(super().get(timeout)._source), self._portal)

    def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        untyped = Subscription(self._inner, self._portal)
        for left in subscription.countdown(timeout):
            sources = (each._source for each in untyped.get_many(limit, left))
            if valid := self._inner.typed.valid(sources):
                return [Event.of(each, self._portal) for each in valid]
        raise self._inner.inbox.no_event(timeout)

    def __next__(self) -> Event:
        try:
            return self.get_many(1)[0]
        except Closed:
            raise StopIteration from None


def twin_of(inner: subscription.Subscription, portal: Portal) -> Subscription:
    is_typed = isinstance(inner, subscription.TypedSubscription)
    return (TypedSubscription if is_typed else Subscription)(inner, portal)
