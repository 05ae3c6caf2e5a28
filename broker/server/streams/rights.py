"""Who may do what with a stream. It all follows from the topic patterns of the caller's key."""

from collections.abc import Iterable
from functools import lru_cache

from broker.server.core.caller import Caller
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound, StationError
from station_protocol.grants import Grants
from station_protocol.topics import overlap


def usable(caller: Caller, patterns: Iterable[str]) -> list[str]:
    """The parts of those patterns that the key has some right to. It is told of no other."""
    return list(_usable(caller.grants, tuple(patterns)))


@lru_cache(maxsize=1024)
def _usable(grants: Grants, patterns: tuple[str, ...]) -> list[str]:
    granted = sorted({*grants.publish, *grants.subscribe, *grants.serve})
    parts: dict[str | None, None] = {}
    for pattern in patterns:
        shared = [overlap(pattern, each) for each in granted]
        parts |= dict.fromkeys([pattern] if pattern in shared else shared)
    return [part for part in parts if part]


def may_see(caller: Caller, stream: Stream) -> bool:
    return bool(usable(caller, _within(stream, ">")))


def may_count(caller: Caller, stream: Stream, pattern: str | None = None) -> bool:
    """A count is only for a key that has some right to all that it counts."""
    return all(usable(caller, [part]) == [part] for part in _within(stream, pattern or ">"))


def check_see(caller: Caller, stream: Stream) -> None:
    if not may_see(caller, stream):
        raise as_told(caller, no_stream(stream.name))


def no_stream(name: str) -> NotFound:
    return NotFound(f"there is no stream {name!r}; open it first", missing_stream=name)


def as_told(caller: Caller, error: StationError) -> StationError:
    """A stream that is hidden from a key and one that is missing get one answer, by their name."""
    name = error.details.get("missing_stream")
    if name is None or usable(caller, [f"{name}.>"]):
        return error
    return Forbidden(f"this key has no right to any topic of a stream {name!r}")


def check_may_hold(caller: Caller, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not caller.grants.may_read(pattern):
            raise Forbidden(
                f"this key may not make a stream hold {pattern!r}; it needs --subscribe for it"
            )


def check_open(caller: Caller, stream: Stream, patterns: tuple[str, ...]) -> None:
    """Only a key that could have made the stream learns that its name is taken."""
    if not may_see(caller, stream):
        check_may_hold(caller, patterns or [f"{stream.name}.>"])
        raise Conflict(f"the name {stream.name!r} is not available; choose another")


def check_read(caller: Caller, stream: Stream, pattern: str | None) -> None:
    """A key gets all that it asks for or nothing, and never a part that looks like the whole."""
    check_see(caller, stream)
    for part in _within(stream, pattern or ">"):
        if not caller.grants.may_read(part):
            raise Forbidden(
                f"this key may not read all of {pattern or '>'!r} in the stream {stream.name!r}; "
                "it needs --subscribe for it, or a narrower pattern"
            )


def check_work(caller: Caller, stream: Stream, pattern: str | None) -> None:
    """A member takes jobs from the others, so it needs what a member of a queue group does."""
    check_see(caller, stream)
    for part in _within(stream, pattern or ">"):
        if not caller.grants.may_serve(part):
            caller.grants.check_serve(pattern or ">")


def check_holds(caller: Caller, stream: Stream, pattern: str | None) -> None:
    """One that matches nothing needs no right, and whoever gave it would wait for ever."""
    if pattern is not None and not any(_within(stream, pattern)):
        raise InvalidRequest(
            f"{pattern!r} matches no topic of the stream {stream.name!r}, "
            f"which holds {' '.join(usable(caller, stream.patterns))}"
        )


def check_manage(caller: Caller, stream: Stream, doing: str) -> None:
    if not (caller.owner or caller.author.id == stream.maker):
        check_see(caller, stream)
        raise Forbidden(f"only the owner, or whoever made the stream {stream.name!r}, may {doing}")


def check_writable(stream: Stream) -> None:
    if stream.uplink == "mirror":
        raise Forbidden(f"the stream {stream.name!r} is a read-only mirror; change the one above")


def check_no_queue(stream: Stream, doing: str) -> None:
    if stream.queue:
        raise Conflict(f"the stream {stream.name!r} is a queue, which cannot {doing}")


def _within(stream: Stream, pattern: str) -> tuple[str, ...]:
    return _overlaps(stream.patterns + stream.former_patterns, pattern)


@lru_cache(maxsize=1024)
def _overlaps(held: tuple[str, ...], pattern: str) -> tuple[str, ...]:
    return tuple(filter(None, (overlap(each, pattern) for each in held)))
