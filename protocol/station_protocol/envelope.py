"""An entry of a room's log, its kinds, and the rules that both ends apply to them."""

import os
import re
from typing import Any, Literal, NamedTuple

import msgspec

from station_protocol.participants import Author

STATION = Author("0" * 64, "station", "system")
"""The author of the notes that nobody caused."""

PREVIEW_CHARS = 200

# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han, and Hangul, whose particles follow a name at once.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)
"""A character of a script in which no space ends a word."""


class Rule(NamedTuple):
    needs_reply_to: bool = False
    names: str | None = None
    """The only kind that `in_reply_to` may name."""


KINDS: dict[str, Rule] = {
    "remark_made": Rule(),
    "help_requested": Rule(),
    "help_offered": Rule(),
    "question_asked": Rule(),
    "answer_given": Rule(needs_reply_to=True),
    "task_handed_over": Rule(),
    "result_reported": Rule(needs_reply_to=True),
    "lane_claimed": Rule(),
    "lane_released": Rule(needs_reply_to=True, names="lane_claimed"),
    "claim_confirmed": Rule(needs_reply_to=True, names="result_reported"),
    "claim_disputed": Rule(needs_reply_to=True, names="result_reported"),
}
"""What a member may say."""

ASKING_KINDS = ("question_asked", "task_handed_over")
NOTE_KINDS = ("room_opened", "participant_joined", "participant_left", "room_closed", "head_moved")
REACTION_KINDS = ("reaction_added", "reaction_removed")


class File(msgspec.Struct, frozen=True):
    """An artifact that a message names. Its `name` is text to show, and never a path."""

    id: str
    name: str | None
    size: int


class Message(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """An entry of a room's log: what a member said, a note of the station's, or an event.

    `to` holds the ids of those whom it is addressed to, if its sender named any. `files`
    describes each of its `refs`. `redacted_by` is who removed its text and files.

    The text of a note or an event is a one-line summary. `about` is the id of the participant
    who joined, left or lost a lane, or the topic of a room that the lobby announces. `data` holds
    the `commit` of a head move, the `verdict` and `findings` (ids) of a review, the `finding`
    that was answered (with the `answer`), resolved or reopened, the `note` on a change of the task
    `in_reply_to`, or the `emoji` of a reaction to the message `in_reply_to`.
    """

    message_id: str
    room_topic: str
    in_reply_to: str | None = None
    sent_at: int
    sender: str = msgspec.field(name="from")
    kind: str
    text: str
    refs: list[str] = []
    seq: int
    author: Author
    mentions: list[str]
    type: Literal["message", "note", "event"]
    lane: str | None = None
    about: str | None = None
    data: dict[str, Any] | None = None
    to: list[str] = []
    files: list[File] = []
    redacted_by: Author | None = None

    def envelope(self) -> dict[str, Any]:
        """What the sender sent, as plain values, without what the station added to store it."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return {name: fields[name] for name in _ENVELOPE if name in fields}

    @property
    def addressees(self) -> list[str]:
        """Who is asked or given the task: `to`, or else the others that the text mentions."""
        return self.to or [each for each in self.mentions if each != self.sender]

    @property
    def preview(self) -> str:
        return self.text[:PREVIEW_CHARS]


_ENVELOPE = ("message_id", "room_topic", "in_reply_to", "sent_at", "from", "kind", "text", "refs")


def fresh_id(now_ms: int) -> str:
    """A `message_id`: the time and 80 random bits.

    Any 32 hex digits will do, but ids that grow with time land side by side in a store's index,
    so that a commit writes fewer pages.
    """
    return f"{now_ms % 2**48:012x}{os.urandom(10).hex()}"


def is_unseen(entry: Message, participant: str) -> bool:
    """Whether the entry counts against a participant who has not read it, and ends its `wait`."""
    return entry.sender != participant and entry.kind not in REACTION_KINDS


def ends_wait(sent: Message, later: Message, direct: bool) -> bool:
    """Whether `later` is a reply to `sent`; with `direct`, only if it names `sent`."""
    return (
        later.type == "message"
        and later.seq > sent.seq
        and later.sender != sent.sender
        and (not sent.to or later.sender in sent.to)
        and (not direct or later.in_reply_to == sent.message_id)
    )


def ends_feed(entry: Message, participant: str) -> bool:
    """Whether the entry says that the room closed, or that the participant left or was removed."""
    return entry.kind == "room_closed" or (
        entry.kind == "participant_left" and entry.about == participant
    )
