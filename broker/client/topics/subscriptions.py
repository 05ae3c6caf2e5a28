"""All of a node's subscriptions: it hands events to them, and keeps their total size in bounds."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count, repeat
from typing import Any

from broker.client.connection.session import Session
from broker.client.connection.sharing import LoopShare
from broker.client.topics.event import Event, EventWithHeaders, RequestEvent
from broker.client.topics.order import Order
from broker.client.topics.reports import Reports
from broker.client.topics.requests import Replies
from broker.client.topics.subscription import Subscription, Terms, TypedSubscription
from broker.transport.clock import Clock
from broker.transport.link import LinkLost
from station_protocol import frames
from station_protocol.errors import Closed, StationError
from station_protocol.framing import unpack
from station_protocol.limits import Limits
from station_protocol.runs import addresses_in, unpack_payloads
from station_protocol.session import State

_EVENT_BYTES = 96
"""What an event costs in memory beside its payload."""
_UNSUBSCRIBE_SECONDS = 2.0


class Subscriptions:
    def __init__(self, share: LoopShare, clock: Clock, replies: Replies) -> None:
        self.share, self.clock = share, clock
        self.reports = Reports(clock)
        self.open: dict[int, Subscription] = {}
        self._closing: dict[int, tuple[Subscription, asyncio.Future[Any]]] = {}
        """Those whose last events may be on their way, each with the answer that follows those."""
        self._numbers = count(1)
        self._replies = replies
        self._session: Session | None = None
        self._order = Order()
        self._limit = Limits().inbox_bytes
        # Readers free room without telling us, so this is an upper bound until it is weighed again.
        self._bytes = 0
        self._holding: dict[Subscription, None] = {}

    def restore(self, session: Session, then: Callable[[], None]) -> None:
        """Subscribe in a new session. Call `then` once the station has answered, or is gone."""
        self._session = self.reports.session = session
        self._limit = session.welcome.limits.inbox_bytes
        answers = []
        for subscription in self.open.values():
            subscription._dropped_in_session = 0
            subscription._inbox.count_afresh()
            answers.append(self._register(subscription))
        if answers:
            asyncio.gather(*answers, return_exceptions=True).add_done_callback(lambda _: then())
        else:
            then()

    async def subscribe(self, terms: Terms) -> Subscription:
        """If the session ends meanwhile, the next restores it with the others."""
        kind = Subscription if terms.type is None else TypedSubscription
        subscription = kind(self, next(self._numbers), terms)
        self.open[subscription._number] = subscription
        try:
            with suppress(LinkLost):
                await asyncio.shield(self._register(subscription))
        except BaseException:
            self.forget(subscription)
            raise
        return subscription

    async def unsubscribe(self, subscriptions: list[Subscription]) -> None:
        """They go on taking what is on its way, for a moment. What comes later is counted."""
        try:
            self.share.check_loop()
            for subscription in subscriptions:
                subscription._end_grace()
            self.reports.repeat(subscriptions)
            answers = list(filter(None, map(self._withdraw, subscriptions)))
            linked = self._session is not None and self._session.state is State.LINKED
            # No other member will get what is on its way to one, so it waits for a lost link too.
            if answers and (linked or any(each.group for each in subscriptions)):
                await asyncio.wait(answers, timeout=_UNSUBSCRIBE_SECONDS)
        finally:
            for subscription in subscriptions:
                subscription._end(Closed("the subscription is closed"))

    def forget(self, subscription: Subscription) -> None:
        self._withdraw(subscription)
        subscription._end(Closed("the subscription is closed"))

    def interrupt(self) -> None:
        """The session has ended, and what was on its way is unknown."""
        self._session = self.reports.session = None
        for subscription in (*self.open.values(), *(each for each, _ in self._closing.values())):
            subscription._interrupt()
        self._closing.clear()

    def close(self, why: StationError) -> None:
        self._session = self.reports.session = None
        self.reports.close()
        for subscription in (*self.open.values(), *(each for each, _ in self._closing.values())):
            subscription._end(why)
        self.open.clear()
        self._closing.clear()

    async def settled(self) -> None:
        for subscription in [each for each in self._holding if each._inbox.overfull]:
            await subscription._settled()

    # What a session reports

    def on_events(self, frame: frames.Events) -> None:
        overtaken = self._order.is_overtaken(frame.sender, frame.origin)
        for number in frame.subscriptions:
            subscription = self.open.get(number) or self._find(number)
            if subscription is None:
                continue
            # Unpacked for each, so that one reader cannot change another's payload.
            payloads = unpack_payloads(frame.payloads)
            inbox, number = subscription._inbox, len(payloads)
            size = len(frame.payloads) + number * _EVENT_BYTES
            events = self._events_of(frame, payloads, subscription)
            if not (overtaken or subscription._ended) and self._has_room(subscription, size):
                self._bytes += size
                self._holding[subscription] = None
                inbox.admit(events, number, size, keep=frame.wait)
            else:
                inbox.refuse(events, number)
            subscription._watched |= frame.wait
            subscription._wake()
            self.reports.arrived(subscription)

    def on_notice(self, frame: frames.Dropped | frames.Interrupted | frames.Stalled) -> None:
        subscription = self._find(frame.subscription)
        if subscription is None:
            return
        if isinstance(frame, frames.Dropped):
            subscription._note_dropped(frame.total)
        elif isinstance(frame, frames.Interrupted):
            subscription._interrupt()
        elif subscription._ended is None:
            subscription._inbox.stop_keeping()
            subscription._wake()

    def _find(self, number: int) -> Subscription | None:
        return self._closing[number][0] if number in self._closing else self.open.get(number)

    def _events_of(
        self, frame: frames.Events, payloads: list[Any], reader: Subscription
    ) -> Iterable[Event]:
        shared = map(repeat, (frame.sender, frame.headers, frame.source))
        topics = repeat(frame.topics) if isinstance(frame.topics, str) else frame.topics
        if frame.reply_to is not None and reader._answers:
            addresses = addresses_in(frame.reply_to, len(payloads))
            return map(RequestEvent, topics, payloads, *shared, addresses, repeat(self._replies))
        if frame.headers or frame.source:
            return map(EventWithHeaders, topics, payloads, *shared)
        return map(Event, topics, payloads, repeat(frame.sender))

    def _has_room(self, subscription: Subscription, size: int) -> bool:
        if self._bytes + size <= self._limit * 7 // 8:
            return True
        self._holding = {each: None for each in self._holding if each._events and not each._ended}
        self._bytes = sum(each._inbox.weigh() for each in self._holding)
        # The last eighth is kept for those who hold little, so a stalled reader starves nobody.
        modest = subscription._inbox.weigh() < self._limit // 8
        return self._bytes + size <= (self._limit if modest else self._limit * 7 // 8)

    def _register(self, subscription: Subscription) -> asyncio.Future[Any]:
        def answered(answer: asyncio.Future[Any]) -> None:
            error = answer.exception()
            if isinstance(error, StationError) and not isinstance(error, LinkLost):
                self.open.pop(each._number, None)
                each._end(error)

        assert self._session is not None
        each = subscription
        fields = (each._number, each.pattern, each.group, each.capacity, each._answers)
        _, answer = self._session.start(frames.Subscribe, *fields)
        answer.add_done_callback(answered)
        return answer

    def _withdraw(self, subscription: Subscription) -> asyncio.Future[Any] | None:
        number = subscription._number
        if self.open.pop(number, None) is not None and self._session is not None:
            _, answer = self._session.start(frames.Unsubscribe, number)
            answer.add_done_callback(partial(self._withdrawn, subscription))
            self._closing[number] = (subscription, answer)
        return self._closing[number][1] if number in self._closing else None

    def _withdrawn(self, subscription: Subscription, answer: asyncio.Future[Any]) -> None:
        self._closing.pop(subscription._number, None)
        self._holding.pop(subscription, None)
        if answer.exception() is None:
            subscription._note_dropped(unpack(answer.result(), int))
