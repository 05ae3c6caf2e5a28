"""What a subscription yields, and what a request gets."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import msgspec

from station_protocol import frames
from station_protocol.errors import InvalidRequest
from station_protocol.frames import Reason
from station_protocol.participants import Origin
from station_protocol.runs import unpack_payloads

if TYPE_CHECKING:
    from broker.client.topics.requests import Replies

_NO_HEADERS: Mapping[str, str] = MappingProxyType({})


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

    def _decline(self, reason: Reason) -> None:
        """If somebody waits for an answer, tell them that none will come from here."""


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


class RequestEvent(EventWithHeaders, frozen=True):
    _reply_to: bytes
    _replies: "Replies"

    @property
    def is_request(self) -> bool:
        return True

    async def reply(self, payload: object, headers: Mapping[str, str] | None = None) -> None:
        await self._replies.send(self.topic, self._reply_to, payload, headers)

    async def fail(self, error: BaseException) -> None:
        await self._replies.fail(self._reply_to, error)

    def _decline(self, reason: Reason) -> None:
        self._replies.decline(self._reply_to, reason)


class Answer(msgspec.Struct, gc=False):
    payload: Any
    sender: str
    headers: dict[str, str] | None = None
    error: tuple[str, str] | None = None
    source: Origin | None = None

    @classmethod
    def of(cls, frame: frames.Answer) -> Self:
        (payload,) = unpack_payloads(frame.payloads)
        return cls(payload, frame.sender, frame.headers, frame.error, frame.source)
