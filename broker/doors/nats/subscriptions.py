"""A NATS client's subscriptions: their sids, their counts, and which of them a reply is for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from broker.doors.nats import errors
from broker.doors.nats.messages import INBOX_PREFIX
from broker.doors.nats.parser import Sub, Unsub
from broker.doors.nats.stream import MessageStream
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.groups import Group
from broker.server.routing.outlet import Outlet
from broker.server.routing.outqueue import Answer
from broker.server.routing.router import Router
from broker.server.routing.subscription import Subscription, Vacancy
from broker.server.sessions.subscribing import Subscribing
from station_protocol import frames
from station_protocol.errors import Forbidden, InvalidRequest, StationError, TooMany
from station_protocol.runs import Run


class CountingOutlet(Outlet):
    """Gives a subscription no more events than its UNSUB allows, so a group deals it no more."""

    def __init__(self, stream: MessageStream, dispatcher: Dispatcher) -> None:
        super().__init__(stream, dispatcher, reports=False)
        self.totals: dict[int, int] = {}
        """By subscription: how many events it is to have had when it ends."""
        self.on_spent: Callable[[int], object] = lambda _: None

    def left(self, number: int) -> int:
        inbox = self.inboxes.get(number)
        return self.totals[number] - (inbox.sent + inbox.waiting if inbox else 0)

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
    replies: int = 0


class Subscriptions:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        stream: MessageStream,
        outlet: CountingOutlet,
        numbers: Iterator[int],
        answer: Callable[[Answer], None],
    ) -> None:
        self._limits = dispatcher.limits
        self._stream = stream
        self._outlet = outlet
        self._numbers = numbers
        self._subscribing = Subscribing(dispatcher, caller, outlet, self._answered)
        self._answer = answer
        self._open: dict[bytes, _Open] = {}
        self._closed = False
        # Replies never enter the station's router, so nobody else can be given one.
        self._own = Router(partial(Group, dispatcher.clock, dispatcher.budget, 0))
        # Not at once, since the router must not change while it delivers.
        outlet.on_spent = lambda number: dispatcher.clock.call_soon(partial(self._end, number))

    def subscribe(self, op: Sub) -> bytes | None:
        """Returns the error line, if it is refused."""
        if self._closed:
            return None
        if entry := self._open.get(op.sid):
            number = entry.for_replies.id
            if number not in self._outlet.totals or self._outlet.left(number) > 0:
                return None
            self._end(number)
        if len(self._open) >= self._limits.subscriptions:
            return errors.error_line(errors.SUBSCRIPTIONS)
        number, routed = next(self._numbers), True
        self._stream.sids[number] = op.sid
        # NATS clients count on the server to hold a burst, so only the limit of bytes applies.
        capacity = self._limits.max_inbox_events
        try:
            self._subscribing.subscribe(frames.Subscribe(0, number, op.subject, op.group, capacity))
        except StationError as error:
            routed = False
            if not (isinstance(error, Forbidden) and _is_inbox(op)):
                self._stream.forget(number)
                return _refusal(op, error)
        for_replies = Subscription(number, self._outlet, op.subject)
        self._own.add(for_replies)
        self._open[op.sid] = _Open(for_replies, routed)
        return None

    def unsubscribe(self, op: Unsub) -> None:
        if entry := self._open.get(op.sid):
            number = entry.for_replies.id
            if op.total:
                self._outlet.totals[number] = op.total - entry.replies
            if not op.total or self._outlet.left(number) <= 0:
                self._end(number)

    def expects(self, subject: str) -> bool:
        return bool(self._own.matches(subject))

    def take_reply(self, subject: str, most: int | None = None) -> list[bytes]:
        """The sids that a reply goes to, the closest match first. It counts towards their ends."""
        sids, totals = [], self._outlet.totals
        for each in self._own.matches(subject)[::-1][:most]:
            if each.id in totals:
                if self._outlet.left(each.id) <= 0:
                    continue
                totals[each.id] -= 1
                if self._outlet.left(each.id) <= 0:
                    self._outlet.on_spent(each.id)
            sids.append(sid := self._stream.sids[each.id])
            self._open[sid].replies += 1
        return sids

    def ended(self, number: int) -> None:
        """Its last event has been sent."""
        self._stream.forget(number)
        self._outlet.totals.pop(number, None)

    def close(self) -> None:
        """No more can be opened."""
        self._closed = True
        while self._open:
            self._own.remove(self._open.popitem()[1].for_replies)
        self._subscribing.close()

    def _end(self, number: int) -> None:
        sid = self._stream.sids.get(number, b"")
        entry = self._open.get(sid)
        if entry is None or entry.for_replies.id != number:
            return
        del self._open[sid]
        self._own.remove(entry.for_replies)
        if entry.routed:
            self._subscribing.unsubscribe(frames.Unsubscribe(number, number))
        else:
            self.ended(number)

    def _answered(self, answer: Answer) -> None:
        """A SUB has no answer in NATS. That of an UNSUB closes the inbox after its last event."""
        if callable(answer):
            self._answer(answer)


def _is_inbox(op: Sub) -> bool:
    return op.subject.startswith(INBOX_PREFIX) and op.group is None


def _refusal(op: Sub, error: StationError) -> bytes:
    if isinstance(error, TooMany):
        return errors.error_line(errors.SUBSCRIPTIONS)
    if isinstance(error, InvalidRequest):
        return errors.error_line(f"{errors.INVALID_SUBJECT}: {error.message}")
    return errors.refused_subscription(op.subject, op.group, error.message)
