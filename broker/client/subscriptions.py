"""All of a node's subscriptions: it hands events to them, and keeps their total size in bounds."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import count, islice, repeat

import msgspec

from broker.client.event import Event, RequestEvent
from broker.client.session import Session
from broker.client.subscription import Subscription
from broker.transport.dialer import LinkLost
from station_protocol import frames
from station_protocol.errors import StationError
from station_protocol.limits import Limits
from station_protocol.runs import unpack_payloads

_EVENT_BYTES = 96
"""What an event costs in memory beside its payload."""
_REMEMBERED_PUBLISHERS = 16_384
_REPORTED = 256
_REPORT_DELAY = 0.5


class Subscriptions:
    def __init__(self, reply: Callable[[str, bytes, object], Awaitable[None]]) -> None:
        self.open: dict[int, Subscription] = {}
        self.ids = count(1)
        self._reply = reply
        self.session: Session | None = None
        self._limit = Limits().inbox_bytes
        # Readers free room without telling us, so this is an upper bound until it is weighed again.
        self._bytes = 0
        self._holding: set[Subscription] = set()
        self._reported: dict[int, tuple[int, int]] = {}
        self._dropped_before: dict[int, int] = {}
        self._newest_links: dict[tuple[str, int], int] = {}
        self._report_timer: asyncio.TimerHandle | None = None

    async def restore(self, session: Session) -> None:
        self.session = session
        self._limit = session.welcome.limits.inbox_bytes
        self._reported.clear()
        self._dropped_before = {number: each._inbox.dropped for number, each in self.open.items()}
        numbers = list(self.open)
        answers = [self.register(session, number) for number in numbers]
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        for number, outcome in zip(numbers, outcomes, strict=True):
            if isinstance(outcome, StationError) and not isinstance(outcome, LinkLost):
                self.remove(number, outcome)
        if session.error is not None:  # Some may have had events already, so this is a new gap.
            self.interrupt()

    def register(self, session: Session, number: int) -> asyncio.Future[msgspec.Raw]:
        each = self.open[number]
        each._dropped_on_link = 0
        fields = (number, each.pattern, each.group, each.capacity)
        return session.start(frames.Subscribe, *fields)

    def remove(self, number: int, why: StationError) -> None:
        subscription = self.open.pop(number, None)
        if subscription is not None:
            self._holding.discard(subscription)
            self._reported.pop(number, None)
            subscription._end(why)

    def interrupt(self) -> None:
        for subscription in self.open.values():
            subscription._interrupt()

    def close(self, why: StationError) -> None:
        if self._report_timer is not None:
            self._report_timer.cancel()
        for number in list(self.open):
            self.remove(number, why)

    async def settled(self) -> None:
        for subscription in [each for each in self._holding if each._inbox.overfull]:
            await subscription._settled()

    # What a session reports

    def on_events(self, frame: frames.Events) -> None:
        topics, sender = frame.topics, frame.sender
        overtaken = self._is_overtaken(sender, frame.origin)
        for number in frame.subscriptions:
            subscription = self.open.get(number)
            if subscription is None:
                continue
            # Unpacked for each, so that one reader cannot change another's payload.
            payloads = unpack_payloads(frame.payloads)
            if overtaken:
                subscription._inbox.dropped += len(payloads)
                subscription._wake()
                continue
            events: Iterable[Event]
            if not isinstance(topics, str):
                events = map(Event, topics, payloads, repeat(sender))
            elif frame.reply_to is None:
                events = map(Event, repeat(topics), payloads, repeat(sender))
            else:
                respond = partial(self._reply, topics, frame.reply_to)
                events = [RequestEvent(topics, each, sender, respond) for each in payloads]
            self._admit(subscription, events, len(payloads), len(frame.payloads))

    def on_dropped(self, subscription: int, total: int) -> None:
        if subscription in self.open:
            self.open[subscription]._note_dropped(total)

    def on_interrupted(self, subscription: int) -> None:
        if subscription in self.open:
            self.open[subscription]._interrupt()

    def report(self) -> list[tuple[int, int, int]]:
        """The inboxes that have changed since the station was last told of them."""
        states = (
            (number, (each.pending, each._inbox.dropped - self._dropped_before.get(number, 0)))
            for number, each in self.open.items()
        )
        changed = (each for each in states if each[1] != self._reported.get(each[0], (0, 0)))
        news = dict(islice(changed, _REPORTED))
        self._reported.update(news)
        return [(number, *state) for number, state in news.items()]

    def _is_overtaken(self, sender: str, origin: int) -> bool:
        """Whether events come from a link whose successor has already been heard.

        A station that stood still routes what it held after the publisher has moved to another.
        """
        link = origin % frames.LINKS_PER_ORIGIN
        if not (link or self._newest_links):
            return False
        publisher = (sender, origin - link)
        newest = self._newest_links.get(publisher, 0)
        if link > newest:
            self._newest_links.pop(publisher, None)
            self._newest_links[publisher] = link
            if len(self._newest_links) > _REMEMBERED_PUBLISHERS:
                del self._newest_links[next(iter(self._newest_links))]
        return link < newest

    def _admit(
        self, subscription: Subscription, events: Iterable[Event], number: int, size: int
    ) -> None:
        inbox = subscription._inbox
        size += number * _EVENT_BYTES
        if self._bytes + size <= self._limit * 7 // 8 or self._has_room(subscription, size):
            self._bytes += size
            self._holding.add(subscription)
            inbox.admit(events, number, size)
        else:
            inbox.dropped += number
        subscription._wake()
        if self._report_timer is None and len(inbox.events) >= inbox.capacity:
            loop = asyncio.get_running_loop()
            self._report_timer = loop.call_later(_REPORT_DELAY, self._report_now)

    def _has_room(self, subscription: Subscription, size: int) -> bool:
        self._holding = {each for each in self._holding if each._events}
        self._bytes = sum(each._inbox.weigh() for each in self._holding)
        # The last eighth is kept for those who hold little, so a stalled reader starves nobody.
        modest = subscription._inbox.weigh() < self._limit // 8
        return self._bytes + size <= (self._limit if modest else self._limit * 7 // 8)

    def _report_now(self) -> None:
        self._report_timer = None
        if self.session is not None:
            self.session.ping()
