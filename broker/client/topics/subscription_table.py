"""All of a node's subscriptions: it hands events to them, and keeps their total size in bounds."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count, repeat
from typing import Any, Self

from broker.client.connection.connection import Connection
from broker.client.connection.session import Notice, Session, Unpack
from broker.client.topics.event import Event, EventWithHeaders, requests_of
from broker.client.topics.inbox import Inbox, Terms
from broker.client.topics.reports import Reports
from broker.transport.link import LinkLost
from station_protocol import frames
from station_protocol.errors import Closed, StationError, TooMany
from station_protocol.frames import SESSIONS_PER_ORIGIN
from station_protocol.framing import unpack
from station_protocol.session import State

_EVENT_BYTES = 96
"""What an event costs in memory beside its payload."""
_UNSUBSCRIBE_SECONDS = 2.0
_REMEMBERED_PUBLISHERS = 16_384


class Subscriptions:
    def __init__(self, connection: Connection) -> None:
        self.turn = connection.turn
        self.reports = Reports(connection)
        self.open: dict[int, Inbox] = {}
        self._connection = connection
        self._closing: dict[int, tuple[Inbox, asyncio.Future[Any]]] = {}
        """Those whose last events may be on their way, each with the answer that follows those."""
        self._numbers = count(1)
        self._newest: dict[tuple[str, int], int] = {}
        """For each publisher that has had several sessions: the latest that was heard."""
        self._room = 0
        """In bytes. Readers free more without telling us, which shows when they are weighed."""

    @classmethod
    def of(cls, connection: Connection) -> Self:
        if not isinstance(table := connection.subscriptions, cls):
            connection.listen(table := cls(connection))
        return table

    async def subscribe(self, terms: Terms) -> Inbox:
        """If the session ends meanwhile, the next restores it with the others."""
        connection = self._connection
        session = await connection.ready()
        if len(self.open) >= (most := session.welcome.limits.subscriptions):
            raise TooMany(f"the limit is {most} subscriptions on one connection")
        inbox = Inbox(next(self._numbers), terms, self.turn, connection.clock)
        inbox.on_drained, inbox.fetch = self.reports.drained, self._fetch
        self.open[inbox.number] = inbox
        try:
            with suppress(LinkLost):
                await asyncio.shield(self._register(session, inbox))
            if session is not connection.latest:
                await connection.ready()
        except BaseException:
            self.forget(inbox)
            raise
        return inbox

    async def unsubscribe(self, inboxes: list[Inbox]) -> None:
        """They go on taking what is on its way, for a moment. What comes later is counted."""
        try:
            self.turn.check_loop()
            for inbox in inboxes:
                inbox.end_grace()
            self.reports.repeat(inboxes)
            answers = list(filter(None, map(self._withdraw, inboxes)))
            session = self._connection.latest
            linked = session is not None and session.state is State.LINKED
            # No other member will get what is on its way to one, so it waits for a lost link too.
            if answers and (linked or any(each.terms.group for each in inboxes)):
                await asyncio.wait(answers, timeout=_UNSUBSCRIBE_SECONDS)
        finally:
            for inbox in inboxes:
                inbox.end(Closed("the subscription is closed"))

    def forget(self, inbox: Inbox) -> None:
        self._withdraw(inbox)
        inbox.end(Closed("the subscription is closed"))

    async def settled(self) -> None:
        for inbox in [each for each in self.reports.active if each.overfull]:
            await inbox.settled()

    # What the connection reports

    def restore(self, session: Session, then: Callable[[], None]) -> None:
        answers = []
        for inbox in self.open.values():
            inbox.count_afresh()
            answers.append(self._register(session, inbox))
        if answers:
            asyncio.gather(*answers, return_exceptions=True).add_done_callback(lambda _: then())
        else:
            then()

    def report(self) -> None:
        self.reports.repeat(list(self.open.values()))

    def interrupt(self) -> None:
        for inbox in self._all():
            inbox.interrupt()
        self._closing.clear()

    def close(self, why: StationError) -> None:
        self.reports.close()
        for inbox in self._all():
            inbox.end(why)
        self.open.clear()
        self._closing.clear()

    def on_events(self, frame: frames.Events, unpack: Unpack, payload_bytes: int) -> None:
        is_late = (self._newest or frame.origin % SESSIONS_PER_ORIGIN) and self._is_late(frame)
        topics = repeat(frame.topics) if type(frame.topics) is str else frame.topics
        for number in frame.subscriptions:
            inbox = self.open.get(number) or self._find(number)
            if inbox is None:
                continue
            payloads = unpack(frame.payloads)  # For each, so that no reader changes another's.
            events: Iterable[Event]
            if frame.reply_to is not None and inbox.terms.answers:
                events = requests_of(frame, payloads, self._connection)
            elif frame.headers or frame.source:
                shared = map(repeat, (frame.sender, frame.headers, frame.source))
                events = map(EventWithHeaders, topics, payloads, *shared)
            else:
                events = map(Event, topics, payloads, repeat(frame.sender))
            size = payload_bytes + len(payloads) * _EVENT_BYTES
            if is_late or inbox.ended or (size > self._room and not self._make_room(inbox, size)):
                inbox.refuse(events, len(payloads))
            else:
                self._room -= size
                inbox.admit(events, len(payloads), size, frame.wait)
            if frame.wait or inbox.watched or inbox not in self.reports.active:
                inbox.watched |= frame.wait
                inbox.unreported_bytes += size
                self.reports.arrived(inbox)

    def on_notice(self, frame: Notice) -> None:
        inbox = self._find(frame.subscription)
        if inbox is None:
            return
        if isinstance(frame, frames.Dropped):
            inbox.note_dropped(frame.total)
        elif isinstance(frame, frames.Interrupted):
            inbox.interrupt()
        elif inbox.ended is None:
            inbox.stop_keeping()

    def _all(self) -> list[Inbox]:
        return [*self.open.values(), *(inbox for inbox, _ in self._closing.values())]

    def _find(self, number: int) -> Inbox | None:
        return self._closing[number][0] if number in self._closing else self.open.get(number)

    def _is_late(self, frame: frames.Events) -> bool:
        """Whether events come from a session whose successor has already been heard.

        A station that stood still routes what it held after the publisher has moved to another.
        """
        session = frame.origin % SESSIONS_PER_ORIGIN
        publisher = (frame.sender, frame.origin - session)
        newest = self._newest.get(publisher, 0)
        if session > newest:
            self._newest.pop(publisher, None)
            self._newest[publisher] = session
            if len(self._newest) > _REMEMBERED_PUBLISHERS:
                del self._newest[next(iter(self._newest))]
        return session < newest

    def _make_room(self, inbox: Inbox, size: int) -> bool:
        limit = self._connection.welcome.limits.inbox_bytes
        while True:
            held = sum(each.weigh() for each in self.reports.active if not each.ended)
            self._room = limit * 7 // 8 - held
            # The last eighth is for those who hold little, so a stalled reader starves nobody.
            fits = size <= self._room + (limit // 8 if inbox.weigh() < limit // 8 else 0)
            if fits or not (inbox.discards_oldest and inbox.events):
                return fits
            inbox.push_out(1 + len(inbox.events) // 64)

    async def _fetch(self) -> None:
        if self._connection.session is not None:
            await self._connection.flush(for_room=False)

    def _register(self, session: Session, inbox: Inbox) -> asyncio.Future[Any]:
        def answered(answer: asyncio.Future[Any]) -> None:
            error = answer.exception()
            if isinstance(error, StationError) and not isinstance(error, LinkLost):
                self.open.pop(inbox.number, None)
                inbox.end(error)

        _, answer = session.start(frames.Subscribe, inbox.number, *inbox.terms)
        answer.add_done_callback(answered)
        return answer

    def _withdraw(self, inbox: Inbox) -> asyncio.Future[Any] | None:
        number, session = inbox.number, self._connection.latest
        if self.open.pop(number, None) is not None and session is not None:
            _, answer = session.start(frames.Unsubscribe, number)
            answer.add_done_callback(partial(self._withdrawn, inbox))
            self._closing[number] = (inbox, answer)
        return self._closing[number][1] if number in self._closing else None

    def _withdrawn(self, inbox: Inbox, answer: asyncio.Future[Any]) -> None:
        self._closing.pop(inbox.number, None)
        if answer.exception() is None:
            inbox.note_dropped(unpack(answer.result(), int))
