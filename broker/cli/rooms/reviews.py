"""A room's head commit, its reviews and their findings."""

import json
import re
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from broker.cli import jsonlines, reading, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.options import RoomName
from broker.cli.rooms import entries
from broker.cli.terminal import paint
from station_protocol.arguments import lane_path
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.operations import work
from station_protocol.operations.rooms import DescribeRoom

FindingId = Annotated[str, typer.Argument(metavar="FINDING", help="Its id, such as 12.1.")]

_SHORT = re.compile(
    r"(?:(?P<file>(?:[A-Za-z]:)?[^\s:]*[^\s:0-9][^\s:]*):(?P<line>[0-9]{1,9})(?::[0-9]+)?: +)?"
    r"(?:(?P<severity>(?i:blocker|major|minor|nit)): +)?(?P<text>.*)",
    re.DOTALL,
)
_STATUSES = {"open": "yellow", "answered": "cyan", "resolved": "green"}


async def head(
    client: Client,
    room: RoomName,
    commit: Annotated[
        str | None, typer.Argument(metavar="COMMIT", help="Move the head there.")
    ] = None,
    lane: Annotated[str | None, typer.Option(metavar="PATH", help="That lane's head.")] = None,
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
    if client.json:
        jsonlines.emit({"head": current})
    elif current is None:
        raise NotFound(f"{whose} has no head; set one with `station head ROOM COMMIT`")
    else:
        terminal.out(terminal.clean(current))


async def review(
    client: Client,
    room: RoomName,
    verdict: Annotated[
        str, typer.Argument(metavar="VERDICT", help="Such as approve or request_changes.")
    ],
    short: Annotated[
        list[str] | None,
        typer.Option(
            "--finding",
            "-f",
            metavar="TEXT",
            help="Like 'api.py:12: major: leaks', or just the text. Repeatable.",
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--findings",
            metavar="FILE",
            help="JSON objects with text, severity, file and line. `-` reads stdin.",
        ),
    ] = None,
    commit: Annotated[
        str | None, typer.Option("--commit", metavar="COMMIT", help="The commit that is judged.")
    ] = None,
    result: Annotated[
        str | None, typer.Option(metavar="MESSAGE", help="The result that is judged.")
    ] = None,
) -> None:
    """Give a verdict, with findings, on a commit, a result or else the room's head."""
    found = [_from_short(each) for each in short or ()]
    if file is not None:
        found += _from_json(await reading.file_text(file), "stdin" if file.name == "-" else file)
    given = await client.call(
        work.SubmitReview(room, verdict, tuple(found), commit=commit, result=result)
    )
    if client.json:
        jsonlines.emit(given)
        return
    terminal.out(f"reviewed as {paint(f'#{given.message.seq}', 'bold')}")
    _show(given.findings, json=False)


async def findings(
    client: Client,
    room: RoomName,
    unresolved: Annotated[bool, typer.Option("--unresolved", help="Only those.")] = False,
) -> None:
    """List the findings of a room's reviews, with their answers."""
    listed = await client.call(work.ListFindings(room, resolved=not unresolved))
    _show(listed, client.json)
    if not listed and not client.json:
        terminal.note("no findings")


async def answer(
    client: Client,
    room: RoomName,
    id: FindingId,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="Default: stdin.")] = None,
) -> None:
    """Reply to a finding."""
    op = work.AnswerFinding(room, id, await reading.text_or_stdin(text))
    _show([await client.call(op)], client.json)


async def resolve(client: Client, room: RoomName, id: FindingId) -> None:
    """Mark a finding as dealt with. For its author, or a human."""
    _show([await client.call(work.ResolveFinding(room, id))], client.json)


async def reopen(client: Client, room: RoomName, id: FindingId) -> None:
    """Make a resolved finding open again. For its author, or a human."""
    _show([await client.call(work.ReopenFinding(room, id))], client.json)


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


def _show(findings: list[work.Finding], json: bool) -> None:
    if json:
        jsonlines.emit_each(findings)
        return
    for each in findings:
        state = paint(each.status, _STATUSES[each.status])
        lines = [f"{paint(each.id, 'bold')} {entries.author(each.author)} {state}"]
        place = ":".join(str(part) for part in (each.file, each.line) if part)
        lines += entries.quoted(f"{each.severity} {place}".strip(), "dim", bar="+")
        lines += entries.quoted(each.text)
        for reply in each.answers:
            lines += [f"  {entries.author(reply.author)}", *entries.quoted(reply.text, "", "    ")]
        terminal.out("\n".join(lines))


finding = Group(
    "Answer, resolve and reopen findings.", {"answer": answer, "resolve": resolve, "reopen": reopen}
)
