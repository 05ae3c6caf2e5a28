"""One client's way out: its subscriptions' inboxes, and the account of each event routed to them.

Events go straight on while the stream to the client is open, and otherwise wait here, up to each
inbox's capacity. There is no I/O in this file.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from operator import attrgetter
from typing import Protocol

from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.inbox import Answer, Backpressure, Inbox, OutQueue, Parked, QueuedAnswer
from broker.server.routing.subscription import UNTOLD, Subscription, Vacancy
from broker.transport.clock import Alarm, Clock
from station_protocol.errors import TooLarge
from station_protocol.frames import Dropped, Events, Frame, Interrupted, Reason, Stalled
from station_protocol.runs import OVERHEAD_BYTES, Run, addresses_in
from station_protocol.topics import is_room

_PACE_SECONDS = 0.25
_LOOK_SECONDS = 0.25
_PATIENCE_SECONDS = 60.0
"""After this long with no new request, a client is taken for a subscriber that does not answer."""
_NUMBER = attrgetter("subscription.id")
_owners = count(1)


class Stream(Protocol):
    congested: bool
    on_open: Callable[[], None]
    """The stream calls this when it is no longer congested."""

    def send(self, frame: Frame) -> None:
        """Raises `TooLarge` if the client could not take it, and then has sent nothing."""


class Unanswered:
    """While a client has requests to answer, the station checks that its process is still there."""

    def __init__(self, clock: Clock) -> None:
        self.count = 0
        self.probe: Callable[[], None] = lambda: None
        self._now, self._alarm = clock.now, Alarm(clock)
        self._asked_at = 0.0

    def add(self, requests: int) -> None:
        self.count, self._asked_at = max(self.count, 0) + requests, self._now()
        if self._alarm.timer is None:
            self._alarm.set(_LOOK_SECONDS, self._look)

    def clear(self) -> None:
        self.count = 0
        self._alarm.cancel()

    def _look(self) -> None:
        waited = self._now() - self._asked_at
        if self.count > 0 and waited < _PATIENCE_SECONDS:
            self._alarm.set(max(_LOOK_SECONDS, waited / 4), self._look)
            self.probe()
        else:
            self.count = 0


class Outlet:
    def __init__(self, stream: Stream, dispatcher: Dispatcher, *, reports: bool) -> None:
        """`reports` says whether the client tells what it has read. If not, sent counts as read."""
        self.inboxes: dict[int, Inbox] = {}
        self.owner = next(_owners)
        self.unanswered = Unanswered(dispatcher.clock)
        self.linked = True
        self.on_wants_newest: Callable[[bool], None] = lambda _: None
        """Told whether all its inboxes discard their oldest events."""
        self.on_removed: Callable[[Inbox, bool], None] = lambda *_: None
        self.queue = OutQueue(dispatcher.budget, self._discard)
        self._members: dict[Subscription, None] = {}
        """Those of its subscriptions that are in a queue group."""
        self._stream = stream
        self._dispatcher = dispatcher
        self._budget = dispatcher.budget
        self.reports = reports
        self._now = dispatcher.clock.now
        self._limits = dispatcher.limits
        self._backpressure = Backpressure(dispatcher.clock, self._limits.stall_seconds, self._stall)
        self._takes_requests, self._was_asked = True, False
        self._keep_oldest = 0
        # Notices wait for the stream too, one of a kind for each inbox, so they cannot pile up.
        self._notices: dict[tuple[type, int], None] = {}
        stream.on_open = self._reopen

    def open(self, subscription: Subscription, capacity: int) -> None:
        counted = not is_room(subscription.pattern)
        inbox = self.inboxes[subscription.id] = Inbox(subscription, capacity, counted, capacity)
        if subscription.discards_oldest:
            inbox.parked = deque()
        if subscription.group:
            self._members[subscription] = None
        self._count_keepers(inbox, 1)

    def remove(self, inbox: Inbox, *, cut_off: bool = False) -> None:
        """Close its account. What a reader that was cut off had no room for counts as dropped."""
        self.on_removed(inbox, cut_off)
        del self.inboxes[inbox.subscription.id]
        self._members.pop(inbox.subscription, None)
        self._count_keepers(inbox, -1)
        self._backpressure.release_all(inbox)
        if inbox.counted:
            counters = self._dispatcher.counters
            delivered = inbox.delivered if cut_off else inbox.sent - inbox.client_dropped
            counters.routed += inbox.routed
            counters.delivered += delivered
            counters.dropped += inbox.routed - inbox.lost - delivered

    def close(self, *, cut_off: bool) -> None:
        for inbox in list(self.inboxes.values()):
            self.remove(inbox, cut_off=cut_off)
        self.queue.close()
        self.give_up_requests()

    def set_linked(self, linked: bool) -> None:
        self.linked = linked
        self._takes_requests |= linked
        self._tell_vacancies()

    def refuse_requests(self) -> None:
        """Until it has a link again."""
        self._takes_requests = False

    def give_up_requests(self) -> None:
        """Fail those that it was given, too."""
        self.refuse_requests()
        self.unanswered.clear()
        if self._was_asked:
            self._was_asked = False
            self._dispatcher.abandon(self.owner)

    def answer(self, answer: Answer, size: int = 0) -> None:
        """Send it after every event that was routed here so far."""
        if self._stream.congested or self.queue.items:
            self.queue.add(QueuedAnswer(answer, size + OVERHEAD_BYTES))
        else:
            self._stream.send(answer() if callable(answer) else answer)

    def note(self, subscription: int, arrived: int, unread: int, dropped: int) -> None:
        """Record what the client says of its own inbox, where a slow reader's events pile up."""
        inbox = self.inboxes.get(subscription)
        if inbox is None:
            return
        taken = inbox.taken
        arrived = min(arrived, inbox.sent)
        more = max(0, min(dropped, arrived) - inbox.client_dropped)
        inbox.client_dropped += more
        self._dispatcher.counters.dropped += more * inbox.counted
        unread = max(0, min(unread, arrived - inbox.client_dropped))
        inbox.unread = inbox.sent - arrived + unread
        inbox.pace = max(0, inbox.taken - taken) if unread <= inbox.capacity // 2 else 0
        if inbox.taken > taken:
            self._moved(inbox)
        elif inbox.holds:
            self._backpressure.review(inbox)

    # The router's side

    def deliver(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        inboxes = []
        for each in subscriptions:
            # Another station may not yet know that a session has ended.
            if (inbox := self.inboxes.get(each.id)) is not None:
                inboxes.append(inbox)
        if run.reply_to is not None:
            self._was_asked = True
            if not self._takes_requests:
                for inbox in inboxes:
                    self._discard(inbox, run, "gone")
                return
            for inbox in inboxes:
                if inbox.subscription.grants.serve:
                    self.unanswered.add(run.count)
        if run.wait:
            inboxes = self._deliver_held(inboxes, run)
        if self._stream.congested:
            self._park(inboxes, run)
        elif inboxes:
            self._send_run(inboxes, run, False)
        if self._budget.holders:
            self._budget.enforce()

    def vacancy(self, subscription: Subscription) -> Vacancy:
        inbox = self.inboxes[subscription.id]
        if self._stream.congested:
            return Vacancy(self.linked, 0)
        if not self.reports:
            return Vacancy(self.linked, UNTOLD)
        recent = inbox.pace and self._now() - inbox.moved_at < _PACE_SECONDS
        return Vacancy(self.linked, inbox.fits - inbox.depth, 2 * inbox.pace if recent else 0)

    def lose(self, subscription: int, count: int) -> None:
        if inbox := self.inboxes.get(subscription):
            inbox.dropped += count
            self._dispatcher.counters.dropped += count * inbox.counted
            self._notify(Dropped, subscription)

    def interrupt(self, subscription: int) -> None:
        self._notify(Interrupted, subscription)

    # The way to the stream

    def _deliver_held(self, inboxes: list[Inbox], run: Run) -> list[Inbox]:
        """Deliver to the inboxes that its publisher waits for, and return the others."""
        held: list[Inbox] = []
        others: list[Inbox] = []
        for inbox in inboxes:
            (held if self._backpressure.waits_for(inbox) else others).append(inbox)
        if self._stream.congested:
            self._park(held, run, held=True)
        elif held:
            self._send_run(held, run, True)
        for inbox in held:
            self._backpressure.hold(inbox, run.hold)
        return others

    def _park(self, inboxes: list[Inbox], run: Run, *, held: bool = False) -> None:
        # Cutting a run is slow, so inboxes that are equally full share one cut.
        heads: dict[int, Run] = {}
        has_room = True
        for inbox in inboxes:
            if inbox.parked is not None:
                self._note_arrival(inbox, run)
                self.queue.add(Parked(inbox, run, run.weight))
                self.queue.push_out(inbox, self._limits.inbox_bytes)
                continue
            free = run.count if held else max(0, inbox.capacity - inbox.waiting)
            fits = min(run.count, free) if has_room else 0
            if fits:
                if fits not in heads:
                    (heads[fits],) = run.parts([range(fits)])
                weight = heads[fits].weight
                if has_room := self.queue.queued_bytes + weight <= self._limits.inbox_bytes:
                    self._note_arrival(inbox, run)
                    self.queue.add(Parked(inbox, heads[fits], weight))
                else:
                    fits = 0
            if not fits:
                self._discard(inbox, run)
            elif fits < run.count:
                self.lose(inbox.subscription.id, run.count - fits)

    def _send_notices(self) -> None:
        stream = self._stream
        while self._notices and not stream.congested:
            kind, number = notice = next(iter(self._notices))
            del self._notices[notice]
            if inbox := self.inboxes.get(number):
                stream.send(Dropped(number, inbox.dropped) if kind is Dropped else kind(number))

    def _drain(self) -> None:
        self._send_notices()
        stream, queue = self._stream, self.queue
        moved: dict[Inbox, None] = {}
        while queue.items and not stream.congested:
            item = queue.take()
            if isinstance(item, Parked):
                inbox, run = item.inbox, item.run
                self._send_run([inbox], run, run.wait and inbox.waited_for and inbox.parked is None)
                moved[inbox] = None
            else:
                stream.send(item.answer() if callable(item.answer) else item.answer)
        if not self.reports:
            for inbox in moved:
                self._moved(inbox)

    def _reopen(self) -> None:
        self._drain()
        self._tell_vacancies()

    def _tell_vacancies(self) -> None:
        for member in list(self._members):
            self._dispatcher.vacancy_changed(member)

    def _send_run(self, inboxes: list[Inbox], run: Run, held: bool) -> None:
        try:
            self._stream.send(
                Events(
                    list(map(_NUMBER, inboxes)),
                    run.sender,
                    run.topics,
                    run.payloads,
                    run.reply_to,
                    run.origin,
                    run.headers,
                    held,
                    run.source,
                )
            )
        except TooLarge:
            self._send_in_halves(inboxes, run, held)
            return
        for inbox in inboxes:
            if held or not inbox.unread or inbox.subscription.group:
                self._note_arrival(inbox, run)
            inbox.sent += run.count
            inbox.unread += run.count * self.reports

    def _send_in_halves(self, inboxes: list[Inbox], run: Run, held: bool) -> None:
        """Passing a run on may swell it. One event that is still too large is dropped."""
        if run.count == 1:
            for inbox in inboxes:
                self._discard(inbox, run)
            return
        for half in run.parts([range(run.count // 2), range(run.count // 2, run.count)]):
            self._send_run(inboxes, half, held)

    def _count_keepers(self, inbox: Inbox, change: int) -> None:
        self._keep_oldest += change * (inbox.parked is None)
        self.on_wants_newest(bool(self.inboxes) and not self._keep_oldest)

    def _note_arrival(self, inbox: Inbox, run: Run) -> None:
        if not inbox.depth:
            inbox.moved_at = self._now()
        # An eighth, so that several subscriptions fit into what a client keeps for all of them.
        by_bytes = self._limits.inbox_bytes // 8 * run.count // len(run.payloads)
        inbox.fits = max(1, min(inbox.capacity, by_bytes))

    def _moved(self, inbox: Inbox) -> None:
        inbox.moved_at, inbox.waited_for = self._now(), True
        if inbox.holds:
            self._backpressure.review(inbox)
        if inbox.subscription.group:
            self._dispatcher.vacancy_changed(inbox.subscription)

    def _discard(self, inbox: Inbox, run: Run, reason: Reason = "full") -> None:
        self.lose(inbox.subscription.id, run.count)
        if run.reply_to is not None and inbox.subscription.grants.may_serve(str(run.topics)):
            for reply_to in addresses_in(run.reply_to, run.count):
                self._dispatcher.decline(reply_to, self.owner, reason)

    def _stall(self, inbox: Inbox) -> None:
        if self.reports:
            self._notify(Stalled, inbox.subscription.id)

    def _notify(self, kind: type, subscription: int) -> None:
        self._notices[kind, subscription] = None
        self._send_notices()
