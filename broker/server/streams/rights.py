"""Who may do what with a stream. It all follows from the topic patterns of the caller's key."""

from collections.abc import Iterable, Iterator

from broker.server.core.caller import Caller
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Forbidden, InvalidRequest
from station_protocol.topics import overlap


def may_see(caller: Caller, stream: Stream) -> bool:
    grants = caller.grants
    granted = {*grants.publish, *grants.subscribe, *grants.serve}
    return any(any(_within(stream, pattern)) for pattern in granted)


def check_see(caller: Caller, stream: Stream) -> None:
    if not may_see(caller, stream):
        raise Forbidden(f"this key has no right to any topic of the stream {stream.name!r}")


def check_claim(caller: Caller, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not caller.grants.may_read(pattern):
            raise Forbidden(
                f"this key may not make a stream hold {pattern!r}; it needs --subscribe for it"
            )


def check_read(caller: Caller, stream: Stream, pattern: str | None) -> None:
    """A key gets all that it asks for or nothing, and never a part that looks like the whole."""
    check_see(caller, stream)
    for part in _within(stream, pattern or ">"):
        if not caller.grants.may_read(part):
            raise Forbidden(
                f"this key may not read {part!r} in the stream {stream.name!r}; "
                "it needs --subscribe for it, or a narrower pattern"
            )


def check_work(caller: Caller, stream: Stream, pattern: str | None) -> None:
    """A member takes jobs from the others, so it needs what a member of a queue group does."""
    check_see(caller, stream)
    for part in _within(stream, pattern or ">"):
        caller.grants.check_serve(part)


def check_holds(stream: Stream, pattern: str | None) -> None:
    """One that matches nothing needs no right, and whoever gave it would wait for ever."""
    if pattern is not None and not any(_within(stream, pattern)):
        raise InvalidRequest(
            f"{pattern!r} matches no topic of the stream {stream.name!r}, "
            f"which holds {' '.join(stream.patterns)}"
        )


def check_manage(caller: Caller, stream: Stream, doing: str) -> None:
    if not (caller.owner or caller.author.id == stream.maker):
        raise Forbidden(f"only the owner, or whoever made the stream {stream.name!r}, may {doing}")


def _within(stream: Stream, pattern: str) -> Iterator[str]:
    for held in (*stream.patterns, *stream.former_patterns):
        if shared := overlap(held, pattern):
            yield shared
