"""A room's log as the page shows it: stretches, threads and the whole transcript."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from broker.doors.http import prose
from broker.doors.http.context import RequestContext
from broker.doors.http.route import plain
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


class Span(msgspec.Struct):
    room: str
    after_seq: int | None = None
    before_seq: int | None = None
    limit: int = 50
    epoch: str | None = None


class InRoom(msgspec.Struct):
    room: str


class AtEntry(InRoom):
    seq: int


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


async def _stretch(ctx: RequestContext, span: Span) -> None:
    page = await ctx.call(Read(**msgspec.structs.asdict(span), mark=False, max_bytes=_PAGE_BYTES))
    await ctx.reply(Stretch(await _rows(ctx, span.room, page.messages), page.first_seq))


async def _thread(ctx: RequestContext, at: AtEntry) -> None:
    """The messages that the entry replies to, and all the replies to those."""
    root = await ctx.call(GetMessage(at.room, at.seq))
    found = {root.message_id: root}
    while len(found) < _THREAD_ROWS and (parent := await _parent(ctx, at.room, root, {})):
        found[parent.message_id] = root = parent
    last_seq = (await ctx.call(DescribeRoom(at.room))).last_seq
    reach = min(last_seq, root.seq + _THREAD_REACH)
    async for entries in _pages(ctx, at.room, root.seq, reach):
        for entry in entries:
            if entry.type == "message" and entry.in_reply_to in found:
                found[entry.message_id] = entry
        if len(found) > _THREAD_ROWS:
            break
    ordered = sorted(found.values(), key=lambda entry: entry.seq)
    shown = [each for n, each in enumerate(ordered) if n < _THREAD_ROWS or each.seq == at.seq]
    whole = reach == last_seq and len(found) <= _THREAD_ROWS
    await ctx.reply(Thread(await _rows(ctx, at.room, shown), whole))


async def _transcript(ctx: RequestContext, wanted: InRoom) -> None:
    room = await ctx.call(DescribeRoom(wanted.room))
    first = await ctx.call(Read(room.topic, 0, limit=1, mark=False))
    top = [transcript.heading(room.topic, room.purpose)]
    if first.pruned:
        top.append(transcript.left_out(first.first_seq))
    await ctx.begin("text/markdown; charset=utf-8", {"content-disposition": "attachment"})
    await ctx.write("\n\n".join(top).encode())
    async for entries in _pages(ctx, room.topic, 0, room.last_seq):
        parents = await _parents(ctx, room.topic, entries)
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
    parents = await _parents(ctx, room, entries)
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


async def _parents(ctx: RequestContext, room: str, entries: list[Message]) -> dict[str, Message]:
    """The entries, and those that they reply to, by `message_id`."""
    known = {entry.message_id: entry for entry in entries}
    for entry in entries:
        if entry.kind not in REACTION_KINDS and (parent := await _parent(ctx, room, entry, known)):
            known[parent.message_id] = parent
    return known


async def _parent(
    ctx: RequestContext, room: str, entry: Message, known: dict[str, Message]
) -> Message | None:
    if entry.in_reply_to is not None:
        with suppress(NotFound):  # Retention has removed it.
            return known.get(entry.in_reply_to) or await ctx.call(
                GetMessage(room, entry.in_reply_to)
            )
    return None


ROUTES = [
    plain("GET", "/ui/rooms/{room}/entries", _stretch, Span),
    plain("GET", "/ui/rooms/{room}/thread", _thread, AtEntry),
    plain("GET", "/ui/rooms/{room}/transcript", _transcript, InRoom),
]
