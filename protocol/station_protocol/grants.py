"""What an access key may do. The station enforces it; a client checks first, to fail early."""

import msgspec

from station_protocol.cures import with_cure
from station_protocol.errors import Forbidden
from station_protocol.topics import check_pattern, check_topic, covers, is_room


class Grants(msgspec.Struct, frozen=True, kw_only=True):
    """Topic patterns by use, and whether rooms are allowed. The default allows everything."""

    publish: tuple[str, ...] = (">",)
    subscribe: tuple[str, ...] = (">",)
    serve: tuple[str, ...] = (">",)
    rooms: bool = True

    def may_read(self, pattern: str) -> bool:
        return any(covers(granted, pattern) for granted in self.subscribe)

    def may_serve(self, pattern: str) -> bool:
        return any(covers(granted, pattern) for granted in self.serve)

    def check_publish(self, topic: str) -> None:
        check_topic(topic)
        if is_room(topic):
            refusal = Forbidden(f"{topic!r} belongs to rooms")
            raise with_cure(refusal, "room.say", "use {} instead of publishing")
        if not any(covers(granted, topic) for granted in self.publish):
            raise Forbidden(f"this key may not publish to {topic!r}; it needs --publish for it")

    def check_subscribe(self, pattern: str, group: str | None) -> None:
        check_pattern(pattern)
        if group is not None:
            self.check_serve(pattern)
        elif is_room(pattern):
            self.check_rooms()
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

    def check_rooms(self) -> None:
        if not self.rooms:
            raise Forbidden("this key may not use rooms; it needs --rooms")
