"""The frames of wire version 1. `protocol/README.md` is their specification.

A frame is a msgpack array: its tag, then its fields in order. New fields go at the end, with a
default, because a reader ignores what follows the fields that it knows.
"""

from typing import Annotated, Any, Self

import msgspec

from station_protocol.errors import StationError, from_wire
from station_protocol.grants import Grants
from station_protocol.limits import RUN_EVENTS, Limits
from station_protocol.participants import Author

VERSION = 1
ALPN = "quic-station"

CONTROL_STREAM = 0
PUBLISH_STREAM = 2
EVENT_STREAM = 3

LINKS_PER_ORIGIN = 1 << 24
"""An `origin` is a node's random number times this, plus how often that node has redialled."""

Count = Annotated[int, msgspec.Meta(ge=0)]
Topics = str | Annotated[list[str], msgspec.Meta(min_length=1, max_length=RUN_EVENTS)]
"""One topic for a whole run, or a topic for each of its events."""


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

    def __repr__(self) -> str:
        return f"Login(name={self.name!r})"


def login_proof(nonce: bytes, pin: str) -> bytes:
    """What an identity signs. The pin stops another station from passing the signature on."""
    return b"quic-station login 1\0" + nonce + bytes.fromhex(pin)


class Welcome(_Frame, tag=4):
    author: Author
    grants: Grants
    limits: Limits
    reset_tokens: list[bytes]


class Goodbye(_Frame, tag=5):
    code: str = "closed"
    message: str = ""
    redial: bool = False


class Ping(_Frame, tag=6):
    inboxes: list[tuple[Count, Count, Count]] = []
    """From a client: (subscription, pending, dropped), for the operator's view."""


class Credit(_Frame, tag=7):
    offset: Count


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


class Unsubscribe(_Frame, tag=21):
    id: Count
    subscription: Count


class Publish(_Frame, tag=22):
    topics: Topics
    payloads: bytes


class Events(_Frame, tag=23):
    subscriptions: list[int]
    sender: str
    topics: Topics
    payloads: bytes
    reply_to: bytes | None = None
    origin: Count = 0


class Dropped(_Frame, tag=24):
    subscription: Count
    total: Count


class Interrupted(_Frame, tag=25):
    subscription: Count


class Flush(_Frame, tag=26):
    id: Count


class Request(_Frame, tag=27):
    id: Count
    topic: str
    payloads: bytes


class Reply(_Frame, tag=28):
    reply_to: bytes
    payloads: bytes


# Transfers


class Upload(_Frame, tag=30):
    size: Count
    sha256: str


class Download(_Frame, tag=31):
    id: str


class Chunk(_Frame, tag=32):
    data: bytes


Frame = (
    Hello
    | Challenge
    | Login
    | Welcome
    | Goodbye
    | Ping
    | Credit
    | Call
    | Result
    | Failure
    | Cancel
    | Ringing
    | Subscribe
    | Unsubscribe
    | Publish
    | Events
    | Dropped
    | Interrupted
    | Flush
    | Request
    | Reply
    | Upload
    | Download
    | Chunk
)
