"""A NATS client's PUBs, sorted into events, requests and replies."""

from collections.abc import Callable
from itertools import groupby

from broker.doors.nats.errors import refused_publish
from broker.doors.nats.headers import error_in, parse_headers
from broker.doors.nats.messages import REPLY_PREFIX
from broker.doors.nats.parser import Publishes
from broker.doors.nats.requests import Requests
from broker.server.sessions.asking import Asking
from broker.server.sessions.intake import Steps
from broker.server.sessions.publishing import Publishing
from station_protocol import frames
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.grants import Grants
from station_protocol.runs import join_payloads, shortest

_REMEMBERED_TOPICS = 1024


class Publisher:
    def __init__(
        self,
        grants: Grants,
        publishing: Publishing,
        asking: Asking,
        requests: Requests,
        tell: Callable[[bytes], None],
    ) -> None:
        self._grants = grants
        self._publishing = publishing
        self._asking = asking
        self._requests = requests
        self._tell = tell
        self._allowed: set[str] = set()

    def publish(self, op: Publishes) -> Steps:
        """A message that is refused gets its error line, and takes no other with it."""
        try:
            headers = parse_headers(op.headers)
        except StationError as error:
            for subject in op.subjects:
                self._tell(refused_publish(subject, error.message))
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
                    self._tell(refused_publish(subject, error.message))
                yield

    def _events(
        self, topics: list[str], payloads: list[bytes], headers: frames.Headers | None
    ) -> Steps:
        frame = frames.Publish(shortest(topics), join_payloads(payloads), headers)
        yield from self._publishing.publish(frame) or ()

    def _alone(
        self, subject: str, reply: str | None, payloads: bytes, headers: frames.Headers | None
    ) -> None:
        if subject.startswith(REPLY_PREFIX):
            self._asking.reply(
                frames.Reply(_address(subject), payloads, headers, error_in(headers))
            )
            return
        if subject not in self._allowed:
            self._grants.check_publish(subject)
        if reply is not None:
            self._requests.ask(subject, reply, payloads, headers)

    def _allows(self, subject: str) -> bool:
        """Whether it is a topic, and one that the key may publish to."""
        if subject in self._allowed:
            return True
        if subject.startswith(REPLY_PREFIX):
            return False
        try:
            self._grants.check_publish(subject)
        except StationError:
            return False
        if len(self._allowed) >= _REMEMBERED_TOPICS:
            self._allowed.clear()
        self._allowed.add(subject)
        return True


def _address(subject: str) -> bytes:
    try:
        return bytes.fromhex(subject.removeprefix(REPLY_PREFIX))
    except ValueError:
        raise InvalidRequest(f"subjects under {REPLY_PREFIX} are for replies alone") from None
