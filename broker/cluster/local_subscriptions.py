"""This station's subscriptions, under the numbers by which the other stations know them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import takewhile

from broker.cluster import messages
from broker.station.router import Sink, Subscription
from station_protocol.runs import Run


class LocalSubscriptions:
    def __init__(self, tell: Callable[[messages.Message], None]) -> None:
        self._tell = tell
        self._stalled: set[int] = set()
        self.next_number = 0
        self._numbers: dict[Subscription, int] = {}
        self._subscriptions: dict[int, Subscription] = {}

    def add(self, subscription: Subscription) -> None:
        number = self._numbers[subscription] = self.next_number
        self.next_number += 1
        self._subscriptions[number] = subscription
        self._tell(messages.Subscribed.of(number, subscription))

    def remove(self, subscription: Subscription) -> None:
        number = self._numbers.pop(subscription)
        del self._subscriptions[number]
        self._tell(messages.Unsubscribed(number))

    def snapshot(self) -> list[messages.Subscribed]:
        return [messages.Subscribed.of(*each) for each in self._subscriptions.items()]

    def deliver(self, events: messages.Events) -> None:
        sinks: dict[Sink, list[Subscription]] = defaultdict(list)
        for subscription in self._open(events.subscriptions):
            sinks[subscription.sink].append(subscription)
        run = Run(
            events.sender,
            events.topics,
            events.count,
            events.payloads,
            events.reply_to,
            events.origin,
        )
        for sink, subscriptions in sinks.items():
            sink.deliver(subscriptions, run)
            if sink.congested:
                members = {self._numbers[each] for each in subscriptions if each.group}
                if not members <= self._stalled:
                    self._stalled |= members
                    self._tell(messages.Stalled(list(self._stalled)))

    def review_stalled(self) -> None:
        if self._stalled:
            stalled = self._open(self._stalled)
            self._stalled = {self._numbers[each] for each in stalled if each.sink.congested}
            self._tell(messages.Stalled(list(self._stalled)))

    def count(self, losses: messages.Losses) -> None:
        for number, dropped in losses.dropped.items():
            if subscription := self._subscriptions.get(number):
                subscription.sink.lose(subscription.id, dropped)
        for subscription in self._open(losses.interrupted):
            subscription.sink.interrupt(subscription.id)

    def interrupt(self, since: int = 0) -> None:
        numbers = takewhile(lambda number: number >= since, reversed(self._subscriptions))
        for subscription in self._open(list(numbers)):
            subscription.sink.interrupt(subscription.id)

    def _open(self, numbers: Iterable[int]) -> Iterable[Subscription]:
        return filter(None, map(self._subscriptions.get, numbers))
