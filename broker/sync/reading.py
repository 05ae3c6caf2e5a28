"""What threads read: subscriptions, and all that is polled for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, Protocol, Self, TypeVar

from broker.client.streams import polling
from broker.client.topics import event, presence, subscription
from broker.client.topics.inbox import GRACE_TICKS
from broker.sync import twins
from broker.sync.portal import Blocking, Closing, Portal
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, StationError
from station_protocol.operations.presence import PresenceChange


class Closable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closable)
P = TypeVar("P", bound=polling.Poller[Any])
X = TypeVar("X")


class Reading(Blocking[C], Closing, ABC, Generic[C, X]):
    @abstractmethod
    def get(self, timeout: float | None = None) -> X: ...

    def __next__(self) -> X:
        try:
            return self.get()
        except Closed:
            raise StopIteration from None

    def close(self) -> None:
        with suppress(StationError):
            self._run(self._inner.close())


class Poller(Reading[P, X]):
    """Read it with `for`, `get` or `get_many`. Threads that share one each get some."""

    def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. An interrupt loses nothing."""
        while True:
            with suppress(IndexError):
                return self._own(self._inner._get_ready())
            self._run(self._inner._fill(timeout))

    def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        return list(map(self._own, self._run(self._inner.get_many(limit, timeout))))

    def __iter__(self) -> Iterator[X]:
        try:
            while True:
                yield self.get()
        except Closed:
            return
        finally:
            self._inner._hand_back()

    def _own(self, item: Any) -> X:
        return item  # type: ignore[no-any-return]


class PresenceWatch(Poller[presence.PresenceWatch, PresenceChange]):
    """Read it with `for` or `get`."""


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
