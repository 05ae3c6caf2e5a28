"""A NATS client's PUBs, sorted into events, requests and replies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from broker.doors.nats import wire
from broker.doors.nats.parser import Publishes
from broker.doors.nats.requests import Requests, Ticket
from broker.doors.nats.stream import MessageStream
from broker.server.sessions.asking import Asking
from broker.server.sessions.intake import Steps
from broker.server.sessions.publishing import Publishing
from station_protocol import frames
from station_protocol.errors import StationError
from station_protocol.grants import Grants
from station_protocol.runs import Run, join_payloads, shortest
from station_protocol.topics import check_topic

_REMEMBERED_TOPICS = 1024
_JETSTREAM = "$JS."


@dataclass(slots=True)
class Publisher:
    _participant: str
    _grants: Grants
    _connection: int
    _stream: MessageStream
    _publishing: Publishing
    _asking: Asking
    _requests: Requests
    _tell: Callable[[bytes], None]
    _allowed: set[str] = field(default_factory=set)

    def publish(self, op: Publishes) -> Steps:
        """A message that is refused gets its error line, and takes no other with it."""
        try:
            headers = wire.parse_headers(op.headers)
        except StationError as error:
            for subject in op.subjects:
                self._tell(wire.refused_publish(subject, error.message))
            return
        if op.reply is None and self._allowed.issuperset(op.subjects):
            yield from self._events(op.subjects, op.payloads, headers)
            return
        messages = zip(op.subjects, op.payloads, strict=True)
        for plain, some in groupby(messages, lambda each: not op.reply and self._allows(each[0])):
            if plain:
                subjects, payloads = map(list, zip(*some, strict=True))
                yield from self._events(subjects, payloads, headers)
                continue
            for subject, payload in some:
                try:
                    self._alone(subject, op.reply, join_payloads([payload]), headers)
                except StationError as error:
                    self._tell(wire.refused_publish(subject, error.message))
                yield

    def _events(
        self, topics: list[str], payloads: list[bytes], headers: frames.Headers | None
    ) -> Steps:
        frame = frames.Publish(shortest(topics), join_payloads(payloads), headers)
        yield from self._publishing.publish(frame) or ()

    def _alone(
        self, subject: str, reply: str | None, payloads: bytes, headers: frames.Headers | None
    ) -> None:
        if subject.startswith(wire.REPLY_PREFIX):
            self._reply(wire.address_in(subject), reply, payloads, headers)
            return
        if reply is None or not self._allows(subject):
            self._grants.check_publish(subject)
            return
        if subject.startswith(_JETSTREAM):  # A subscriber to `>` must not make this time out.
            self._requests.tell_unanswered(self._ticket("", reply), "this station has no JetStream")
            return
        run = self._publishing.run_of(subject, frames.Publish(subject, payloads, headers))
        run.reply_to, ticket = self._handed_on(reply), self._ticket(subject, reply)
        if meter := self._publishing.meter:
            meter.charge(run)
        self._requests.ask(run, ticket, self._publishing.only)

    def _reply(
        self, address: bytes, reply: str | None, payloads: bytes, headers: frames.Headers | None
    ) -> None:
        if self._stream.asked:
            self._stream.asked -= 1
        elif meter := self._publishing.meter:  # Only one reply to each request is free.
            meter.charge(Run(self._participant, wire.REPLY_PREFIX, 1, payloads))
        if reply is not None and address.endswith(wire.OF_NATS):
            ours = self._handed_on(reply) or self._requests.address(self._ticket("", reply))
            headers = (headers or {}) | {wire.REPLY_TO: wire.stand_in(ours)}
        self._asking.reply(frames.Reply(address, payloads, headers, wire.error_in(headers)))

    def _handed_on(self, reply: str) -> bytes | None:
        """The address of another's request, if the client leaves the answer to a third."""
        if not reply.startswith(wire.REPLY_PREFIX):
            return None
        self._grants.check_serve(">")
        return wire.address_in(reply)

    def _ticket(self, topic: str, reply: str) -> Ticket:
        """A reply subject is no way to publish where the key may not."""
        public = not reply.startswith(wire.INBOX_PREFIX) and self._allows(reply)
        if not (public or reply.startswith(wire.REPLY_PREFIX)):
            check_topic(reply)
        return Ticket(self._participant, self._connection, topic, reply, public)

    def _allows(self, subject: str) -> bool:
        """Whether it is a topic, and one that the key may publish to."""
        if subject in self._allowed:
            return True
        if subject.startswith(wire.REPLY_PREFIX):
            return False
        try:
            self._grants.check_publish(subject)
        except StationError:
            return False
        if len(self._allowed) >= _REMEMBERED_TOPICS:
            self._allowed.clear()
        self._allowed.add(subject)
        return True
