"""Agents that work unattended: their runs, and the digest. Times are unix milliseconds."""

from typing import Annotated, Literal

import msgspec

from station_protocol.arguments import check_id, check_whole, room_topic
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.operations.base import at_most, line, operation, whole
from station_protocol.operations.presence import SHOWN_RINGS, STATUS_CHARS, Ring
from station_protocol.operations.rooms import (
    WHO_CHARS,
    Addressees,
    Brake,
    Duration,
    RoomName,
    RoomsOperation,
    Who,
    check_seqs,
)
from station_protocol.operations.work import ClaimStatus, Cursors, Item
from station_protocol.participants import Author

KEPT_RUNS = 200
ANY_MEMBER = "*"
"""Among `authors`, it stands for everyone but guests."""

Ending = Literal["done", "failed", "timed_out", "limited", "stopped"]
Outcome = Literal["running", "silent", "held", "lost", Ending]


class Wanted(msgspec.Struct, frozen=True, kw_only=True):
    """The oldest entries that are for you and that you have not been shown, and rings."""

    messages: list[Message]
    rings: list[Ring]
    timed_out: bool = False


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """One waking of an agent. `news` has, by room, the `seq` of what woke it.

    It is `silent` if it ended well but left a task or a question lying, `held` if a brake refused
    what it sent, `limited` if it could not start for its runs per hour, and `lost` if its runner
    or session went away. `summary` says so in words.
    """

    id: str
    agent: Author
    program: str
    news: dict[str, list[int]]
    attempt: int
    started_at: int
    ended_at: int | None = None
    outcome: Outcome = "running"
    exit_status: int | None = None
    summary: str = ""


class Finished(msgspec.Struct, frozen=True):
    """A task, and the result that finished it."""

    task: Item
    result: ClaimStatus


class Unfinished(msgspec.Struct, frozen=True):
    """An open task or question, and where it stands."""

    item: Item
    reason: str


class RoomDigest(msgspec.Struct, frozen=True, kw_only=True):
    """`working` is open and in a running agent's hands, and `stuck` is open and in nobody's.

    `failed` are the runs that did not end well, the newest first. `waiting` is for you to answer or
    read. `left_out` gives, for each list that was cut, at least how many more there are.
    """

    room_topic: str
    brake: Brake | None
    finished: list[Finished]
    working: list[Unfinished]
    stuck: list[Unfinished]
    failed: list[Run]
    waiting: list[Item]
    run_count: int
    left_out: dict[str, int]


@operation("work.wait_until_wanted", "POST /wait-until-wanted")
class WaitUntilWanted(RoomsOperation[Wanted], frozen=True):
    """Wait until you are mentioned, asked, answered, given a task or rung, and no brake is on.

    It marks nothing. `cursors` (by room) and `known_rings` say what to pass over. With `authors`
    (names or ids), only those count. A guest counts only if they name its key. With `people_only`,
    no agent does.
    """

    wait_field = "timeout_seconds"
    timeout_seconds: float = 60
    cursors: Cursors = msgspec.field(default_factory=dict)
    known_rings: Annotated[tuple[str, ...], at_most(2 * SHOWN_RINGS)] = ()
    authors: Addressees = ()
    people_only: bool = False


@operation("run.become_runner", "PUT /me/runner")
class BecomeRunner(RoomsOperation[None], frozen=True):
    """Say that you now start the runs of your name. A run that is still open was lost.

    From then on, the ring of a guest is declined unless `authors` names its key.
    """

    authors: Addressees = ()


@operation("run.start", "POST /runs")
class StartRun(RoomsOperation[None], frozen=True):
    """Begin a run on this `news`: by room, the `seq` of entries. If it fails, it has read nothing.

    If it ends well, its news is no longer pending, unless it is only a `summons` to go and read.
    """

    id: Annotated[str, check_id]
    program: Annotated[str, line(WHO_CHARS)]
    news: dict[str, list[int]] = msgspec.field(default_factory=dict)
    attempt: Annotated[int, whole(1)] = 1
    summons: bool = False

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_whole(len(self.news), "the number of rooms", 0, limits.page_messages)
        check_seqs([seq for each in self.news.values() for seq in each], limits.page_messages)
        if any(room != room_topic(room) for room in self.news):
            raise InvalidRequest("news goes by the topics of rooms, not by their names")


@operation("run.end", "PUT /runs/{id}")
class EndRun(RoomsOperation[Run | None], frozen=True):
    """End your run, and return it as it is recorded, or null if there is none of that `id`.

    Unless it is done or will be retried, its rooms and whoever asked are told `summary`, and your
    lanes are freed.
    """

    id: Annotated[str, check_id]
    ending: Ending = "done"
    exit_status: Annotated[int, whole(-255, 2**32)] | None = None
    summary: Annotated[str, line(STATUS_CHARS, blank=True)] = ""
    will_retry: bool = False


@operation("run.list", "GET /runs", "runs", right="read room")
class ListRuns(RoomsOperation[list[Run]], frozen=True):
    """The last `limit` runs of each agent in your rooms, the newest first."""

    room: RoomName | None = None
    who: Who | None = None
    limit: Annotated[int, whole(1, KEPT_RUNS)] = 10


@operation("work.digest", "GET /digest", "digest", right="read room")
class GetDigest(RoomsOperation[list[RoomDigest]], frozen=True):
    """What was finished and what failed in the last `since` seconds, what is stuck and why, and
    what waits for you: in one room, or in each that has any of these.
    """

    room: RoomName | None = None
    since: Duration = 12 * 3600
