"""What crosses to the stations in reach: subscriptions, events, answers, presence and questions.

This is the dispatcher's `Mesh`, and the `Peers` of rooms and streams. There is no I/O here.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, takewhile

from broker.server.core.online import Stay
from broker.server.core.waits import Watch, deadline_in
from broker.server.mesh import messages
from broker.server.mesh.peer import Peer
from broker.server.routing.dispatcher import Dispatcher, Then
from broker.server.routing.subscription import Sink, Subscription
from station_protocol.errors import Forbidden
from station_protocol.frames import Reason, Reply
from station_protocol.grants import Grants
from station_protocol.operations.console import MeshStation
from station_protocol.runs import Hold, Run, compact
from station_protocol.topics import is_room

ANSWER_SECONDS = 2.0


class Traffic:
    """The other stations know each of this station's subscriptions by a number."""

    def __init__(self, tag: bytes, dispatcher: Dispatcher) -> None:
        self.tag = tag
        self.peers: dict[str, Peer] = {}
        self.lost: deque[str] = deque(maxlen=16)
        """The addresses of the last stations that went without a farewell, and are not back."""
        self.joined = False
        self.next_number = 0
        self._dispatcher = dispatcher
        self._numbers: dict[Subscription, int] = {}
        self._subscriptions: dict[int, Subscription] = {}
        """Also those that are closing, for the events that are on their way to them."""
        self._responders: dict[str, Callable[[bytes], bytes]] = {}
        self._questions = count()
        self._answers: dict[int, list[bytes]] = {}
        dispatcher.mesh = self
        dispatcher.online.listeners.append(lambda *change: self.tell_all(_presence(*change)))

    def stations(self) -> list[MeshStation]:
        lost = [MeshStation(where, "lost") for where in self.lost]
        return lost + [peer.describe() for peer in self.peers.values()]

    def subscribe(self, subscription: Subscription) -> None:
        if is_room(subscription.pattern):  # Each station reads the rooms from the store.
            return
        number = self._numbers[subscription] = self.next_number
        self.next_number += 1
        self._subscriptions[number] = subscription
        for peer in self.peers.values():
            peer.tell(messages.Subscribed.of(number, subscription))
        if subscription.group:
            self.vacancy_changed(subscription)
        if not self.joined:
            subscription.sink.interrupt(subscription.id)

    def unsubscribe(self, subscription: Subscription, then: Then | None) -> None:
        if (number := self._numbers.pop(subscription, None)) is not None:
            for peer in self.peers.values():
                peer.tell(messages.Unsubscribed(number))
        if then is None:
            self._forget(number)
        else:
            self.settle(None, partial(self._forget, number))
            self.settle(None, then)

    def vacancy_changed(self, member: Subscription, only: Peer | None = None) -> None:
        if (number := self._numbers.get(member)) is not None:
            vacancy = member.sink.vacancy(member)
            for peer in [only] if only else self.peers.values():
                peer.send(messages.Vacant(number, peer.received[number], *vacancy))

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> None:
        if (peer := self._asker(reply.reply_to)) and peer.full:
            self.decline(reply.reply_to, owner, "gone")
        elif peer:
            peer.send(messages.Replied(reply, sender, owner, grants.serve), len(reply.payloads))

    def decline(self, reply_to: bytes, owner: Hashable, reason: Reason) -> None:
        if peer := self._asker(reply_to):
            peer.send(messages.Declined(reply_to, owner, reason))

    def abandon(self, owner: Hashable) -> None:
        self.tell_all(messages.Gone(owner))

    def settle(self, sender: str | None, then: Then) -> None:
        _when_reached([peer for peer in self.peers.values() if peer.lacks(sender)], then)

    def answer(self, question: str, respond: Callable[[bytes], bytes]) -> None:
        self._responders[question] = respond

    async def ask(self, question: str, body: bytes) -> list[bytes]:
        """The answers that come within a moment. Safe to cancel."""
        number, answered = next(self._questions), Watch()
        answers = self._answers[number] = []
        try:
            self.tell_all(messages.Question(number, question, body), len(body))
            _when_reached(list(self.peers.values()), answered.wake)
            await answered.sleep(deadline_in(ANSWER_SECONDS))
        finally:
            del self._answers[number]
        return answers

    # For the roster

    def tell_all(self, message: messages.Message, size: int = 0) -> None:
        for peer in self.peers.values():
            peer.send(message, size)

    def snapshot(self) -> list[messages.Subscribed]:
        return [messages.Subscribed.of(number, each) for each, number in self._numbers.items()]

    def welcome(self, peer: Peer) -> None:
        for subscription in self._numbers:
            if subscription.group:
                self.vacancy_changed(subscription, peer)
        for stay in self._dispatcher.online.here():
            peer.send(_presence(stay, came=True))

    def part(self, peer: Peer) -> None:
        station = peer.station
        del self.peers[station]
        peer.give_up()
        self._dispatcher.online.lose(station)
        self._dispatcher.requests.abandon(lambda each: isinstance(each, tuple) and station in each)

    def interrupt(self, since: int = 0) -> None:
        for number in [*takewhile(since.__le__, reversed(self._subscriptions))]:
            self._interrupt(number)

    def handle(self, peer: Peer, message: messages.Message) -> None:
        dispatcher, station = self._dispatcher, peer.station
        match message:
            case messages.Events():
                self._deliver(peer, message)
            case messages.Mark(position):
                peer.send(messages.Reached(position))
            case messages.Reached(position):
                peer.reached(position)
            case messages.Replied(reply, sender, owner, serve):
                reply.payloads = compact(reply.payloads)
                with suppress(Forbidden):
                    responder = None if owner is None else (station, owner)
                    dispatcher.reply(reply, sender, responder, Grants(serve=serve))
            case messages.Subscribed():
                peer.add(message)
            case messages.Unsubscribed(number):
                peer.remove(number)
            case messages.Vacant():
                peer.note(message)
            case messages.Released(hold):
                peer.release(hold)
            case messages.Losses(dropped, interrupted):
                for number, lost in dropped.items():
                    if subscription := self._subscriptions.get(number):
                        subscription.sink.lose(subscription.id, lost)
                for number in interrupted:
                    self._interrupt(number)
            case messages.Declined(reply_to, owner, reason):
                dispatcher.decline(reply_to, (station, owner), reason)
            case messages.Gone(owner):
                dispatcher.requests.abandon(lambda each: each == (station, owner))
            case messages.Came(author, grants, watched, in_rooms, number):
                dispatcher.online.come(station, Stay(author, grants, watched, in_rooms, number))
            case messages.Left(number):
                dispatcher.online.leave(station, number)
            case messages.Question(number, name, body) if name in self._responders:
                answer = self._responders[name](body)
                peer.send(messages.Answer(number, answer), len(answer))
            case messages.Answer(number, body) if number in self._answers:
                self._answers[number].append(body)

    def _deliver(self, peer: Peer, events: messages.Events) -> None:
        sinks: dict[Sink, list[Subscription]] = defaultdict(list)
        for number in events.subscriptions:
            if subscription := self._subscriptions.get(number):
                sinks[subscription.sink].append(subscription)
                if subscription.group:
                    peer.received[number] += events.count
        payloads, reply_to = compact(events.payloads), events.reply_to
        run = Run(events.sender, events.topics, events.count, payloads, reply_to, events.origin)
        run.headers, run.wait = events.headers, bool(events.hold)
        run.source, run.everyone = events.source, events.everyone
        run.hold.count += 1
        if events.hold:
            run.hold.on_release = partial(peer.send, messages.Released(events.hold))
        for sink, subscriptions in sinks.items():
            sink.deliver(subscriptions, run)
            for member in subscriptions:
                if member.group and member in self._numbers and sink.vacancy(member).free <= 0:
                    self.vacancy_changed(member)
        run.hold.release()

    def _interrupt(self, number: int) -> None:
        if subscription := self._subscriptions.get(number):
            subscription.sink.interrupt(subscription.id)

    def _forget(self, number: int | None) -> None:
        """No more events can come for that subscription."""
        if number is not None:
            del self._subscriptions[number]
            for peer in self.peers.values():
                peer.received.pop(number, None)

    def _asker(self, reply_to: bytes) -> Peer | None:
        """The other station at which a request was made."""
        return self.peers.get(reply_to[: len(self.tag)].hex())


def _presence(stay: Stay, came: bool) -> messages.Message:
    if not came:
        return messages.Left(stay.number)
    return messages.Came(stay.author, stay.grants, stay.watched, stay.in_rooms, stay.number)


def _when_reached(peers: Sequence[Peer], then: Then) -> None:
    """This is bounded: a peer that does not answer is given up, with an interruption."""
    waiting = Hold(len(peers) + 1, then)
    for peer in peers:
        peer.when_reached(waiting.release)
    waiting.release()
