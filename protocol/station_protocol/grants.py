"""What an access key may do. The station enforces it; a client checks first, to fail early."""

import msgspec
from msgspec import UNSET, UnsetType

from station_protocol.arguments import check_whole, room_name, room_topic
from station_protocol.errors import Forbidden, InvalidRequest
from station_protocol.hints import with_hint
from station_protocol.topics import check_pattern, check_topic, covers, is_room


class Bounds(msgspec.Struct, frozen=True, omit_defaults=True):
    """How much one key may use, over all its clients. None is no bound."""

    connections: int | None = None
    events_per_second: int | None = None
    sends_per_second: int | None = None
    stored_bytes: int | None = None

    def check(self, least: int = 1) -> None:
        for name, bound in msgspec.structs.asdict(self).items():
            check_whole(bound, name, least)


class Grants(msgspec.Struct, frozen=True, kw_only=True):
    """Topic patterns by use, and whether rooms are allowed. The default allows everything."""

    publish: tuple[str, ...] = (">",)
    subscribe: tuple[str, ...] = (">",)
    serve: tuple[str, ...] = (">",)
    rooms: bool = True
    write_rooms: tuple[str, ...] | UnsetType = UNSET
    """Patterns of rooms' names. If set, these and `read_rooms` are the key's only rooms."""
    read_rooms: tuple[str, ...] | UnsetType = UNSET
    leaf: bool | UnsetType = UNSET
    """Set if a station may use the key for its uplink."""

    @property
    def some_rooms(self) -> bool:
        """Whether its rights to rooms go by pattern."""
        return self.write_rooms is not UNSET

    def describe(self) -> str:
        if self == Grants():
            return "everything"
        lists = {
            "publish": self.publish,
            "subscribe": self.subscribe,
            "serve": self.serve,
            "room": self.write_rooms,
            "read-room": self.read_rooms,
        }
        parts = [f"{use} {' '.join(patterns)}" for use, patterns in lists.items() if patterns]
        return "; ".join(
            parts
            + ["rooms"] * (self.rooms and not self.some_rooms)
            + ["leaf"] * (self.leaf is True)
        )

    def may_write_room(self, topic: str) -> bool:
        return _names_room(self.write_rooms, topic) if self.some_rooms else self.rooms

    def may_read_room(self, topic: str) -> bool:
        return self.may_write_room(topic) or _names_room(self.read_rooms, topic)

    def may_read(self, pattern: str) -> bool:
        return any(covers(granted, pattern) for granted in self.subscribe)

    def may_serve(self, pattern: str) -> bool:
        return any(covers(granted, pattern) for granted in self.serve)

    def check_publish(self, topic: str) -> None:
        check_topic(topic)
        if is_room(topic):
            refusal = Forbidden(f"{topic!r} belongs to rooms")
            raise with_hint(refusal, "room.say", "use {} instead of publishing")
        if not any(covers(granted, topic) for granted in self.publish):
            raise Forbidden(f"this key may not publish to {topic!r}; it needs --publish for it")

    def check_subscribe(self, pattern: str, group: str | None) -> None:
        check_pattern(pattern)
        if group is not None:
            self.check_serve(pattern)
        elif is_room(pattern):
            self.check_rooms()
            if "*" not in pattern and ">" not in pattern:
                self.check_room(pattern, write=False)
        elif not (self.may_read(pattern) or self.may_serve(pattern)):
            raise Forbidden(
                f"this key may not subscribe to {pattern!r}; it needs --subscribe for it"
            )

    def check_serve(self, pattern: str) -> None:
        if not self.may_serve(pattern):
            raise Forbidden(
                f"this key may not answer requests or join groups on {pattern!r}; "
                "it needs --serve for it"
            )

    def check_leaf(self) -> None:
        if not self.leaf:
            raise Forbidden("this key may not be a station's uplink; make one with --leaf")

    def check_rooms(self) -> None:
        if not self.rooms:
            raise Forbidden("this key may not use rooms; it needs --rooms")

    def check_room(self, topic: str, *, write: bool) -> None:
        """The refusal is the same whether or not the room exists."""
        self.check_rooms()
        if not (self.may_write_room(topic) if write else self.may_read_room(topic)):
            doing, flags = ("write to", "--room") if write else ("read", "--room or --read-room")
            raise Forbidden(
                f"this key may not {doing} the room {room_name(topic)!r}; it needs {flags} for it"
            )


def room_pattern(given: str) -> str:
    """A pattern of rooms' names, from one of names or of topics, spelt as the names are."""
    check_pattern(given)
    tokens = room_name(given).split(".")
    sample = ".".join("x" if token in ("*", ">") else token for token in tokens)
    try:
        spelt = room_name(room_topic(sample)).split(".")
    except InvalidRequest:
        raise InvalidRequest(
            f"{given!r} matches no room's name; write it like 'ops', 'team.*' or 'team.>'"
        ) from None
    return ".".join(a if a in ("*", ">") else b for a, b in zip(tokens, spelt, strict=True))


def _names_room(patterns: tuple[str, ...] | UnsetType, topic: str) -> bool:
    name = room_name(topic)
    return any(covers(pattern, name) for pattern in patterns or ())
