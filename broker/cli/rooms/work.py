"""The work in a room: lanes, tasks and results, and reviews with their findings."""

import json
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from broker.cli import jsonlines, reading, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import lists, shows
from broker.cli.quantities import ahead
from broker.cli.rooms import entries
from broker.cli.rooms.messages import confirm
from broker.cli.tables import Styled
from broker.cli.terminal import paint
from station_protocol.arguments import lane_path, room_name
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.operations import work
from station_protocol.operations.rooms import DescribeRoom

LanePath = Annotated[str, "A path, such as src/api."]
Note = Annotated[str, "[TEXT]  A word to the room."]
Why = Annotated[str, "TEXT  Why, for the room."]
To = Annotated[list[str], "WHO...  Names or ids of members."]

_CLAIMS = {"verified": "green", "corroborated": "cyan", "disputed": "red"}
_TASKS = {"open": "yellow", "accepted": "cyan", "declined": "red", "done": "green"}

_FINDING = "FINDING  Its id, such as 12.1."

_SHORT = re.compile(
    r"(?:(?P<file>(?:[A-Za-z]:)?[^\s:]*[^\s:0-9][^\s:]*):(?P<line>[0-9]{1,9})(?::[0-9]+)?: +)?"
    r"(?:(?P<severity>(?i:blocker|major|minor|nit)): +)?(?P<text>.*)",
    re.DOTALL,
)
_FINDINGS = {"open": "yellow", "answered": "cyan", "resolved": "green"}


@command("lanes")
async def lanes(client: Client, room: Annotated[str, "[ROOM]  Default: all yours."] = "") -> None:
    """List the open lanes."""

    def row(lane: work.Lane) -> tuple[object, ...]:
        facts = (lane.holder.name, lane.seq, ahead(lane.expires_at), lane.preview)
        return room_name(lane.room_topic), Styled(lane.lane, "bold"), *facts

    async with client.connect() as node:
        rooms = [room] if room else [each.topic for each in await node.rooms() if each.joined]
        listed = [lane for each in rooms for lane in await node.room(each).lanes()]
    tables.show(listed, client.json, "ROOM|LANE|HOLDER|>SEQ|LAPSES|NOTE", row, "no open lanes")


@command("lane claim")
async def claim(
    client: Client,
    room: str,
    lane: LanePath,
    text: Note = "",
    ttl: Annotated[float | None, "It lapses after this, unless claimed again."] = None,
    renew: Annotated[bool, "Whether a lane that you hold is renewed."] = True,
) -> None:
    """Take a lane for yourself alone, or renew it."""
    async with client.connect() as node:
        sent = await node.room(room).say(text, kind="lane_claimed", lane=lane, ttl=ttl, renew=renew)
    confirm(sent, client.json, f"{'renewed' if sent.duplicate else 'claimed'} {sent.message.lane}")


@command("lane release")
async def release(client: Client, room: str, lane: LanePath, text: Note = "") -> None:
    """Give a lane up. A human may release anyone's."""
    path = lane_path(lane)
    async with client.connect() as node:
        words = text or f"Released {path}."
        sent = await node.room(room).say(words, kind="lane_released", lane=path)
    confirm(sent, client.json, f"released {path}")


@shows(work.GetClaimStatus)
def _claim(claim: work.ClaimStatus) -> None:
    """Show how far a reported result has been borne out, and why."""
    tables.facts(
        status=Styled(claim.status, f"bold {_CLAIMS.get(claim.status, 'yellow')}"),
        reason=claim.reason,
        claim=f"#{claim.seq} {claim.author.name}: {claim.preview}",
        evidence=", ".join(claim.evidence) or "none",
    )


@lists(work.ListTasks, ">SEQ|STATE|FROM|WITH|TASK", "no tasks", state="Only those in this state.")
def _task(task: work.Item) -> tuple[object, ...]:
    """List a room's newest tasks."""
    state = Styled(task.state, _TASKS.get(task.state or "", "dim"))
    whose = task.assignee.name if task.assignee else ", ".join(task.waiting_on)
    return task.seq, state, task.author.name, whose, task.preview


@command("task accept")
async def accept(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Take a task. Only your result, or a human's, then finishes it."""
    await _update(client, work.UpdateTask(room, message_id, "accept", note=note))


@command("task decline")
async def decline(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Give a task back to its author."""
    await _update(client, work.UpdateTask(room, message_id, "decline", note=note))


@command("task cancel")
async def cancel(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Call a task off. For its author, or a human."""
    await _update(client, work.UpdateTask(room, message_id, "cancel", note=note))


@command("task reassign")
async def reassign(client: Client, room: str, message_id: str, to: To, note: Why = "") -> None:
    """Give a task to others. For its author, or a human."""
    await _update(client, work.UpdateTask(room, message_id, "reassign", tuple(to), note))


async def _update(client: Client, op: work.UpdateTask) -> None:
    task = await client.call(op)
    jsonlines.result(client.json, task, f"task #{task.seq} is {task.standing}")


@command("head")
async def head(
    client: Client,
    room: str,
    commit: Annotated[str | None, "[COMMIT]  Move the head there."] = None,
    lane: Annotated[str | None, "PATH  That lane's head."] = None,
) -> None:
    """Print or move the commit that a room, or one lane of it, works on."""
    whose = room if lane is None else lane_path(lane)
    if commit is not None:
        await client.call(work.MoveHead(room, commit, lane=lane))
        jsonlines.done(client.json, f"the head of {whose} is {commit}", head=commit)
        return
    if lane is None:
        current = (await client.call(DescribeRoom(room))).head
    else:
        current = (await client.call(work.GetOverview(room))).heads.get(whose)
    if current is None and not client.json:
        raise NotFound(f"{whose} has no head; set one with `station head ROOM COMMIT`")
    jsonlines.result(client.json, {"head": current}, current)


@command(
    "review",
    verdict="Such as approve or request_changes.",
    commit="The commit that is judged.",
    result="MESSAGE  The result that is judged.",
)
async def review(
    client: Client,
    op: work.SubmitReview,
    short: Annotated[
        tuple[str, ...],
        "--finding -f TEXT  Like 'api.py:12: major: leaks', or just the text. Repeatable.",
    ] = (),
    file: Annotated[
        Path | None, "--findings FILE  JSON objects with text, severity, file and line; `-`: stdin."
    ] = None,
) -> None:
    """Give a verdict, with findings, on a commit, a result or else the room's head."""
    found = [_from_short(each) for each in short]
    if file is not None:
        found += _from_json(await reading.file_text(file), "stdin" if file.name == "-" else file)
    given = await client.call(replace(op, findings=tuple(found)))
    if client.json:
        jsonlines.emit(given)
        return
    terminal.out(f"reviewed as {paint(f'#{given.message.seq}', 'bold')}")
    for each in given.findings:
        _finding(each)


@shows(work.ListFindings, resolved="--unresolved  Only those.")
def _findings(listed: list[work.Finding]) -> None:
    """List the findings of a room's reviews, with their answers."""
    for each in listed:
        _finding(each)
    if not listed:
        terminal.note("no findings")


@command("finding answer", id=_FINDING, text="[TEXT]  Default: stdin.")
async def answer(client: Client, op: work.AnswerFinding) -> None:
    """Reply to a finding."""
    answered = await client.call(replace(op, text=await reading.text_or_stdin(op.text)))
    (jsonlines.emit if client.json else _finding)(answered)


@shows(work.ReopenFinding, id=_FINDING)
@shows(work.ResolveFinding, id=_FINDING)
def _finding(finding: work.Finding) -> None:
    state = paint(finding.status, _FINDINGS[finding.status])
    lines = [f"{paint(finding.id, 'bold')} {entries.author(finding.author)} {state}"]
    place = ":".join(str(part) for part in (finding.file, finding.line) if part)
    lines += entries.quoted(f"{finding.severity} {place}".strip(), "dim", bar="+")
    lines += entries.quoted(finding.text)
    for reply in finding.answers:
        lines += [f"  {entries.author(reply.author)}", *entries.quoted(reply.text, "", "    ")]
    terminal.out("\n".join(lines))


def _from_short(text: str) -> work.NewFinding:
    parts = _SHORT.fullmatch(text)
    assert parts is not None
    severity, line = (parts["severity"] or "minor").lower(), parts["line"]
    return work.NewFinding(parts["text"], severity, parts["file"], int(line) if line else None)


def _from_json(text: str, source: object) -> list[work.NewFinding]:
    """An array, or one value after another as in JSON Lines."""
    if fence := re.search(r"^ *(```|~~~)", text, re.MULTILINE):
        raise InvalidRequest(
            f"{source} has a markdown fence ({fence[1]}); give the JSON without the fence's lines"
        )
    values: list[object] = []
    end = 0
    try:
        while rest := text[end:].lstrip():
            value, end = json.JSONDecoder().raw_decode(text, len(text) - len(rest))
            values += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(
            f'{source} is not JSON ({error}); write it like [{{"text": "leaks", "line": 12}}]'
        ) from None
    if not end:
        raise InvalidRequest(f"{source} is empty; write [] for a review with no findings")
    return [_from_value(value, f"finding {n} of {source}") for n, value in enumerate(values, 1)]


def _from_value(value: object, source: str) -> work.NewFinding:
    if isinstance(value, str):
        return work.NewFinding(value)
    if isinstance(value, dict):
        value = {field: given for field, given in value.items() if given not in (None, "")}
        if isinstance(severity := value.get("severity"), str):
            value["severity"] = severity.strip()
    try:
        return msgspec.convert(value, work.NewFinding, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequest(
            f"{source}: {error}; a finding has text, and may have severity, file and line"
        ) from None
