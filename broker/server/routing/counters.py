"""What a station has done since it started."""

from dataclasses import dataclass


@dataclass(slots=True)
class Counters:
    published: int = 0
    published_bytes: int = 0
    dropped: int = 0
    room_entries: int = 0
    # Open inboxes keep their own share of these two, which is added when it is asked for.
    routed: int = 0
    delivered: int = 0
