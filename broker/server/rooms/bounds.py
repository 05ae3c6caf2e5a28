"""How much a participant can pile up, and how much one answer shows."""

from station_protocol.errors import TooMany

OPEN_ROOMS_PER_OPENER = 1000
ROOMS_PER_MEMBER = 1000
INVITATIONS_PER_INVITEE = 1000
MEMBERS_PER_ROOM = 5000
MEMBERS_OF_LOBBY = 100_000
SKIPPED_MENTIONS = 1000
"""Of each of two kinds, for one jump of a read position."""
HANDLES_PER_MESSAGE = 100
LANES_PER_ROOM = 1000
LANES_PER_HOLDER = 250
UNRESOLVED_FINDINGS = 500
ANSWERS_PER_FINDING = 20
REACTIONS_PER_MEMBER = 20
PINS_PER_ROOM = 20
PENDING_RINGS = 32
REMEMBERED_RINGS = 10_000

DEFERRED_RING_MS = 86_400_000
ANSWERED_RING_MS = 3_600_000
UNNAMED_ARTIFACT_MS = 3_600_000
"""How long an artifact stays once the last message that named it has gone."""

SHOWN_MISSED = 20
SHOWN_PUBLIC_ROOMS = 1000
SHOWN_TO_OWNER = 2000
SHOWN_REACTIONS = 5000
SHOWN_RESOLVED_FINDINGS = 200
SHOWN_FROM_PEOPLE = 5
SHOWN_WANTED = 20
SHOWN_LEAD_CHARS = 1000
"""Of each pin, and each message of a person, in an overview."""
SHOWN_TASKS = 200
SHOWN_IN_OVERVIEW = 50
SHOWN_IN_TRANSCRIPT = 200
COUNTED_PER_ROOM = 100
"""Where the counting of what was left out stops, so that its cost does not grow with the log."""


def check(count: int, most: int, what: str, cure: str) -> None:
    """Refuse if one more would be too many."""
    if count >= most:
        raise TooMany(f"the limit is {most} {what}; {cure}")
