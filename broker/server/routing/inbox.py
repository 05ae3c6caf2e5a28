"""A client's inboxes as the station sees them: part of each is here, and part at the client.

What waits here is in the client's `OutQueue`. `Backpressure` holds publishers that wait for room.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from broker.server.routing.memory import Budget
from broker.server.routing.subscription import Subscription
from broker.transport.clock import Alarm, Clock
from station_protocol.frames import Frame
from station_protocol.runs import Hold, Run

MOST_HOLDS = 100_000

Answer = Frame | Callable[[], Frame]
"""A frame, or what makes it when its turn has come."""


@dataclass(eq=False, slots=True)
class Inbox:
    """Each event that was routed here is `dropped`, `waiting` or `sent`."""

    subscription: Subscription
    capacity: int
    counted: bool
    """False for a room's entries, which a client reads from the log if they are discarded."""
    fits: int
    """The capacity, or less if the events are so large that their bytes are the limit."""
    dropped: int = 0
    waiting: int = 0
    sent: int = 0
    unread: int = 0
    """Of those sent: on their way, or in the client's inbox."""
    client_dropped: int = 0
    moved_at: float = 0
    """When the reader last took an event, or was given one while it had none."""
    pace: int = 0
    """How many events it took between its last two reports, if that left it with room."""
    waited_for: bool = True
    held_since: float = 0
    holds: deque[tuple[int, Hold]] = field(default_factory=deque)
    """Runs whose publishers wait, each with how many events must be `cleared` for it to fit."""
    parked: "deque[Parked] | None" = None
    """Its runs in the `OutQueue`, if it discards the oldest."""

    @property
    def depth(self) -> int:
        return self.waiting + self.unread

    @property
    def cleared(self) -> int:
        """Taken or discarded by the client."""
        return self.sent - self.unread

    @property
    def taken(self) -> int:
        return self.cleared - self.client_dropped

    @property
    def lost(self) -> int:
        return self.dropped + self.client_dropped

    @property
    def routed(self) -> int:
        return self.dropped + self.waiting + self.sent

    @property
    def delivered(self) -> int:
        """Read, or sure of a place in the client's inbox."""
        return self.taken + min(self.unread, self.capacity)


@dataclass(eq=False, slots=True)
class Parked:
    inbox: Inbox
    run: Run
    weight: int


@dataclass(eq=False, slots=True)
class QueuedAnswer:
    answer: Answer
    weight: int


class OutQueue:
    """What waits behind one client's shut window: events and answers, in their order."""

    def __init__(self, budget: Budget, on_discard: Callable[[Inbox, Run], None]) -> None:
        self.items: OrderedDict[Parked | QueuedAnswer, None] = OrderedDict()
        self.queued_bytes = self.answers = self.answer_bytes = 0
        self._budget = budget
        self._on_discard = on_discard

    def add(self, item: Parked | QueuedAnswer) -> None:
        self.items[item] = self._budget.holders[self] = None
        self._account(item, 1)
        if isinstance(item, Parked) and item.inbox.parked is not None:
            item.inbox.parked.append(item)

    def take(self) -> Parked | QueuedAnswer:
        self._remove(item := next(iter(self.items)))
        return item

    def push_out(self, inbox: Inbox, most_bytes: int) -> None:
        """Discard an inbox's oldest events, until it and the whole queue are within bounds."""
        while inbox.parked and (inbox.waiting > inbox.capacity or self.queued_bytes > most_bytes):
            oldest, excess = inbox.parked[0], inbox.waiting - inbox.capacity
            run = oldest.run
            if 0 < excess < run.count and run.reply_to is None:
                self._account(oldest, -1)
                run, oldest.run = run.parts([range(excess), range(excess, run.count)])
                oldest.weight = oldest.run.weight
                self._account(oldest, 1)
            else:
                self._remove(oldest)
            self._on_discard(inbox, run)

    def shed(self, size: int) -> bool:
        shed, goal = [], self.queued_bytes - max(size, 1)
        for item in reversed(list(self.items)):
            while self.queued_bytes > goal and isinstance(item, Parked) and item in self.items:
                shed.append(item.inbox.parked[0] if item.inbox.parked else item)
                self._remove(shed[-1])
        for parked in shed:
            self._on_discard(parked.inbox, parked.run)
        return bool(shed)

    def close(self) -> None:
        while self.items:
            self.take()

    def _remove(self, item: Parked | QueuedAnswer) -> None:
        del self.items[item]
        self._account(item, -1)
        if isinstance(item, Parked) and item.inbox.parked:
            item.inbox.parked.popleft()
        if not self.items:
            self._budget.holders.pop(self, None)

    def _account(self, item: Parked | QueuedAnswer, sign: int) -> None:
        self.queued_bytes += sign * item.weight
        self._budget.in_queues += sign * item.weight
        if sign < 0:
            self._budget.freed(item.weight)
        if isinstance(item, Parked):
            item.inbox.waiting += sign * item.run.count
        else:
            self.answers += sign
            self.answer_bytes += sign * item.weight


class Backpressure:
    """Publishers that wait for one client's full inboxes, and the time after which they stop."""

    def __init__(self, clock: Clock, seconds: float, on_stall: Callable[[Inbox], None]) -> None:
        self._clock = clock
        self._seconds = seconds
        self._on_stall = on_stall
        self._inboxes: dict[Inbox, None] = {}
        self._holds = 0
        self._alarm = Alarm(clock)

    def waits_for(self, inbox: Inbox) -> bool:
        return inbox.waited_for and inbox.parked is None and self._holds < MOST_HOLDS

    def hold(self, inbox: Inbox, hold: Hold) -> None:
        """The inbox has just taken a run. If that overfills it, the run's publisher must wait."""
        if inbox.depth > inbox.fits:
            if not inbox.holds:
                inbox.held_since = self._clock.now()
                self._inboxes[inbox] = None
                self._alarm.set(self._seconds, self._check)
            inbox.holds.append((inbox.sent + inbox.waiting - inbox.fits, hold))
            hold.count += 1
            self._holds += 1

    def review(self, inbox: Inbox) -> None:
        """Release the runs that now fit."""
        self._release(inbox, inbox.cleared if inbox.depth else None)

    def release_all(self, inbox: Inbox) -> None:
        self._release(inbox, None)

    def _release(self, inbox: Inbox, cleared: int | None) -> None:
        holds = inbox.holds
        while holds and (cleared is None or holds[0][0] <= cleared):
            self._holds -= 1
            holds.popleft()[1].release()
        if not holds:
            self._inboxes.pop(inbox, None)
            if not self._inboxes:
                self._alarm.cancel()

    def _check(self) -> None:
        now, soonest = self._clock.now(), self._seconds
        for inbox in list(self._inboxes):
            left = max(inbox.moved_at, inbox.held_since) + self._seconds - now
            if left > 0.001:
                soonest = min(soonest, left)
            else:
                inbox.waited_for = False
                self._on_stall(inbox)
                self.release_all(inbox)
        if self._inboxes:
            self._alarm.set(soonest, self._check)
