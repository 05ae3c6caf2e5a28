"""What a subscription yields."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from station_protocol.errors import InvalidRequest


class BaseEvent(msgspec.Struct, frozen=True, gc=False):
    topic: str
    payload: Any
    sender: str


class Event(BaseEvent, frozen=True):
    """A payload as it was published, its topic, and its sender's id as the station states it."""

    @property
    def is_request(self) -> bool:
        return False

    async def reply(self, payload: object) -> None:
        """Answer a request. Only the asker sees it, and only the first answer counts."""
        raise InvalidRequest(f"this event on {self.topic!r} is not a request; check is_request")


class RequestEvent(Event, frozen=True):
    _respond: Callable[[object], Awaitable[None]]

    @property
    def is_request(self) -> bool:
        return True

    async def reply(self, payload: object) -> None:
        await self._respond(payload)

    def __repr__(self) -> str:
        return f"Request(topic={self.topic!r}, payload={self.payload!r}, sender={self.sender!r})"
