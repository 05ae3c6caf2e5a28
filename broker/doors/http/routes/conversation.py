"""A room's log as the page shows it: stretches, threads and the whole transcript."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from broker.doors.http import prose
from broker.doors.http.context import RequestContext
from broker.doors.http.route import route
from broker.server.rooms.log import transcript
from station_protocol.envelope import REACTION_KINDS, Message
from station_protocol.errors import NotFound
from station_protocol.limits import KIB
from station_protocol.operations.messages import GetMessage, ListReactions, Reaction, Read
from station_protocol.operations.rooms import DescribeRoom
from station_protocol.operations.work import ClaimStatus, GetClaimStatus

_PAGE_BYTES = 256 * KIB
_THREAD_ROWS = 100
_THREAD_REACH = 10_000
"""How many entries after a thread's start are searched for its replies, which have no index."""


class Quote(msgspec.Struct):
    seq: int
    name: str
    preview: str


class Row(msgspec.Struct, omit_defaults=True):
    """An entry, with all that is drawn around it."""

    entry: Message
    prose: list[prose.Node]
    reactions: list[Reaction]
    quote: Quote | None = None
    claim: ClaimStatus | None = None


class Stretch(msgspec.Struct):
    rows: list[Row]
    first_seq: int
    """Of the log: retention has removed what came before."""


class Thread(msgspec.Struct):
    rows: list[Row]
    whole: bool


@route("GET /ui/rooms/{room}/entries")
async def _stretch(
    ctx: RequestContext,
    room: str,
    after_seq: int | None = None,
    before_seq: int | None = None,
    limit: int = 50,
    epoch: str | None = None,
) -> Stretch:
    page = await ctx.call(Read(room, after_seq, before_seq, limit, False, _PAGE_BYTES, epoch))
    return Stretch(await _rows(ctx, room, page.messages), page.first_seq)


@route("GET /ui/rooms/{room}/thread")
async def _thread(ctx: RequestContext, room: str, seq: int) -> Thread:
    """The messages that the entry replies to, and all the replies to those."""
    root = await ctx.call(GetMessage(room, seq))
    found = {root.message_id: root}
    while len(found) < _THREAD_ROWS and (parent := await _parent(ctx, root)):
        found[parent.message_id] = root = parent
    last_seq = (await ctx.call(DescribeRoom(room))).last_seq
    reach = min(last_seq, root.seq + _THREAD_REACH)
    async for entries in _pages(ctx, room, root.seq, reach):
        for entry in entries:
            if entry.type == "message" and entry.in_reply_to in found:
                found[entry.message_id] = entry
        if len(found) > _THREAD_ROWS:
            break
    ordered = sorted(found.values(), key=lambda entry: entry.seq)
    shown = [each for n, each in enumerate(ordered) if n < _THREAD_ROWS or each.seq == seq]
    whole = reach == last_seq and len(found) <= _THREAD_ROWS
    return Thread(await _rows(ctx, room, shown), whole)


@route("GET /ui/rooms/{room}/transcript")
async def _transcript(ctx: RequestContext, room: str) -> None:
    about = await ctx.call(DescribeRoom(room))
    first = await ctx.call(Read(about.topic, 0, limit=1, mark=False))
    top = [transcript.heading(about.topic, about.purpose)]
    if first.pruned:
        top.append(transcript.left_out(first.first_seq))
    await ctx.begin("text/markdown; charset=utf-8", {"content-disposition": "attachment"})
    await ctx.write("\n\n".join(top).encode())
    async for entries in _pages(ctx, about.topic, 0, about.last_seq):
        parents = await _parents(ctx, entries)
        await ctx.write(await asyncio.to_thread(_blocks, entries, parents))
    await ctx.write(b"\n", last=True)


def _blocks(entries: list[Message], parents: dict[str, Message]) -> bytes:
    seqs = {message_id: parent.seq for message_id, parent in parents.items()}
    return "".join(f"\n\n{transcript.block(entry, seqs)}" for entry in entries).encode()


async def _pages(
    ctx: RequestContext, room: str, after_seq: int, last_seq: int
) -> AsyncIterator[list[Message]]:
    epoch, most = None, ctx.backend.limits.page_messages
    while after_seq < last_seq:
        page = await ctx.call(Read(room, after_seq, last_seq + 1, most, mark=False, epoch=epoch))
        if not page.messages:
            return
        yield page.messages
        after_seq, epoch = page.messages[-1].seq, page.epoch
        await asyncio.sleep(0)  # A store may answer without waiting, and others need the loop.


async def _rows(ctx: RequestContext, room: str, entries: list[Message]) -> list[Row]:
    if not entries:
        return []
    reactions = defaultdict(list)
    for reaction in await ctx.call(ListReactions(room, entries[0].seq - 1, entries[-1].seq + 1)):
        reactions[reaction.seq].append(reaction)
    parents = await _parents(ctx, entries)
    # Intricate markdown takes a tenth of a second, which the station's loop cannot spare.
    trees = await asyncio.to_thread(
        lambda: [prose.parse(each.text) if each.type == "message" else [] for each in entries]
    )
    rows = []
    for entry, tree in zip(entries, trees, strict=True):
        row = Row(entry, tree, reactions[entry.seq])
        if parent := parents.get(entry.in_reply_to or ""):
            row.quote = Quote(parent.seq, parent.author.name, parent.preview)
        if entry.kind == "result_reported":
            row.claim = await ctx.call(GetClaimStatus(room, entry.seq))
        rows.append(row)
    return rows


async def _parents(ctx: RequestContext, entries: list[Message]) -> dict[str, Message]:
    """The entries, and those that they reply to, by `message_id`."""
    known = {entry.message_id: entry for entry in entries}
    for entry in entries:
        is_lacking = entry.kind not in REACTION_KINDS and entry.in_reply_to not in known
        if is_lacking and (parent := await _parent(ctx, entry)):
            known[parent.message_id] = parent
    return known


async def _parent(ctx: RequestContext, entry: Message) -> Message | None:
    if entry.in_reply_to is not None:
        with suppress(NotFound):  # Retention has removed it.
            return await ctx.call(GetMessage(entry.room_topic, entry.in_reply_to))
    return None
