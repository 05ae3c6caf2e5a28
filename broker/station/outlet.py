"""One connection's way out: a window of unread bytes, and behind it the subscriptions' inboxes.

QUIC grants credit when bytes arrive, not when they are read, so it would buffer without end for a
frozen client. The client's own credit is what opens this window. There is no I/O here.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from broker.station.counters import Counters
from broker.station.router import Subscription
from station_protocol.errors import ProtocolError, TooMany
from station_protocol.frames import Dropped, Events, Frame, Interrupted, Result
from station_protocol.framing import encode
from station_protocol.limits import Limits
from station_protocol.runs import Run

_OVERHEAD_BYTES = 320
"""What a waiting run or topic costs beside its bytes, so that tiny events meet the limit too."""


@dataclass(slots=True)
class Inbox:
    subscription: Subscription
    capacity: int
    waiting: int = 0
    dropped: int = 0
    client_waiting: int = 0
    client_dropped: int = 0

    @property
    def depth(self) -> int:
        return self.waiting + self.client_waiting

    @property
    def lost(self) -> int:
        return self.dropped + self.client_dropped


class Outlet:
    def __init__(self, write: Callable[[bytes], None], limits: Limits, counters: Counters) -> None:
        self.inboxes: dict[int, Inbox] = {}
        self.congested = False
        self._write = write
        self._limits = limits
        self._counters = counters
        self._sent = self._credited = 0
        # One queue for all inboxes keeps the order of arrival, and of a flush among the events.
        self._queue: deque[tuple[Inbox, Run] | int] = deque()
        self._queued_bytes = self._queued_flushes = 0
        self._lossy: set[int] = set()
        self._interrupted: set[int] = set()

    def open(self, subscription: Subscription, capacity: int) -> None:
        self.inboxes[subscription.id] = Inbox(subscription, capacity)

    def close(self, subscription: int) -> Inbox | None:
        inbox = self.inboxes.pop(subscription, None)
        self._lossy.discard(subscription)
        self._interrupted.discard(subscription)
        if inbox is not None and inbox.waiting:
            queue, self._queue = self._queue, deque()
            for item in queue:
                if isinstance(item, int) or item[0] is not inbox:
                    self._queue.append(item)
                else:
                    self._queued_bytes -= _weight(item[1])
        return inbox

    def discard(self) -> None:
        """Free the waiting events of a connection that has ended."""
        self.inboxes.clear()
        self._queue.clear()

    def deliver(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        if self.congested:
            self._park(subscriptions, run)
        else:
            self._send_run([subscription.id for subscription in subscriptions], run)

    def lose(self, subscription: int, count: int) -> None:
        """Count events that were meant for a subscription and will never reach it."""
        self.inboxes[subscription].dropped += count
        self._counters.dropped += count
        self._lossy.add(subscription)
        self._drain()

    def interrupt(self, subscription: int) -> None:
        """Tell a subscription that it may have missed events which nobody could count."""
        self._interrupted.add(subscription)
        self._drain()

    def note(self, subscription: int, waiting: int, dropped: int) -> None:
        """Record what the client says of its own inbox, where a slow reader's events pile up."""
        inbox = self.inboxes.get(subscription)
        if inbox is not None and inbox.client_dropped <= dropped <= self._counters.delivered:
            self._counters.dropped += dropped - inbox.client_dropped
            inbox.client_waiting, inbox.client_dropped = min(waiting, inbox.capacity), dropped

    def flush(self, call: int) -> None:
        """Answer `call` after every event that was routed here so far."""
        if self._queued_flushes >= self._limits.calls:
            raise TooMany(f"the limit is {self._limits.calls} flushes in flight")
        self._queue.append(call)
        self._queued_flushes += 1
        self._drain()

    def credit(self, offset: int) -> None:
        if not self._credited <= offset <= self._sent:
            raise ProtocolError("credit was given for bytes that were never sent")
        self._credited = offset
        self.congested = self._sent - offset >= self._limits.event_window
        self._drain()

    def _park(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        # Cutting is dear: once for inboxes that are equally full, and not once bytes have run out.
        heads: dict[int, Run] = {}
        has_room = True
        for subscription in subscriptions:
            inbox = self.inboxes[subscription.id]
            fits = min(run.count, inbox.capacity - inbox.waiting) if has_room else 0
            if fits:
                if fits not in heads:
                    (heads[fits],) = run.parts([range(fits)])
                weight = _weight(heads[fits])
                if has_room := self._queued_bytes + weight <= self._limits.inbox_bytes:
                    self._queue.append((inbox, heads[fits]))
                    self._queued_bytes += weight
                    inbox.waiting += fits
                else:
                    fits = 0
            if fits < run.count:
                self.lose(subscription.id, run.count - fits)

    def _drain(self) -> None:
        # Notices wait for the window too, as one total each, or they would pile up without end.
        if self.congested:
            return
        while self._lossy:
            subscription = self._lossy.pop()
            self._send(Dropped(subscription, self.inboxes[subscription].dropped))
        while self._interrupted:
            self._send(Interrupted(self._interrupted.pop()))
        while self._queue and not self.congested:
            item = self._queue.popleft()
            if isinstance(item, int):
                self._queued_flushes -= 1
                self._send(Result(item))
            else:
                inbox, run = item
                inbox.waiting -= run.count
                self._queued_bytes -= _weight(run)
                self._send_run([inbox.subscription.id], run)

    def _send_run(self, subscriptions: list[int], run: Run) -> None:
        self._counters.delivered += run.count * len(subscriptions)
        self._send(
            Events(subscriptions, run.sender, run.topics, run.payloads, run.reply_to, run.origin)
        )

    def _send(self, frame: Frame) -> None:
        data = encode(frame)
        self._sent += len(data)
        self.congested = self._sent - self._credited >= self._limits.event_window
        self._write(data)


def _weight(run: Run) -> int:
    topics = 1 if isinstance(run.topics, str) else run.count
    return len(run.payloads) + _OVERHEAD_BYTES * topics
