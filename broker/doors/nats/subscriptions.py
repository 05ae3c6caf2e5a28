"""A NATS client's subscriptions: their sids, their counts, and which of them a reply is for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from broker.doors.nats import wire
from broker.doors.nats.parser import Sub, Unsub
from broker.doors.nats.stream import MessageStream
from broker.doors.nats.wire import INBOX_PREFIX, is_malformed, to_group, to_pattern
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.inbox import Answer
from broker.server.routing.outlet import Outlet
from broker.server.routing.router import Router
from broker.server.routing.subscription import Subscription, Vacancy
from broker.server.sessions.subscribing import Subscribing
from station_protocol import frames
from station_protocol.errors import Forbidden, StationError, TooLarge, TooMany
from station_protocol.runs import Run

_SID_BYTES = 256


class CountingOutlet(Outlet):
    """Gives a subscription no more events than its UNSUB allows, so a group deals it no more."""

    def __init__(self, stream: MessageStream, dispatcher: Dispatcher) -> None:
        super().__init__(stream, dispatcher, reports=False)
        self.echo = True
        self.totals: dict[int, int] = {}
        """By subscription: how many events it is to have had when it ends."""
        self.on_spent: Callable[[int], object] = lambda _: None

    def left(self, number: int) -> int:
        inbox = self.inboxes.get(number)
        return self.totals[number] - (inbox.sent + inbox.waiting if inbox else 0)

    def is_spent(self, number: int) -> bool:
        """It has had its count, and is about to end."""
        return number in self.totals and self.left(number) <= 0

    def deliver(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        if not self.totals:
            super().deliver(subscriptions, run)
            return
        super().deliver([each for each in subscriptions if each.id not in self.totals], run)
        for each in subscriptions:
            if each.id not in self.totals:
                continue
            if share := max(0, min(self.left(each.id), run.count)):
                super().deliver([each], *run.parts([range(share)]))
                if self.left(each.id) <= 0:
                    self.on_spent(each.id)
            elif run.reply_to is not None:
                self._dispatcher.decline(run.reply_to, self.owner, "gone")
            if each.group and share < run.count:  # No other member was given these.
                self.lose(each.id, run.count - share)

    def vacancy(self, subscription: Subscription) -> Vacancy:
        vacancy = super().vacancy(subscription)
        if subscription.id not in self.totals:
            return vacancy
        left = self.left(subscription.id)
        return Vacancy(left > 0, min(left, vacancy.free))


@dataclass(slots=True)
class _Open:
    for_replies: Subscription
    routed: bool
    """False for an inbox that the key may not subscribe to. That gets its own replies alone."""


class Subscriptions:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        stream: MessageStream,
        outlet: CountingOutlet,
        for_replies: Router,
        answer: Callable[[Answer], None],
    ) -> None:
        self._limits = dispatcher.limits
        self._stream = stream
        self._outlet = outlet
        self._numbers = count(1)
        self._subscribing = Subscribing(dispatcher, caller, outlet, self._answered)
        self._answer = answer
        self._open: dict[bytes, _Open] = {}
        self._closed = False
        self._for_replies = for_replies
        # Not at once, since the router must not change while it delivers.
        outlet.on_spent = lambda number: dispatcher.clock.call_soon(partial(self._end, number))

    def subscribe(self, op: Sub) -> bytes | None:
        """Returns the error line, if it is refused."""
        if self._closed:
            return None
        if entry := self._open.get(op.sid):
            if not self._outlet.is_spent(entry.for_replies.id):
                return None
            self._end(entry.for_replies.id)
        if is_malformed(op.subject):
            return wire.error_line(wire.INVALID_SUBJECT)
        try:
            self._open[op.sid] = self._opened(op)
        except StationError as error:
            return wire.refused_subscription(op.subject, op.group, error.message)
        return None

    def unsubscribe(self, op: Unsub) -> None:
        if entry := self._open.get(op.sid):
            number = entry.for_replies.id
            if not self._outlet.is_spent(number):
                self._outlet.totals[number] = op.total
            if self._outlet.is_spent(number):
                self._end(number)

    def sid_for(self, topic: str) -> bytes | None:
        """Of its closest subscription to the topic, outside queue groups."""
        for each in reversed(self._for_replies.matches(topic)):
            if each.sink is self._outlet and not (each.group or self._outlet.is_spent(each.id)):
                return self._stream.sids[each.id]
        return None

    def ended(self, number: int) -> None:
        """Its last event has been sent."""
        self._stream.forget(number)
        self._outlet.totals.pop(number, None)

    def close(self) -> None:
        """No more can be opened."""
        self._closed = True
        while self._open:
            self._for_replies.remove(self._open.popitem()[1].for_replies)
        self._subscribing.close()

    def _opened(self, op: Sub) -> _Open:
        limits, outlet = self._limits, self._outlet
        if len(op.sid) > _SID_BYTES:
            raise TooLarge(f"a sid may have {_SID_BYTES} bytes")
        if max(len(self._open), len(outlet.inboxes) // 2) >= limits.subscriptions:
            raise TooMany(f"the limit is {limits.subscriptions} subscriptions on one connection")
        number, pattern = next(self._numbers), to_pattern(op.subject)
        group = op.group and to_group(op.group)
        entry = _Open(Subscription(number, outlet, pattern, group, owner=outlet.owner), True)
        self._stream.sids[number] = op.sid
        # NATS clients count on the server to hold a burst, so only the limit of bytes applies.
        capacity = limits.max_inbox_events
        try:
            self._subscribing.subscribe(frames.Subscribe(0, number, pattern, group, capacity))
        except StationError as error:
            if group or not (isinstance(error, Forbidden) and pattern.startswith(INBOX_PREFIX)):
                self._stream.forget(number)
                raise
            entry.routed = False
            outlet.open(entry.for_replies, capacity)
        self._for_replies.add(entry.for_replies)
        return entry

    def _end(self, number: int) -> None:
        sid = self._stream.sids.get(number, b"")
        entry = self._open.get(sid)
        if entry is None or entry.for_replies.id != number:
            return
        del self._open[sid]
        self._for_replies.remove(entry.for_replies)
        if entry.routed:
            self._subscribing.unsubscribe(frames.Unsubscribe(number, number))
        else:
            self._answer(partial(self._close_inbox, number))

    def _close_inbox(self, number: int) -> frames.Frame:
        self._outlet.remove(self._outlet.inboxes[number])
        return frames.Result(number)

    def _answered(self, answer: Answer) -> None:
        """A SUB has no answer in NATS. That of an UNSUB closes the inbox after its last event."""
        if callable(answer):
            self._answer(answer)
