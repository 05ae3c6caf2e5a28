"""What a subscription yields, and how a request among those is answered."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from types import MappingProxyType
from typing import Any

import msgspec

from broker.client.connection.connection import Connection
from station_protocol.errors import InvalidRequest
from station_protocol.frames import Decline, Events, Reason, Reply
from station_protocol.headers import check_headers
from station_protocol.limits import ERROR_CHARS
from station_protocol.participants import Origin
from station_protocol.runs import addresses_in, pack_payload

_NO_HEADERS: Mapping[str, str] = MappingProxyType({})
_NIL = msgspec.Raw(b"\xc0")


class BaseEvent(msgspec.Struct, frozen=True, gc=False):
    topic: str
    payload: Any
    sender: str


class Event(BaseEvent, frozen=True):
    """A payload as it was published, its topic, and its sender's id as the station states it."""

    @property
    def headers(self) -> Mapping[str, str]:
        return _NO_HEADERS

    @property
    def origin(self) -> Origin | None:
        """The station and the sender that it came from, if it has crossed an uplink."""
        return None

    @property
    def is_request(self) -> bool:
        return False

    async def reply(self, payload: object, headers: Mapping[str, str] | None = None) -> None:
        """Answer a request. Only the asker sees it, and only the first answer counts."""
        raise self._not_a_request()

    async def fail(self, error: BaseException) -> None:
        """Answer a request with an error, which its asker raises as `RemoteError`."""
        raise self._not_a_request()

    def _not_a_request(self) -> InvalidRequest:
        return InvalidRequest(f"this event on {self.topic!r} is not a request; check is_request")


class EventWithHeaders(Event, frozen=True):
    """A class of its own, so that an event without headers or origin costs nothing for them."""

    _headers: dict[str, str] | None
    _origin: Origin | None

    @property
    def origin(self) -> Origin | None:
        return self._origin

    @property
    def headers(self) -> Mapping[str, str]:
        return MappingProxyType(self._headers) if self._headers else _NO_HEADERS

    def __repr__(self) -> str:
        kind = "Request" if self.is_request else "Event"
        headers = f", headers={self._headers!r}" if self._headers else ""
        fields = f"topic={self.topic!r}, payload={self.payload!r}, sender={self.sender!r}"
        origin = f", origin={self._origin!r}" if self._origin else ""
        return f"{kind}({fields}{headers}{origin})"


class Asker(msgspec.Struct, gc=False):
    """Whoever waits for the answer to one request."""

    address: bytes
    connection: Connection
    is_answered: bool = False


class RequestEvent(EventWithHeaders, frozen=True):
    asker: Asker

    @property
    def is_request(self) -> bool:
        return True

    async def reply(self, payload: object, headers: Mapping[str, str] | None = None) -> None:
        asker = self.asker
        outbox = asker.connection.outbox
        if ">" not in outbox.grants.serve:
            outbox.grants.check_serve(self.topic)
        packed = pack_payload(payload, outbox.payload_bytes)
        form = (Reply, None if headers is None else check_headers(headers), None)
        while not outbox.offer(form, asker.address, packed):
            await outbox.make_space(form)
        asker.is_answered = True

    async def fail(self, error: BaseException) -> None:
        texts = (type(error).__name__, str(error))
        raised = tuple(text[:ERROR_CHARS].encode(errors="replace").decode() for text in texts)
        outbox, form = self.asker.connection.outbox, (Reply, None, raised)
        while not outbox.offer(form, self.asker.address, _NIL):
            await outbox.make_space(form)
        self.asker.is_answered = True


def requests_of(frame: Events, payloads: list[Any], connection: Connection) -> Iterable[Event]:
    assert frame.reply_to is not None and isinstance(frame.topics, str)
    shared = (frame.sender, frame.headers, frame.source)
    if len(payloads) == 1:
        return (
            RequestEvent(frame.topics, payloads[0], *shared, Asker(frame.reply_to, connection)),
        )
    askers = map(Asker, addresses_in(frame.reply_to, len(payloads)), repeat(connection))
    return map(RequestEvent, repeat(frame.topics), payloads, *map(repeat, shared), askers)


def decline(events: Iterable[Event], reason: Reason) -> None:
    """Tell those who wait for an answer to any of these that none will come from here."""
    for event in events:
        asker = event.asker if type(event) is RequestEvent else None
        if asker and not asker.is_answered and (session := asker.connection.latest):
            session.write(Decline(asker.address, reason))
