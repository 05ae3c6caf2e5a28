"""Another station, as a sink in this station's router. There is no I/O here."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from broker.server.mesh import messages
from broker.server.mesh.messages import Packets
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.subscription import UNTOLD, Subscription, Vacancy
from station_protocol.grants import Grants
from station_protocol.operations.console import MeshStation
from station_protocol.runs import Hold, Run
from station_protocol.urls import Url

_OVERHEAD_BYTES = 128
"""What a message or a topic counts for beside its payloads, so that tiny ones meet the limit."""


class Peer:
    """It lasts until the link to that station is lost. A position counts the bytes sent to it."""

    def __init__(
        self, station: str, generation: int, dispatcher: Dispatcher, wake: Callable[["Peer"], None]
    ) -> None:
        self.station = station
        self.packets = Packets(generation)
        self.url: Url | None = None
        """Known, like its subscriptions, once its opening has come."""
        self.silent_beats = 0
        self.received: Counter[int] = Counter()
        """How many events it has sent to each of this station's members of queue groups."""
        self._dispatcher, self._router, limits = dispatcher, dispatcher.router, dispatcher.limits
        self._window = limits.event_window
        self._most = limits.inbox_bytes // 2  # NATS hangs up on a reader that is 64 MiB behind.
        self._wake = wake
        self._subscriptions: dict[int, Subscription] = {}
        self._sent: Counter[int] = Counter()
        self._vacancies: dict[int, messages.Vacant] = {}
        self._holds: dict[int, Hold] = {}
        self._hold_numbers = count(1)
        self._batch: list[messages.Message] = []
        self._dropped: Counter[int] = Counter()
        self._interrupted: list[int] = []
        self._written = self._marked = self._reached = 0
        self._wants_mark = False
        self._last_of: dict[str | None, int] = {}
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()

    def describe(self) -> MeshStation:
        if self.url is None:
            return MeshStation(self.station, "joining")
        backlog = self._written - self._reached
        return MeshStation(self.url.where, "up", len(self._subscriptions), backlog)

    # The router's side

    @property
    def full(self) -> bool:
        return self._written - self._reached >= self._most

    def deliver(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        numbers, topics = [subscription.id for subscription in subscriptions], run.topics
        if self.full:
            for number in numbers:
                self.lose(number, run.count)
            if run.reply_to is not None:
                for subscription in subscriptions:
                    self._dispatcher.decline(run.reply_to, subscription.owner, "full")
            self._written += 1  # So that the publisher's flush waits for the count.
        else:
            events = messages.Events(
                numbers, run.sender, topics, run.count, run.payloads, run.reply_to, run.origin
            )
            events.headers, events.source, events.everyone = run.headers, run.source, run.everyone
            if run.wait:
                events.hold = next(self._hold_numbers)
                self._holds[events.hold] = run.hold
                run.hold.count += 1
            for subscription in subscriptions:
                if subscription.group:
                    self._sent[subscription.id] += run.count
            named = 0 if isinstance(topics, str) else run.count
            self.send(events, len(run.payloads) + _OVERHEAD_BYTES * named)
        self._last_of[run.sender] = self._written

    def vacancy(self, subscription: Subscription) -> Vacancy:
        """As its station last said, less what has been sent since."""
        told = self._vacancies.get(subscription.id)
        if self._written - self._reached >= self._window:
            return Vacancy(told is None or told.linked, 0)
        if told is None:
            return Vacancy(True, UNTOLD)
        on_the_way = self._sent[subscription.id] - told.received
        return Vacancy(told.linked, told.free - on_the_way, told.spare)

    def lose(self, subscription: int, count: int) -> None:
        # Not woken: the total goes with the next batch, and a mark is due at each heartbeat.
        self._dropped[subscription] += count

    def interrupt(self, subscription: int) -> None:
        self._interrupted.append(subscription)
        self._wake(self)

    def add(self, far: messages.Subscribed) -> None:
        grants, owner = Grants(subscribe=far.read, serve=far.serve), (self.station, far.owner)
        subscription = Subscription(far.number, self, far.pattern, far.group, grants, owner)
        subscription.watches, subscription.far = far.watches, far.far
        self._subscriptions[far.number] = subscription
        self._router.add(subscription)

    def remove(self, number: int) -> None:
        if subscription := self._subscriptions.pop(number, None):
            self._router.remove(subscription)
            self._vacancies.pop(number, None)
            self._sent.pop(number, None)

    def note(self, vacant: messages.Vacant) -> None:
        if subscription := self._subscriptions.get(vacant.number):
            self._vacancies[vacant.number] = vacant
            self._router.retry(subscription)

    def release(self, number: int) -> None:
        if hold := self._holds.pop(number, None):
            hold.release()

    # The link's side

    def send(self, message: messages.Message, size: int = 0) -> None:
        self._batch.append(message)
        self._written += size + _OVERHEAD_BYTES
        self._wake(self)

    def tell(self, change: messages.Message) -> None:
        """Send a change in this station's subscriptions."""
        self.send(change)
        self._last_of[None] = self._written

    def lacks(self, sender: str | None) -> bool:
        """Whether it may not yet have all of a sender's events, or with None all the changes."""
        return self._last_of.get(sender, 0) > self._reached

    def mark(self) -> None:
        self._wants_mark = True
        self._wake(self)

    def when_reached(self, then: Callable[[], None]) -> None:
        """Call `then` once it has acted on all that was sent so far, or is given up."""
        self._waiting.append((self._written, then))
        self.mark()

    def reached(self, position: int) -> None:
        self._reached = position
        if self._last_of:
            self._last_of = {who: last for who, last in self._last_of.items() if last > position}
        while self._waiting and self._waiting[0][0] <= position:
            self._waiting.popleft()[1]()

    def take_packets(self, largest: int) -> Iterator[bytes]:
        batch, self._batch = self._batch, []
        if self._dropped or self._interrupted:
            # First, so that a reader knows of a gap before it gets the events that follow it.
            batch.insert(0, messages.Losses(dict(self._dropped), self._interrupted))
            self._dropped, self._interrupted = Counter(), []
        if self._wants_mark or self._written - self._marked >= self._window // 4:
            self._wants_mark, self._marked = False, self._written
            batch.append(messages.Mark(self._written))
        return self.packets.cut(messages.encode(batch), largest)

    def give_up(self) -> None:
        for number in list(self._subscriptions):
            self.remove(number)
        for number in list(self._holds):
            self.release(number)
        self.reached(self._written)
