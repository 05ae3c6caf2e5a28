"""Entries for an agent, as many as its host will pass on, and notices of those that are unread."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from broker.doors.mcp import brief
from broker.doors.mcp.call import Call, Result, fields
from station_protocol.arguments import room_name, room_topic
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden, NotFound, StationError
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import GetMessage, MarkRead, Page, Read, read_then_mark
from station_protocol.operations.rooms import ListMembers
from station_protocol.operations.work import PENDING_ITEMS, GetPending, Item

_MARK_SECONDS = 3
_NOTICE_SECONDS = 2
_NAMED = 3


async def read(
    call: Call, op: Read, offset: int = 0, *, unconfirmed: bool = False
) -> tuple[Page, Result]:
    """`offset` skips that many characters of the first entry's text."""
    blocks: list[str] = []

    async def fetch(unmarked: Read) -> Page:
        if not call.is_brief:
            return await call.perform(replace(unmarked, max_bytes=call.page_bytes))
        page = await call.perform(unmarked)
        backward = op.after_seq is None and op.before_seq is not None
        order = -1 if backward else 1
        blocks[:] = (await fitting(call, page.messages[::order], offset))[::order]
        if len(blocks) == len(page.messages):
            return page
        kept = page.messages[::order][: len(blocks)][::order]
        cursor = page.next_after_seq if backward else kept[-1].seq
        return replace(page, messages=kept, next_after_seq=cursor, has_more=True)

    async def mark_page(position: MarkRead) -> None:
        await mark(call, replace(position, unconfirmed=unconfirmed))

    page = await read_then_mark(op, fetch, mark_page)
    call.shown.update((each.room_topic, each.seq) for each in page.messages)
    advice = None
    from_start = not (op.after_seq or op.before_seq) and page.messages[:1] and page.has_more
    if from_start and page.messages[0].seq == page.first_seq and page.last_seq > brief.LONG_ROOM:
        name = room_name(room_topic(op.room))
        advice = brief.newcomers_advice(name, page.last_seq - page.first_seq + 1, page.last_seq)
    if not call.is_brief:
        return page, fields(page) | ({"advice": advice} if advice else {})
    return page, "\n".join([*[f"! {advice}"] * bool(advice), *blocks, _footer(op, page)])


async def mark(call: Call, op: Operation[R]) -> R:
    async with asyncio.timeout(_MARK_SECONDS):
        return await call.perform(op)


async def fitting(call: Call, entries: list[Message], offset: int = 0) -> list[str]:
    """As many of one room's entries as fit, in brief. The first always does, cut if need be."""
    space, count = call.page_bytes, 0
    for each in entries:  # So that nothing is looked up for those that cannot fit.
        space, count = space - brief.size(each.text), count + 1
        if space < 0:
            break
    seqs, names = await references(call.perform, entries[:count])
    space = call.page_bytes
    blocks: list[str] = []
    for each in entries[:count]:
        if not blocks:
            block = _first(each, offset, space, seqs, names)
        elif brief.size(block := brief.entry(each, seqs, names)) > space:
            break
        blocks.append(block)
        space -= brief.size(block) + 1
    return blocks


async def references(
    call: Callable[[Operation[Any]], Awaitable[Any]], entries: list[Message]
) -> tuple[dict[str, int], dict[str, str]]:
    """By id, the `seq` of what one room's messages reply to, and the names of whom they are for."""
    seqs, names = {each.message_id: each.seq for each in entries}, {}

    async def look_up(room: str, message_id: str) -> None:
        with suppress(NotFound, Forbidden):  # It was pruned, or the reader has just left.
            seqs[message_id] = (await call(GetMessage(room, message_id))).seq

    said = [each for each in entries if each.type == "message"]
    parents = {each.in_reply_to for each in said if each.in_reply_to} - seqs.keys()
    await asyncio.gather(*(look_up(said[0].room_topic, parent) for parent in parents))
    if any(each.to for each in said):
        with suppress(NotFound, Forbidden):
            members = await call(ListMembers(said[0].room_topic))
            names = {member.id: member.name for member in members}
    return seqs, names


def _first(
    entry: Message, offset: int, space: int, seqs: dict[str, int], names: dict[str, str]
) -> str:
    end = len(entry.text)
    while True:
        block = brief.entry(replace(entry, text=entry.text[offset:end]), seqs, names)
        if brief.size(block) <= space or end <= offset + 1:
            break
        end = offset + (end - offset) * 9 // 10
    if end < len(entry.text):
        rest = f"read_messages(after_seq={entry.seq - 1}, offset={end})"
        block += f"\n! cut: {len(entry.text) - end} more characters; {rest} goes on"
    return block


def _footer(op: Read, page: Page) -> str:
    if op.after_seq is None and op.before_seq is not None:
        facts = [f"more: before_seq={page.messages[0].seq}" if page.has_more else "the start"]
    else:
        facts = ["timed out"] if page.timed_out else ["nothing new"] * (not page.messages)
        facts.append(f"next after_seq={page.next_after_seq}")
        facts += [f"{page.last_seq - page.next_after_seq} more"] * page.has_more
    facts += [f"entries before #{page.first_seq} are pruned"] * page.pruned
    facts += ["the room is closed"] * page.closed
    return "; ".join([*facts, *([page.brake.advice] if page.brake else [])])


async def unread(call: Call) -> str | None:
    """The call has been made, so a failure here must not fail it. Safe to cancel."""
    with suppress(StationError, TimeoutError):
        async with asyncio.timeout(_NOTICE_SECONDS):
            pending = await call.perform(GetPending(PENDING_ITEMS, mentions_only=True))
        if items := [e for e in pending.mentions if (e.room_topic, e.seq) not in call.shown]:
            return f"unread: {pointers(items)}"
    return None


def pointers(entries: Sequence[Item | Message]) -> str:
    """Where to look, people first, with none of the words that stand there."""
    first = sorted(entries, key=lambda each: each.author.kind != "human")[:_NAMED]
    places = ", ".join(
        f"{room_name(each.room_topic)} #{each.seq} from {each.author.label}" for each in first
    )
    more = f" and {len(entries) - _NAMED} more" if len(entries) > _NAMED else ""
    oldest = min(each.seq for each in entries if each.room_topic == first[0].room_topic)
    return f"{places}{more}; read_messages after_seq={oldest - 1}"
