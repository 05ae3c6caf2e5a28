"""What a participant owes, and what waits for it."""

from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from broker.cli import jsonlines, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import shows
from broker.cli.quantities import ahead
from broker.cli.rooms import entries
from broker.cli.terminal import clean, paint
from station_protocol.arguments import room_name
from station_protocol.errors import InvalidRequest
from station_protocol.operations import work
from station_protocol.operations.presence import MarkOutcomes, Ring, outcomes_among

_SECTIONS = {
    "mentions": "Unread, for you or from a human",
    "questions": "Open questions",
    "tasks": "Open tasks",
    "lanes": "Lanes you hold",
    "findings": "Unresolved findings",
    "rings": "Rings",
    "invitations": "Invitations",
    "owed": "You are still owed",
    "unread": "Rooms with something unread",
}
_OF_ROOM = {
    "pins": "Pinned",
    "from_people": "Latest from people",
    "questions": "Open questions",
    "tasks": "Open tasks",
    "lanes": "Lanes",
    "claims": "Results",
    "verdicts": "Verdicts",
    "findings": "Unresolved findings",
}


@shows(work.GetPending, limit="N  Items in each list, up to 50.")
def _pending(owing: work.Pending) -> None:
    """Show what you owe and are owed, in all rooms."""
    if lines := list(_sections(owing, _SECTIONS)):
        terminal.out("\n".join(lines[1:]))
    else:
        terminal.note("nothing is pending")


@shows(work.GetOverview)
def _state(overview: work.Overview) -> None:
    """Show a room's purpose, pins and latest words of people, and then its work."""
    about = overview.room
    terminal.out("\n".join([_room(about.topic), *entries.quoted(about.purpose or "no purpose")]))
    if about.brake:
        terminal.out(paint(about.brake.advice, "yellow"))
    terminal.out("\n".join(_sections(overview, _OF_ROOM)))


@command("wait-any", timeout_seconds="", mentions_only="")
async def wait_any(
    client: Client,
    op: work.WaitAny,
    after: Annotated[tuple[str, ...], "ROOM=SEQ  There, look only after SEQ. Repeatable."] = (),
) -> None:
    """Wait for something unread in any of your rooms, or for a ring."""
    activity = await client.call(replace(op, cursors=dict(map(_cursor, after)), mark=False))
    if client.json:
        jsonlines.emit(activity)
    else:
        for item in (*activity.rooms, *activity.rings):
            terminal.out("\n".join(_item(item, indent="")))
    if outcomes := outcomes_among(activity.rings):
        await client.call(MarkOutcomes(outcomes))
    if activity.timed_out:
        raise TimeoutError(f"nothing happened within {op.timeout_seconds:g} s")


def _cursor(text: str) -> tuple[str, int]:
    room, _, seq = text.partition("=")
    if not (seq.isascii() and seq.isdigit() and len(seq) < 20):
        raise InvalidRequest(f"--after takes ROOM=SEQ, like demo=12, not {text!r}")
    return room, int(seq)


def _sections(summary: work.Pending | work.Overview, titles: dict[str, str]) -> Iterator[str]:
    for field, title in titles.items():
        items, more = getattr(summary, field), summary.left_out.get(field)
        if items or more:
            yield from ("", paint(title, "bold"))
        for item in items:
            yield from _item(item, "  ", field == "owed" or isinstance(summary, work.Overview))
        if more:
            yield paint(f"  and at least {more:,} more", "dim")


def _item(item: object, indent: str, of_others: bool = False) -> list[str]:
    heading, text = _describe(item, of_others)
    return [indent + heading, *(entries.quoted(text, indent=indent + "  ") if text else [])]


def _describe(item: object, of_others: bool) -> tuple[str, str]:
    match item:
        case work.Item():
            # An open task that is one member's stands in that member's list, and needs no more.
            plain = item.state in (None, "open") and len(item.waiting_on) < 2 and not of_others
            standing = "" if plain or not item.standing else paint(f" ({item.standing})", "dim")
            who = entries.author(item.author)
            return f"{_room(item.room_topic)} #{item.seq} {who}{standing}", item.preview
        case work.ClaimStatus():
            return f"#{item.seq} {entries.author(item.author)} {item.status}", item.preview
        case work.ReviewVerdict():
            facts = clean(f"{item.verdict} {(item.commit or '')[:12]}")
            return f"#{item.seq} {entries.author(item.author)} {facts}", ""
        case work.Lane():
            lapses = paint(f" lapses {ahead(item.expires_at)}" * bool(item.expires_at), "dim")
            holder = f" {entries.author(item.holder)}" * of_others
            return (
                f"{_room(item.room_topic)} #{item.seq}{holder}{lapses}",
                item.lane or item.preview,
            )
        case work.Finding():
            facts = clean(f"{item.id} {item.severity}, {item.status}")
            return f"{_room(item.room_topic)} {facts} {entries.author(item.author)}", item.text
        case work.Unread():
            return f"{_room(item.room_topic)} {item.unread:,} unread after #{item.after_seq}", ""
        case Ring():
            where = f" in {_room(item.room_topic)}" if item.room_topic else ""
            who = f"{entries.author(item.caller)} to {entries.author(item.callee)}"
            return f"ring {item.id} {who}: {item.answer}{where}", item.purpose
    return _room(str(item)), ""


def _room(topic: str) -> str:
    return paint(room_name(topic), "cyan")
