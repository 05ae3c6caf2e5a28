"""The requests of NATS clients, and the way back for their replies.

In NATS a request is a publish with a reply subject. Any number of replies may follow, at any time.
So the station keeps nothing for one: all that a reply needs is sealed into the reply address.
"""

import random
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from weakref import WeakValueDictionary

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from broker.doors.nats.subscriptions import CountingOutlet
from broker.doors.nats.wire import OF_NATS, REPLY_TO, address_in, error_headers, error_in
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.groups import Group
from broker.server.routing.requests import unanswered
from broker.server.routing.router import Only, Router
from broker.server.routing.subscription import Subscription
from station_protocol.frames import Reason, Reply
from station_protocol.grants import Grants
from station_protocol.runs import Run, join_payloads

_NONCE_BYTES = 12


class Ticket(msgspec.Struct, array_like=True):
    participant: str
    connection: int
    topic: str
    """What a responder's key must be allowed to serve. Empty if the request was itself a reply."""
    reply: str
    public: bool
    """Whether its replies are ordinary events. If not, they are for the participant alone."""
    one_responder: bool = False


_open = msgspec.msgpack.Decoder(Ticket).decode


class Requests:
    """One for the station. It is the dispatcher's `mailbox`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.askers: dict[int, Callable[[str, str], None]] = {}
        """By connection: what tells it that a reply subject will get no reply, and why."""
        self._dispatcher = dispatcher
        self._cipher = AESGCM(AESGCM.generate_key(128))
        self._nonces = count()
        self._routers: WeakValueDictionary[str, Router] = WeakValueDictionary()
        dispatcher.mailbox = self

    def router_of(self, participant: str) -> Router:
        """For its subscriptions here. Private replies enter no other, so nobody else gets one."""
        new_group = partial(Group, self._dispatcher.clock, self._dispatcher.budget, 0)
        return self._routers.setdefault(participant, Router(new_group))

    def ask(self, run: Run, ticket: Ticket, only: Only) -> None:
        """Give it to all who may read it, also if none may answer. It may have its address."""
        dispatcher, topic = self._dispatcher, ticket.topic
        targets, _ = dispatcher.router.responders(topic, False, only)
        readers = [each for _, theirs in targets for each in theirs if not _is_spent(each)]
        responders = sum(">" in e.grants.serve or e.grants.may_serve(topic) for e in readers)
        ticket.one_responder = responders == 1
        run.reply_to = run.reply_to or self.address(ticket)
        dispatcher.counters.published += 1
        dispatcher.counters.published_bytes += len(run.payloads)
        for sink, subscriptions in targets:
            if live := [each for each in subscriptions if not _is_spent(each)]:
                sink.deliver(live, run)
        if not responders:
            why = "none of its subscribers may answer requests" if readers else ""
            self.tell_unanswered(ticket, why)

    def address(self, ticket: Ticket) -> bytes:
        nonce = next(self._nonces).to_bytes(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, msgspec.msgpack.encode(ticket), None)
        shown = ticket.reply.encode() if ticket.public else b""
        return b"%b%b%b %b%b" % (self._tag, nonce, sealed, shown, OF_NATS)

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> bool:
        if (ticket := self._ticket(reply.reply_to)) is None:
            return False
        if ticket.topic and ">" not in grants.serve:
            grants.check_serve(ticket.topic)
        headers, payloads = dict(reply.headers or {}), reply.payloads
        if reply.error is not None and not error_in(headers):
            headers, payloads = headers | error_headers(*reply.error), join_payloads([b""])
        address = address_in(headers.pop(REPLY_TO)) if REPLY_TO in headers else None
        run = Run(sender, ticket.reply, 1, payloads, address, headers=headers or None)
        if ticket.public:
            self._dispatcher.forward(run)
            return True
        router = self._routers.get(ticket.participant)
        taken = _deliver(router.matches(ticket.reply) if router else [], run, owner)
        if address and not taken and (asked := self._ticket(address)):
            self.tell_unanswered(asked, "")
        return True

    def decline(self, reply_to: bytes, reason: Reason) -> bool:
        ticket = self._ticket(reply_to)
        if ticket and ticket.one_responder and reason != "done":
            self.tell_unanswered(ticket, unanswered(ticket.topic, reason).message)
        return ticket is not None

    def tell_unanswered(self, ticket: Ticket, reason: str) -> None:
        if tell := self.askers.get(ticket.connection):
            tell(ticket.reply, reason)

    @property
    def _tag(self) -> bytes:
        return self._dispatcher.mesh.tag if self._dispatcher.mesh else b""

    def _ticket(self, address: bytes) -> Ticket | None:
        if not (address.endswith(OF_NATS) and address.startswith(self._tag)):
            return None
        sealed = address.removeprefix(self._tag).rsplit(b" ", 2)[0]
        try:
            return _open(self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            return None


def _is_spent(subscription: Subscription) -> bool:
    return type(sink := subscription.sink) is CountingOutlet and sink.is_spent(subscription.id)


def _deliver(subscriptions: list[Subscription], run: Run, replier: Hashable) -> bool:
    groups: dict[Hashable, list[Subscription]] = {}
    for each in subscriptions:
        assert isinstance(each.sink, CountingOutlet)
        if not each.sink.is_spent(each.id) and (each.sink.echo or each.owner != replier):
            groups.setdefault(each.group or each, []).append(each)
    for member in map(random.choice, groups.values()):
        member.sink.deliver([member], run)
    return bool(groups)
