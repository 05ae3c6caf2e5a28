"""What a leaf and the station above it say to each other, in the `CROSSING` frames of a session.

After the leaf's `Greeting`, both ends speak alike. Like a frame, a message is an array that begins
with its tag, and grows only at its end.
"""

from typing import Annotated, Literal

import msgspec

from station_protocol.frames import Buffer, Count, Headers, Reason, Topics
from station_protocol.participants import Origin

STORED = ""
"""Stands where a group's name would, for the streams above, which want to store a topic."""

Id = Annotated[str, msgspec.Meta(max_length=64)]
Words = Annotated[str, msgspec.Meta(max_length=2000)]
Patterns = Annotated[tuple[str, ...], msgspec.Meta(max_length=512)]


class StreamUplink(msgspec.Struct, frozen=True):
    """How far a stream that is forwarded, or a mirror, has come.

    `lag` counts the records that have yet to cross, and `missed` those that never will.
    """

    mode: Literal["forward", "mirror"]
    lag: int = 0
    missed: int = 0
    error: Words | None = None


class Interest(msgspec.Struct, frozen=True, array_like=True):
    """All the subscriptions that are alike. They get events on `read`, and answer on `serve`."""

    pattern: str
    group: str | None
    read: Patterns
    serve: Patterns
    watches: bool = False


class _Message(msgspec.Struct, array_like=True, gc=False):
    pass


class Greeting(_Message, tag=1):
    """`station` outlasts a restart, so that a leaf's new session replaces its old one."""

    station: Id
    payload_bytes: Count


class Want(_Message, tag=2):
    interest: Interest
    wanted: bool


class Events(_Message, tag=3):
    """A run for one member of each of `groups`. Nil among them stands for the plain subscribers."""

    groups: list[str | None]
    sender: Id
    topics: Topics
    payloads: Buffer
    headers: Headers | None
    source: Origin | None
    hold: int = 0
    """If not 0, the publisher waits for `Released` with this number."""
    request: int = 0
    """If not 0, it is a request. Any `Answer` follows, and then `Done`."""
    everyone: bool = False


class Released(_Message, tag=4):
    hold: int


class Answer(_Message, tag=5):
    request: int
    sender: Id
    payloads: Buffer
    headers: Headers | None
    error: tuple[Words, Words] | None
    source: Origin | None


class Done(_Message, tag=6):
    request: int
    reason: Reason


class Forget(_Message, tag=7):
    """Nobody waits for the answers to a request any more."""

    request: int


class Lost(_Message, tag=8):
    """Events were discarded on their way. With no `count`, nobody knows how many."""

    interest: Interest
    count: Count | None


class Mark(_Message, tag=9):
    """Asks for `Reached`, once all that came before it has been acted on."""

    position: int


class Reached(_Message, tag=10):
    position: int


class Report(_Message, tag=11):
    """What one end knows of the uplink, for the other to show."""

    lost: Count
    error: Words | None
    missed: Count = 0
    streams: Annotated[dict[Words, StreamUplink], msgspec.Meta(max_length=1024)] = {}


Message = (
    Greeting | Want | Events | Released | Answer | Done | Forget | Lost | Mark | Reached | Report
)
