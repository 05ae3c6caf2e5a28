"""What one station says to another. Releases meet in a rolling upgrade: only ever add fields."""

from typing import Self

import msgspec

from broker.station.router import Sink, Subscription
from station_protocol.frames import Topics
from station_protocol.grants import Grants

_ALL = (">",)


class _Message(msgspec.Struct, array_like=True, gc=False):
    pass


class Subscribed(_Message, tag=1):
    number: int
    pattern: str
    group: str | None
    read: tuple[str, ...]
    serve: tuple[str, ...]

    @classmethod
    def of(cls, number: int, subscription: Subscription) -> Self:
        pattern, grants = subscription.pattern, subscription.grants
        read = _ALL if grants.may_read(pattern) else grants.subscribe
        serve = _ALL if grants.may_serve(pattern) else grants.serve
        return cls(number, pattern, subscription.group, read, serve)

    def at(self, sink: Sink) -> Subscription:
        grants = Grants(subscribe=self.read, serve=self.serve)
        return Subscription(self.number, sink, self.pattern, self.group, grants)


class Unsubscribed(_Message, tag=2):
    number: int


class Opening(_Message, tag=3):
    """The first message of every link, in each direction."""

    url: str
    stations: list[str]
    joining: bool
    """Whether the sender is new itself, so that `stations` may not be all."""
    subscriptions: list[Subscribed]


class Events(_Message, tag=4):
    subscriptions: list[int]
    sender: str
    topics: Topics
    count: int
    payloads: bytes
    reply_to: bytes | None
    origin: int


class Reply(_Message, tag=5):
    reply_to: bytes
    payloads: bytes
    serve: tuple[str, ...]
    """Only the asker's station knows the topic, so it is the one to check these grants."""


class Losses(_Message, tag=6):
    dropped: dict[int, int]
    interrupted: list[int]


class Question(_Message, tag=7):
    number: int
    name: str
    body: bytes


class Answer(_Message, tag=8):
    number: int
    body: bytes


class Mark(_Message, tag=9):
    """Asks for `Reached`, once all that came before it has been acted on."""

    position: int


class Reached(_Message, tag=10):
    position: int


class Farewell(_Message, tag=11):
    """The last message of a station that stops: nothing of its was lost."""


class Stalled(_Message, tag=12):
    """All the members of queue groups that others should be preferred to, for now."""

    numbers: list[int]


Message = (
    Subscribed
    | Unsubscribed
    | Opening
    | Events
    | Reply
    | Losses
    | Question
    | Answer
    | Mark
    | Reached
    | Farewell
    | Stalled
)

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(list[Message]).decode
