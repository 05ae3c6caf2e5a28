"""Lanes, claims, reviews, and what each participant owes. Times are unix milliseconds."""

import re
from functools import partial
from typing import Annotated, Literal

import msgspec

from station_protocol.arguments import (
    check_chars,
    check_line,
    check_text,
    check_whole,
    lane_path,
    room_topic,
)
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.hints import with_hint
from station_protocol.limits import Limits
from station_protocol.operations.base import by, line, operation, whole
from station_protocol.operations.presence import Ring
from station_protocol.operations.rooms import (
    Addressees,
    Entry,
    InRoom,
    Member,
    OnEntry,
    RoomInfo,
    RoomsOperation,
)
from station_protocol.participants import Author

REVIEW_FINDINGS = 100
FINDING_BYTES = 4096
WORD_CHARS = 40
FILE_CHARS = 500
PENDING_ITEMS = 50

_COMMIT = re.compile(r"[0-9a-fA-F]{4,64}")
_FINDING_ID = re.compile(r"[0-9]{1,18}\.[0-9]{1,4}")

TaskState = Literal["open", "accepted", "declined", "cancelled", "done"]
TaskAction = Literal["accept", "decline", "cancel", "reassign"]


def _check_cursors(cursors: dict[str, int]) -> None:
    for room, seq in cursors.items():
        room_topic(room)
        check_whole(seq, "a cursor")


def _check_finding_id(finding: str) -> None:
    check_chars(finding, "a finding's id", WORD_CHARS)
    if not _FINDING_ID.fullmatch(finding):
        refusal = InvalidRequest(f"{finding!r} is no finding's id")
        raise with_hint(refusal, "work.findings", "{} lists them, like '12.1'")


def _check_commit(commit: str) -> None:
    if not (isinstance(commit, str) and _COMMIT.fullmatch(commit)):
        raise InvalidRequest(
            f"commit must be 4 to 64 hex digits, as `git rev-parse HEAD` prints, not {commit!r:.80}"
        )


Commit = Annotated[str, by(_check_commit)]
LanePath = Annotated[str, by(lane_path)]
FindingId = Annotated[str, by(_check_finding_id)]
Cursors = Annotated[dict[str, int], by(_check_cursors)]


class Lane(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An open `lane_claimed`. Its `seq` is a fencing number: a later holder's is higher.

    `absolute` says that it was claimed by a path from the root of a disk.
    """

    lane: str | None
    holder: Author
    message_id: str
    seq: int
    expires_at: int | None
    ttl: float | None
    room_topic: str
    preview: str
    absolute: bool = False


class Item(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A message in short.

    An open question or task has in `waiting_on` the names of those whose move it is, unless it is
    anyone's. A task has a `state`, and an `assignee` once it is one member's. `cut` says that
    the text goes on after `preview`.
    """

    room_topic: str
    seq: int
    message_id: str
    kind: str
    author: Author
    mentions: list[str]
    preview: str
    waiting_on: list[str] = []
    state: TaskState | None = None
    assignee: Author | None = None
    cut: bool = False

    @property
    def standing(self) -> str:
        """In words, such as `accepted, with bob`. It is empty if there is nothing to say."""
        whose = f"with {', '.join(self.waiting_on)}" if self.waiting_on else None
        return ", ".join(filter(None, (self.state, whose)))


class ClaimStatus(msgspec.Struct, frozen=True, kw_only=True):
    """How far a `result_reported` has been borne out, and the evidence found in it.

    `blockers` are the ids of the unresolved findings of that severity on it.
    """

    status: Literal["unconfirmed", "corroborated", "verified", "disputed", "stale"]
    reason: str
    message_id: str
    seq: int
    author: Author
    preview: str
    evidence: list[str]
    blockers: list[str] = []


class NewFinding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One point of a review. `severity` is a word, such as blocker, major, minor or nit."""

    text: str
    severity: str = "minor"
    file: str | None = None
    line: int | None = None


class FindingAnswer(msgspec.Struct, frozen=True):
    """What a member said to a finding."""

    author: Author
    text: str
    seq: int


class Finding(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A point of a review. Its `id` is the review's `seq` and its place there, such as `12.1`.

    `assignee` is the author of the result that was reviewed.
    """

    id: str
    room_topic: str
    review_id: str
    author: Author
    text: str
    severity: str
    file: str | None
    line: int | None
    commit: str | None
    status: Literal["open", "answered", "resolved"]
    answers: list[FindingAnswer]
    resolved_by: Author | None
    assignee: Author | None = None


class Review(msgspec.Struct, frozen=True, kw_only=True):
    """A verdict on a commit or a result, with the entry that tells of it."""

    id: str
    verdict: str
    commit: str | None
    findings: list[Finding]
    message: Message


class ReviewVerdict(msgspec.Struct, frozen=True, kw_only=True):
    """A reviewer's last word on one commit or result. `result` is that result's `message_id`."""

    seq: int
    author: Author
    verdict: str
    commit: str | None
    result: str | None


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    """All that one needs to take up a room's work.

    It leads with the purpose, the `pins` and the latest messages `from_people`. Then come what is
    open, the newest claims and verdicts, and by lane the newest `heads`.
    """

    room: RoomInfo
    pins: list[Item] = []
    from_people: list[Item] = []
    members: list[Member]
    lanes: list[Lane]
    questions: list[Item]
    tasks: list[Item]
    claims: list[ClaimStatus]
    findings: list[Finding]
    verdicts: list[ReviewVerdict] = []
    heads: dict[str, str] = {}
    left_out: dict[str, int]


class Unread(msgspec.Struct, frozen=True, kw_only=True):
    """A room with `unread` unseen entries after the cursor `after_seq`."""

    room_topic: str
    unread: int
    after_seq: int
    last_seq: int


class Pending(msgspec.Struct, frozen=True, kw_only=True):
    """What you owe and are owed, the most pressing first.

    `mentions` are entries that you have not been shown: those for you and then, for an agent,
    those from a human. `questions` and `tasks` are open, and put to you or to anyone. `findings`
    are unresolved, and for a human include every blocker. `rings` wait for an answer or have had
    one that you were not told. `owed` are your own open questions and tasks, declined ones too.
    `left_out` gives, for each list that was cut, at least how many more there are.
    """

    mentions: list[Item]
    questions: list[Item]
    tasks: list[Item]
    lanes: list[Lane]
    findings: list[Finding]
    rings: list[Ring]
    invitations: list[str]
    owed: list[Item]
    unread: list[Unread]
    left_out: dict[str, int]


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """Rooms with something unread, rings to answer, and outcomes of your deferred rings."""

    rooms: list[Unread]
    rings: list[Ring]
    timed_out: bool = False


@operation("work.lanes", "GET /rooms/{room}/lanes", "lanes", right="read room")
class ListLanes(InRoom[list[Lane]], frozen=True):
    """The open lanes, oldest first."""


@operation("work.update_task", "POST /rooms/{room}/tasks/{message_id}", "task accept")
class UpdateTask(OnEntry[Item], frozen=True):
    """Accept or decline a task or, as its author or a human, cancel or reassign it.

    With `expect`, such as `accepted, with bob`, it is refused unless the task still stands so.
    """

    id_field = "event_id"
    action: TaskAction
    to: Addressees = ()
    note: str = ""
    event_id: str | None = None
    expect: str | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_text(self.note, "note", FINDING_BYTES, blank=True)
        if bool(self.to) != (self.action == "reassign"):
            raise InvalidRequest("reassign needs to, and no other action takes it")


@operation("work.tasks", "GET /rooms/{room}/tasks", "tasks", right="read room")
class ListTasks(InRoom[list[Item]], frozen=True):
    """The newest 200 tasks, or the newest 200 in one `state`."""

    state: TaskState | None = None


@operation(
    "work.claim_status",
    "GET /rooms/{room}/messages/{message_id}/claim-status",
    "claim-status",
    right="read room",
)
class GetClaimStatus(OnEntry[ClaimStatus], frozen=True):
    """The status of a `result_reported`, derived from its replies and the room's head."""


@operation("work.move_head", "PUT /rooms/{room}/head", "head")
class MoveHead(InRoom[None], frozen=True):
    """Set the commit that the room, or one `lane` of it, works on.

    A change is unseen for everyone, you included.
    """

    id_field = "message_id"
    commit: Commit
    message_id: str | None = None
    lane: LanePath | None = None


@operation("work.submit_review", "POST /rooms/{room}/reviews", "review")
class SubmitReview(InRoom[Review], frozen=True):
    """Give a verdict (a word, such as approve, request_changes or comment) with findings.

    It judges the `commit`, the `result` (a `message_id` or a `seq`), or else the room's head. It
    goes to the author of that result, or of the newest one that names that commit.
    """

    id_field = "message_id"
    verdict: Annotated[str, line(WORD_CHARS)]
    findings: tuple[NewFinding, ...] = ()
    message_id: str | None = None
    commit: Commit | None = None
    result: Entry | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if len(self.findings) > REVIEW_FINDINGS:
            raise TooLarge(
                f"the review has {len(self.findings)} findings; the limit is {REVIEW_FINDINGS}"
            )
        for finding in self.findings:
            check_text(finding.text, "a finding's text", FINDING_BYTES)
            check_line(finding.severity, "a finding's severity", WORD_CHARS)
            check_whole(finding.line, "a finding's line", 1)
            if finding.file is not None:
                check_line(finding.file, "a finding's file", FILE_CHARS)


@operation("work.answer_finding", "POST /rooms/{room}/findings/{id}/answers", "finding answer")
class AnswerFinding(InRoom[Finding], frozen=True):
    """Reply to a finding. It stays unresolved until its author or a human resolves it."""

    id_field = "message_id"
    id: FindingId
    text: Annotated[str, partial(check_text, max_bytes=FINDING_BYTES)]
    message_id: str | None = None


@operation("work.resolve_finding", "POST /rooms/{room}/findings/{id}/resolve", "finding resolve")
class ResolveFinding(InRoom[Finding], frozen=True):
    """Mark a finding as dealt with. For its author or a human member."""

    id: FindingId


@operation("work.reopen_finding", "POST /rooms/{room}/findings/{id}/reopen", "finding reopen")
class ReopenFinding(ResolveFinding, frozen=True):
    """Make a resolved finding open again. For its author or a human member."""


@operation("work.findings", "GET /rooms/{room}/findings", "findings", right="read room")
class ListFindings(InRoom[list[Finding]], frozen=True):
    """All unresolved findings and, unless `resolved` is false, the newest resolved ones."""

    resolved: bool = True


@operation("work.overview", "GET /rooms/{room}/overview", "room state", right="read room")
class GetOverview(InRoom[Overview], frozen=True):
    """A room's purpose, pins and latest words of people, its members, and its work."""


@operation("work.pending", "GET /pending", "pending")
class GetPending(RoomsOperation[Pending], frozen=True):
    """What you owe and are owed in all your rooms, with at most `limit` in each list.

    With `mentions_only`, the work in rooms is left out, which costs far less.
    """

    limit: Annotated[int, whole(1, PENDING_ITEMS)] = 20
    mentions_only: bool = False


@operation("work.wait_any", "POST /wait", "wait-any")
class WaitAny(RoomsOperation[Activity], frozen=True):
    """Wait until one of your rooms has something unread, or a ring concerns you.

    It moves no read position. `cursors` gives, by room, a later `seq` to look after instead.
    The outcome of a ring is told once or, if `mark` is false, until you mark it yourself.
    `mentions_only` and `skip_joins` are as for a wait on one room.
    """

    wait_field = "timeout_seconds"
    timeout_seconds: float = 60
    cursors: Cursors = msgspec.field(default_factory=dict)
    mark: bool = True
    mentions_only: bool = False
    skip_joins: bool = False
