"""This station's subscriptions, under the numbers by which the other stations know them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import takewhile

from broker.server.mesh import messages
from broker.server.mesh.peer import Peer
from broker.server.routing.subscription import Sink, Subscription
from station_protocol.runs import Run, compact


class LocalSubscriptions:
    def __init__(self, peers: Collection[Peer]) -> None:
        self._peers = peers
        self.next_number = 0
        self._numbers: dict[Subscription, int] = {}
        self._subscriptions: dict[int, Subscription] = {}
        """Also those that are closing, for the events that are on their way to them."""

    def add(self, subscription: Subscription) -> None:
        number = self._numbers[subscription] = self.next_number
        self.next_number += 1
        self._subscriptions[number] = subscription
        for peer in self._peers:
            peer.tell(messages.Subscribed.of(number, subscription))
        if subscription.group:
            self.tell_vacancy(subscription)

    def remove(self, subscription: Subscription) -> Callable[[], None]:
        """Returns what to call once no more events can come for it."""

        def forget() -> None:
            del self._subscriptions[number]
            for peer in self._peers:
                peer.received.pop(number, None)

        number = self._numbers.pop(subscription)
        for peer in self._peers:
            peer.tell(messages.Unsubscribed(number))
        return forget

    def snapshot(self) -> list[messages.Subscribed]:
        return [messages.Subscribed.of(number, each) for each, number in self._numbers.items()]

    def tell_vacancy(self, member: Subscription, only: Peer | None = None) -> None:
        if (number := self._numbers.get(member)) is not None:
            vacancy = member.sink.vacancy(member)
            for peer in [only] if only else self._peers:
                peer.send(messages.Vacant(number, peer.received[number], *vacancy))

    def tell_vacancies(self, peer: Peer) -> None:
        for subscription in self._numbers:
            if subscription.group:
                self.tell_vacancy(subscription, peer)

    def deliver(self, peer: Peer, events: messages.Events) -> None:
        sinks: dict[Sink, list[Subscription]] = defaultdict(list)
        for number in events.subscriptions:
            if subscription := self._subscriptions.get(number):
                sinks[subscription.sink].append(subscription)
                if subscription.group:
                    peer.received[number] += events.count
        run = Run(
            events.sender,
            events.topics,
            events.count,
            compact(events.payloads),
            events.reply_to,
            events.origin,
            events.headers,
            events.wait,
            source=events.source,
            everyone=events.everyone,
        )
        run.hold.count += 1
        if events.hold:
            run.hold.on_release = partial(peer.send, messages.Released(events.hold))
        for sink, subscriptions in sinks.items():
            sink.deliver(subscriptions, run)
            for member in subscriptions:
                if member.group and member in self._numbers and sink.vacancy(member).free <= 0:
                    self.tell_vacancy(member)
        run.hold.release()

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
