"""The requests that this station's clients have in flight, and who may still answer each."""

from collections.abc import Callable, Hashable
from typing import Protocol

import msgspec

from station_protocol.errors import NoResponders, StationError
from station_protocol.frames import Reason, Reply
from station_protocol.grants import Grants

_WHY: dict[Reason, str] = {
    "gone": "went away before it answered; it may or may not have done the work",
    "full": "has no room for the request; try again, or start more responders",
    "unfit": "takes another type of payload; its log says which",
    "done": "has no more to say",
    "away": "is behind an uplink that is down; see `station uplinks`",
    "large": "is at a station that takes no payload this large; raise its --max-payload",
}


class Asker(Protocol):
    def answered(self, sender: str, reply: Reply) -> None: ...

    def ended(self, error: StationError | None) -> None:
        """The last call. With no error, the request has had all the replies that it will get."""


class Request(msgspec.Struct, eq=False):
    topic: str
    asker: Asker
    many: bool
    responders: list[Hashable]
    """The owner of each subscription that was given it, and has neither answered nor declined."""
    replies: int = 0


class Requests:
    def __init__(self) -> None:
        self.open: dict[bytes, Request] = {}

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> None:
        """With no `owner`, it came over an uplink, which declines once all there have answered."""
        request = self.open[reply.reply_to]
        if ">" not in grants.serve:
            grants.check_serve(request.topic)
        if not request.many:
            request.responders.clear()
        elif owner in request.responders:
            request.responders.remove(owner)
        elif owner is not None:
            return
        request.replies += 1
        request.asker.answered(sender, reply)
        self._end_if_done(reply.reply_to, request, "gone")

    def decline(self, reply_to: bytes, owner: Hashable, reason: Reason) -> None:
        request = self.open[reply_to]
        if owner in request.responders:
            request.responders.remove(owner)
            self._end_if_done(reply_to, request, reason)

    def abandon(self, gone: Callable[[Hashable], bool]) -> None:
        """Stop waiting for the responders that have gone."""
        for reply_to, request in list(self.open.items()):
            request.responders[:] = [each for each in request.responders if not gone(each)]
            self._end_if_done(reply_to, request, "gone")

    def _end_if_done(self, reply_to: bytes, request: Request, reason: Reason) -> None:
        if request.responders or self.open.pop(reply_to, None) is None:
            return
        if request.replies:
            request.asker.ended(None)
        else:
            request.asker.ended(unanswered(request.topic, reason))


def unanswered(topic: str, reason: Reason) -> NoResponders:
    return NoResponders(f"the responder on {topic!r} {_WHY[reason]}", reason=reason)
