"""The frames of the wire. `protocol/README.md` is their specification.

A frame is a msgpack array: its tag, then its fields in order. New fields go at the end, with a
default, because a reader ignores what follows the fields that it knows.
"""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import msgspec

from station_protocol.errors import StationError, from_wire
from station_protocol.grants import Grants
from station_protocol.limits import RUN_CALLS, RUN_EVENTS, Limits
from station_protocol.participants import Author, Origin

VERSION = 2
ALPN = "quic-station"

CONTROL_STREAM = 0
PUBLISH_STREAM = 2
EVENT_STREAM = 3

SESSIONS_PER_ORIGIN = 1 << 24
"""An `origin` is a node's random number times this, plus how many sessions it has had before."""

Count = Annotated[int, msgspec.Meta(ge=0)]
Topics = str | Annotated[list[str], msgspec.Meta(min_length=1, max_length=RUN_EVENTS)]
"""One topic for a whole run, or a topic for each of its events."""
Headers = dict[str, str]
Reason = Literal["full", "gone", "unfit", "away", "large", "done"]
"""Why a responder will not answer a request."""
Discard = Literal["newest", "oldest"]
"""Which event a full inbox gives up."""

if TYPE_CHECKING:
    Buffer = bytes | memoryview
else:
    Buffer = memoryview  # So msgspec decodes payloads as a view of what arrived, with no copy.


class _Frame(msgspec.Struct, array_like=True, gc=False):
    pass


# Opening and closing


class Hello(_Frame, tag=1):
    versions: list[int]


class Challenge(_Frame, tag=2):
    version: int
    nonce: bytes


class Login(_Frame, tag=3):
    key: str
    name: str | None = None
    identity: bytes | None = None
    signature: bytes | None = None
    origin: Count = 0
    session: bytes | None = None
    """The token of a session to resume."""
    automated: bool = False
    """A model speaks here, by MCP or from under `station run`, so a room's brakes hold it."""
    shares: bool = False
    """The client can read `Shared` frames from this station."""

    def __repr__(self) -> str:
        return f"Login(name={self.name!r})"


NO_PIN = "00" * 32
"""Stands for the pin on a link that has no certificate."""


def login_proof(nonce: bytes, pin: str) -> bytes:
    """What an identity signs. The pin stops another station from passing the signature on."""
    return b"quic-station login 1\0" + nonce + bytes.fromhex(pin)


class Welcome(_Frame, tag=4):
    author: Author
    grants: Grants
    limits: Limits
    reset_tokens: list[bytes]
    session: bytes | None = None
    """The secret that resumes this session."""
    offset: Count | None = None
    """If the session was resumed: where the client goes on in the publish stream."""
    shares: bool = False
    """The station can read `Shared` frames from this client."""

    def __repr__(self) -> str:
        return f"Welcome(author={self.author!r})"


class Goodbye(_Frame, tag=5):
    code: str = "closed"
    message: str = ""
    redial: bool = False


class Ping(_Frame, tag=6):
    pass


class Credit(_Frame, tag=7):
    offset: Count


class Inboxes(_Frame, tag=8):
    inboxes: list[tuple[Count, Count, Count, Count]]
    """(subscription, arrived, unread, dropped), counted from the start of the session."""


# Calls


class Call(_Frame, tag=10):
    id: Count
    op: str
    arguments: msgspec.Raw


class Result(_Frame, tag=11):
    id: Count
    value: msgspec.Raw = msgspec.Raw(b"\xc0")


class Failure(_Frame, tag=12):
    id: Count
    code: str
    message: str
    details: dict[str, Any] = {}

    @classmethod
    def of(cls, call: int, error: StationError) -> Self:
        return cls(call, error.code, error.message, error.details)

    def error(self) -> StationError:
        return from_wire(self.code, self.message, self.details)


class Cancel(_Frame, tag=13):
    id: Count


class Ringing(_Frame, tag=14):
    ring: str


# Topics


class Subscribe(_Frame, tag=20):
    id: Count
    subscription: Count
    pattern: str
    group: str | None = None
    capacity: int | None = None
    answers: bool = True
    """False for a mere watcher, which no request waits for."""
    discard: Discard = "newest"


class Unsubscribe(_Frame, tag=21):
    id: Count
    subscription: Count


class Publish(_Frame, tag=22):
    topics: Topics
    payloads: Buffer
    headers: Headers | None = None
    wait: bool = False


class Events(_Frame, tag=23):
    subscriptions: list[int]
    sender: str
    topics: Topics
    payloads: Buffer
    reply_to: bytes | None = None
    """If they are requests: the address of each, all of one length, end to end."""
    origin: Count = 0
    headers: Headers | None = None
    wait: bool = False
    """The publisher waits for this reader, so these events are kept even in a full inbox."""
    source: Origin | None = None


class Dropped(_Frame, tag=24):
    subscription: Count
    total: Count


class Interrupted(_Frame, tag=25):
    subscription: Count


class Stalled(_Frame, tag=19):
    """Publishers no longer wait for this subscription."""

    subscription: Count


class Flush(_Frame, tag=26):
    id: Count
    wait: bool = True
    """Whether the answer also waits until each earlier event has found room."""


class Request(_Frame, tag=27):
    id: Count
    topic: str
    payloads: Buffer
    headers: Headers | None = None
    many: bool = False


class Reply(_Frame, tag=28):
    reply_to: bytes
    payloads: Buffer
    headers: Headers | None = None
    error: tuple[str, str] | None = None
    """The type and the message of what the responder raised."""
    source: Origin | None = None
    """Only a station's uplink sets it. A client's is ignored."""


class Answer(_Frame, tag=29):
    """A reply, as the asker gets it."""

    id: Count
    sender: str
    payloads: Buffer
    headers: Headers | None = None
    error: tuple[str, str] | None = None
    source: Origin | None = None


class Requests(_Frame, tag=15):
    """Like a `Request` for each of the ids, with the payloads in their order."""

    ids: Annotated[list[Count], msgspec.Meta(max_length=RUN_CALLS)]
    topic: str
    payloads: Buffer
    headers: Headers | None = None


class Replies(_Frame, tag=16):
    reply_to: Annotated[list[bytes], msgspec.Meta(max_length=RUN_CALLS)]
    payloads: Buffer


class Answers(_Frame, tag=17):
    ids: list[Count]
    sender: str
    payloads: Buffer


class Decline(_Frame, tag=18):
    """The client will not answer this request."""

    reply_to: bytes
    reason: Reason = "full"


class Shared(_Frame, tag=35):
    """A frame whose payloads lie in the sender's shared memory. Offsets count their `size` too."""

    descriptor: Count
    inode: Count
    stamp: Count
    size: Count
    frame: msgspec.Raw


SHAREABLE = (Publish, Request, Reply)
"""What a client may send as `Shared`."""


# Transfers


class Upload(_Frame, tag=30):
    size: Count
    sha256: str


class Download(_Frame, tag=31):
    id: str


class Chunk(_Frame, tag=32):
    data: bytes


# Uplinks


class Crossing(_Frame, tag=33):
    """What two stations say to each other: an array of the messages in `uplinks.py`."""

    messages: Buffer


class Bulk(_Frame, tag=34):
    """A call on a stream of its own. Its arguments and its result follow in chunks, deflated."""

    op: str
    size: Count


if TYPE_CHECKING:
    Frame = _Frame
else:
    Frame = reduce(or_, _Frame.__subclasses__())  # msgspec tells a union's members by their tags.
