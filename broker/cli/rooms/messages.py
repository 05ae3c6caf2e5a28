"""Saying, reading and searching in a room."""

import asyncio
from contextlib import aclosing, suppress
from itertools import groupby
from operator import attrgetter
from typing import Annotated

import typer
from msgspec.structs import replace

from broker.cli import jsonlines, options, pipes, reading, terminal
from broker.cli.client import Client, CliNode
from broker.cli.options import RoomName
from broker.cli.quantities import counted
from broker.cli.rooms import entries
from broker.cli.rooms.entries import Narrator
from broker.client.rooms import reply_wait
from station_protocol.arguments import room_name
from station_protocol.envelope import KINDS
from station_protocol.errors import Conflict, InvalidRequest
from station_protocol.operations.messages import Page, Read, Say, Search, Sent, Wait
from station_protocol.reading import read_then_mark

Text = Annotated[str | None, typer.Argument(metavar="TEXT", help="Default: stdin.")]
Refs = Annotated[
    list[str] | None,
    typer.Option("--ref", metavar="ID", help="An artifact, from `station put`. Repeatable."),
]
Key = Annotated[
    str | None,
    typer.Option("--idempotency-key", metavar="KEY", help="A repeat with this key posts nothing."),
]
After = Annotated[
    int | None,
    typer.Option("--after-seq", metavar="SEQ", help="Start after this. Default: where you are."),
]
Limit = Annotated[int, typer.Option(metavar="N", help="Entries in a page, up to 200.")]
To = Annotated[
    list[str] | None,
    typer.Option("--to", metavar="WHO", help="Who is asked, or given the task. Repeatable."),
]
Epoch = Annotated[
    str | None,
    typer.Option("--epoch", metavar="EPOCH", help="Refuse a seq from another history than this."),
]
Peek = Annotated[bool, typer.Option("--peek", help="Leave your read position where it is.")]


async def say(
    client: Client,
    room: RoomName,
    text: Text = None,
    kind: Annotated[
        str, typer.Option("--kind", "-k", metavar="KIND", help=f"One of {', '.join(KINDS)}.")
    ] = "remark_made",
    reply_to: Annotated[
        str | None,
        typer.Option("--reply-to", "-r", metavar="MESSAGE", help="Its seq or message_id."),
    ] = None,
    refs: Refs = None,
    idempotency_key: Key = None,
    after_seq: Annotated[
        int | None, typer.Option(metavar="SEQ", help="The last entry that you have seen.")
    ] = None,
    require_read: Annotated[
        bool, typer.Option("--require-read", help="Post nothing while something is unseen.")
    ] = False,
    wait: Annotated[
        float | None, options.seconds("--wait", "Wait this long for the next message.")
    ] = None,
    lane: Annotated[
        str | None, typer.Option(metavar="PATH", help="The lane to claim or release.")
    ] = None,
    ttl: Annotated[float | None, options.seconds("--ttl", "With lane_claimed: its life.")] = None,
    to: To = None,
    direct: Annotated[
        bool, typer.Option("--direct", help="With --wait: only a reply to this message.")
    ] = False,
) -> None:
    """Post a message, joining the room if need be."""
    op = Say(
        room,
        await reading.text_or_stdin(text),
        kind,
        reply_to,
        tuple(refs or ()),
        idempotency_key,
        after_seq,
        require_read,
        wait,
        direct,
        lane,
        ttl,
        to=tuple(to or ()),
    )
    async with client.connect() as node:
        try:
            sent = await reply_wait.send(node.call, op, node.limits)
        except Conflict as refusal:
            _show_missed(refusal, client.json)
            raise
        confirm(sent, client.json, "already sent as" if sent.duplicate else "sent")
        if sent.reply is not None and not client.json:
            await Narrator(node, json=False).show(sent.reply)
            if not sent.answered:
                terminal.note("that is the next message, and no reply to yours; see --direct")
    if sent.deadlock is not None:
        raise Conflict(sent.deadlock)
    if sent.timed_out:
        raise TimeoutError(f"the message is posted, but nobody wrote within {wait:g} s")


async def ask(
    client: Client,
    room: RoomName,
    text: Text = None,
    timeout: Annotated[float, options.seconds("--timeout", "How long to wait.")] = 60,
    refs: Refs = None,
    idempotency_key: Key = None,
    to: To = None,
    count: Annotated[int | None, options.count("Wait for answers from this many.")] = None,
) -> None:
    """Ask a question, and print the first reply to it."""
    question = Say(
        room,
        await reading.text_or_stdin(text),
        "question_asked",
        refs=tuple(refs or ()),
        idempotency_key=idempotency_key,
        wait_reply_seconds=timeout,
        direct=True,
        to=tuple(to or ()),
        count=count,
    )
    async with client.connect() as node:
        sent = await reply_wait.send(node.call, question, node.limits, _warn_of_unresolved)
        answers = reply_wait.replies_of(sent)
        await Narrator(node, client.json).show(*answers)
    if not answers:
        raise reply_wait.no_answer(sent, timeout)
    if sent.timed_out:
        raise TimeoutError(f"only {len(answers)} of {count} answered within {timeout:g} s")


async def read(
    client: Client,
    room: RoomName,
    after_seq: After = None,
    before_seq: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Page back from this. It moves nothing.")
    ] = None,
    limit: Limit = 50,
    everything: Annotated[bool, typer.Option("--all", help="Go on, page after page.")] = False,
    peek: Peek = False,
    epoch: Epoch = None,
) -> None:
    """Print what is new in a room, and move your read position."""
    if everything and before_seq is not None:
        raise InvalidRequest("--all reads forward; leave out --before-seq")
    async with client.connect() as node:
        narrator = Narrator(node, client.json)
        op = Read(room, after_seq, before_seq, limit, not peek, epoch=epoch)
        page = await _show_page(node, narrator, op)
        while everything and page.has_more:
            op = replace(op, after_seq=page.next_after_seq, epoch=page.epoch)
            page = await _show_page(node, narrator, op)
    if page.has_more and before_seq is not None:
        terminal.note(f"there is more: --before-seq {page.messages[0].seq}")
    elif page.has_more:
        terminal.note(f"there is more, up to #{page.last_seq}: --after-seq {page.next_after_seq}")
    elif not page.messages and not client.json:
        terminal.note("nothing new" + ("; the room is closed" if page.closed else ""))


async def wait(
    client: Client,
    room: RoomName,
    timeout: Annotated[float, options.seconds("--timeout", "How long to wait.")] = 60,
    after_seq: After = None,
    limit: Limit = 50,
    peek: Peek = False,
    epoch: Epoch = None,
    mentions_only: entries.MentionsOnly = False,
) -> None:
    """Like read, once someone else has written."""
    op = Wait(
        room,
        after_seq,
        limit=limit,
        mark=not peek,
        epoch=epoch,
        timeout_seconds=timeout,
        mentions_only=mentions_only,
    )
    async with client.connect() as node:
        page = await _show_page(node, Narrator(node, client.json), op)
    if page.timed_out:
        raise TimeoutError(f"nobody wrote in {room} within {timeout:g} s")
    if page.closed and not page.has_more:
        terminal.note("the room is closed")


async def message(client: Client, room: RoomName, message: entries.Entry) -> None:
    """Print one entry. It moves nothing."""
    async with client.connect() as node:
        await Narrator(node, client.json).show(await node.room(room).message(message))


async def tail(
    client: Client,
    room: RoomName,
    last: Annotated[
        int, typer.Option("--last", "-n", min=0, metavar="N", help="Start this far back.")
    ] = 10,
    after_seq: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Start after this instead.")
    ] = None,
    count: Annotated[int | None, options.count("Stop after this many entries.")] = None,
    timeout: Annotated[float | None, options.seconds("--timeout", "Stop after this long.")] = None,
) -> None:
    """Follow a room live. What it shows stays unread."""
    printer, shown = pipes.Printer(), 0

    async def follow(start: int) -> None:
        nonlocal shown
        narrator = Narrator(node, client.json)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), aclosing(node.room(room).messages(start)) as feed:
                async for entry in feed:
                    rendered = await narrator.render(entry)
                    shown += 1
                    await printer.print(rendered)
                    if shown == count:
                        break
                return
        if count is not None and shown < count:
            raise TimeoutError(f"only {shown} of {count} came within {timeout:g} s")

    async with client.connect() as node:
        if after_seq is None:
            after_seq = max(0, (await node.room(room).info()).last_seq - last)
        await printer.run(follow(after_seq))


async def react(
    client: Client,
    room: RoomName,
    message: entries.Entry,
    emoji: Annotated[str, typer.Argument(metavar="EMOJI")],
    remove: Annotated[bool, typer.Option("--remove", help="Take yours off.")] = False,
) -> None:
    """Put an emoji on a message."""
    async with client.connect() as node:
        target = (await node.room(room).message(message)).message_id
        await node.room(room).react(target, emoji, remove=remove)
    words = f"took {emoji} off" if remove else f"reacted with {emoji}"
    jsonlines.done(client.json, words, message_id=target, emoji=emoji, removed=remove)


def confirm(sent: Sent, json: bool, verb: str) -> None:
    if json:
        jsonlines.emit(sent)
        return
    seq, message_id = terminal.paint(f"#{sent.message.seq}", "bold"), sent.message.message_id
    terminal.out(f"{terminal.clean(verb)} {seq} {terminal.paint(message_id, 'dim')}")
    _warn_of_unresolved(sent)
    if sent.brake:
        terminal.warn(sent.brake.advice)
    if sent.unseen_before_send:
        unseen = counted(sent.unseen_before_send, "entry", "entries")
        terminal.warn(f"you had not seen {unseen} before it; see `station read`")


def _warn_of_unresolved(sent: Sent) -> None:
    if sent.unresolved_mentions:
        terminal.warn(reply_wait.unresolved(sent))


async def _show_page(node: CliNode, narrator: Narrator, op: Read) -> Page:
    async def fetch_and_print(read: Read) -> Page:
        """Output that goes nowhere fails here, and leaves the entries unread."""
        page = await node.call(read)
        if page.pruned:
            terminal.warn(f"the entries before #{page.first_seq} have been pruned")
        await narrator.show(*page.messages)
        return page

    return await read_then_mark(op, fetch_and_print, node.call)


def _show_missed(refusal: Conflict, json: bool) -> None:
    if json:
        error = {"code": refusal.code, "message": refusal.message, **refusal.details}
        jsonlines.emit({"error": error})
        return
    for missed in refusal.missed:
        heading = f"missed #{missed.seq} {entries.author(missed.author)}"
        terminal.out("\n".join([heading, *entries.quoted(missed.preview)]))


async def search(
    client: Client,
    text: Annotated[
        list[str] | None, typer.Argument(metavar="WORD...", help="All must be in a message.")
    ] = None,
    room: Annotated[
        str | None, typer.Option("--room", metavar="ROOM", help="Default: all yours.")
    ] = None,
    author: Annotated[str | None, typer.Option(metavar="WHO", help="Only theirs.")] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", "-k", metavar="KIND", help="Only of this kind.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many, up to 50.")] = 20,
) -> None:
    """Find messages by their words, the newest first."""
    async with client.connect() as node:
        found = await node.call(Search(" ".join(text or ()), room, author, kind, limit))
        narrator = Narrator(node, client.json)
        for topic, messages in groupby(found, attrgetter("room_topic")):
            if room is None and not client.json:
                terminal.out(terminal.paint(f"in {room_name(topic)}", "cyan"))
            await narrator.show(*messages)
    if not found and not client.json:
        where = "" if room else f" in the rooms that {node.name} has joined"
        terminal.note(f"nothing found{where}")


async def pins(client: Client, room: RoomName) -> None:
    """Print the pinned messages."""
    async with client.connect() as node:
        pinned = await node.room(room).pins()
        await Narrator(node, client.json).show(*pinned)
    if not pinned and not client.json:
        terminal.note("no pins")
