"""What one station says to another, in numbered packets of the size that NATS takes.

Releases that share a version of the store meet in a rolling upgrade, so those only add fields.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from struct import Struct
from typing import Any, NamedTuple, Self

import msgspec

from broker.server.routing.subscription import Subscription
from station_protocol.frames import Buffer, Headers, Reason, Reply, Topics
from station_protocol.grants import Grants
from station_protocol.participants import Author, Origin

_ALL = (">",)
_HEADER = Struct(">QQ?")


class Message(msgspec.Struct, array_like=True, gc=False):
    pass


class Subscribed(Message, tag=1):
    number: int
    pattern: str
    group: str | None
    read: tuple[str, ...]
    serve: tuple[str, ...]
    owner: Any
    watches: bool
    far: bool

    @classmethod
    def of(cls, number: int, local: Subscription) -> Self:
        pattern, grants = local.pattern, local.grants
        read = _ALL if grants.may_read(pattern) else grants.subscribe
        serve = _ALL if grants.may_serve(pattern) else grants.serve
        return cls(number, pattern, local.group, read, serve, local.owner, local.watches, local.far)


class Unsubscribed(Message, tag=2):
    number: int


class Opening(Message, tag=3):
    """The first message of every link, in each direction."""

    url: str
    stations: list[str]
    joining: bool
    """Whether the sender is new itself, so that `stations` may not be all."""
    subscriptions: list[Subscribed]


class Events(Message, tag=4):
    subscriptions: list[int]
    sender: str
    topics: Topics
    count: int
    payloads: Buffer
    reply_to: bytes | None
    origin: int
    headers: Headers | None = None
    hold: int = 0
    """If not 0, its publisher waits for room, and wants `Released` with this number."""
    source: Origin | None = None
    everyone: bool = False


class Replied(Message, tag=5):
    reply: Reply
    sender: str
    owner: Any
    serve: tuple[str, ...]
    """Only the asker's station knows the topic, so it is the one to check these grants."""


class Losses(Message, tag=6):
    dropped: dict[int, int]
    interrupted: list[int]


class Question(Message, tag=7):
    number: int
    name: str
    body: bytes


class Answer(Message, tag=8):
    number: int
    body: bytes


class Mark(Message, tag=9):
    """Asks for `Reached`, once all that came before it has been acted on."""

    position: int


class Reached(Message, tag=10):
    position: int


class Farewell(Message, tag=11):
    """The last message of a station that stops: nothing of its was lost."""


class Vacant(Message, tag=13):
    """The room that a member of a queue group had, after `received` events from this station."""

    number: int
    received: int
    linked: bool
    free: int
    spare: int


class Released(Message, tag=14):
    """These events have found room in each inbox."""

    hold: int


class Declined(Message, tag=15):
    reply_to: bytes
    owner: Any
    reason: Reason


class Gone(Message, tag=16):
    """A session will answer none of the requests that it was given."""

    owner: Any


class Came(Message, tag=17):
    """A `Stay` has begun."""

    author: Author
    grants: Grants
    watched: bool
    in_rooms: bool
    number: int


class Left(Message, tag=18):
    number: int


encode = msgspec.msgpack.Encoder().encode
_ANY: Any = reduce(or_, Message.__subclasses__())
decode: Callable[[Buffer], list[Message]] = msgspec.msgpack.Decoder(list[_ANY]).decode


class Packet(NamedTuple):
    generation: int
    """Two stations that lose track of each other start again under a higher one."""
    number: int
    ends_batch: bool
    body: memoryview

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        if len(data) < _HEADER.size:
            return None
        generation, number, ends_batch = _HEADER.unpack_from(data)
        return cls(generation, number, ends_batch, memoryview(data)[_HEADER.size :])


class Packets:
    """Both directions of one generation."""

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.received = 0
        self._sent = 0
        self._pieces: list[memoryview] = []

    def cut(self, batch: bytes, largest: int) -> Iterator[bytes]:
        step, view = largest - _HEADER.size, memoryview(batch)
        for start in range(0, len(batch), step):
            header = _HEADER.pack(self.generation, self._sent, start + step >= len(batch))
            self._sent += 1
            yield header + view[start : start + step]

    def expects(self, packet: Packet) -> bool:
        return (packet.generation, packet.number) == (self.generation, self.received)

    def join(self, packet: Packet) -> bytes | memoryview | None:
        """The batch that the expected packet completes, if it does."""
        self.received += 1
        self._pieces.append(packet.body)
        if not packet.ends_batch:
            return None
        pieces, self._pieces = self._pieces, []
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)
