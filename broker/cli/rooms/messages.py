"""Saying, reading and searching in a room."""

from contextlib import aclosing
from itertools import groupby
from operator import attrgetter
from typing import Annotated

from msgspec.structs import replace

from broker.cli import jsonlines, pipes, reading, terminal
from broker.cli.client import Client, CliNode
from broker.cli.command import command
from broker.cli.plain import confirms
from broker.cli.quantities import counted
from broker.cli.rooms import entries
from broker.cli.rooms.entries import Narrator
from broker.client.rooms import reply_wait
from station_protocol.arguments import room_name
from station_protocol.envelope import KINDS
from station_protocol.errors import Conflict, InvalidRequest
from station_protocol.operations import messages as ops

_SENDING = {
    "text": "[TEXT]  Default: stdin.",
    "refs": "--ref ID  An artifact, from `station put`. Repeatable.",
    "idempotency_key": "KEY  A repeat with this key posts nothing.",
    "to": "WHO  Who is asked, or given the task. Repeatable.",
}
_READING = {
    "after_seq": "",
    "limit": "N  Entries in a page, up to 200.",
    "mark": "--peek  Leave your read position where it is.",
    "epoch": "",
}


@command(
    "say",
    **_SENDING,
    kind=f"-k KIND  One of {', '.join(KINDS)}.",
    in_reply_to="--reply-to -r MESSAGE  Its seq or message_id.",
    after_seq="SEQ  The last entry that you have seen.",
    require_read="Post nothing while something is unseen.",
    wait_reply_seconds="--wait TIME  Wait this long for the next message.",
    direct="With --wait: only a reply to this message.",
    lane="PATH  The lane to claim or release.",
    ttl="With lane_claimed: its life.",
)
async def say(client: Client, op: ops.Say) -> None:
    """Post a message, joining the room if need be."""
    op, wait = replace(op, text=await reading.text_or_stdin(op.text)), op.wait_reply_seconds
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


@command("ask", **_SENDING, count="-c N  Wait for answers from this many.")
async def ask(
    client: Client, op: ops.Say, timeout: Annotated[float, "How long to wait."] = 60
) -> None:
    """Ask a question, and print the first reply to it."""
    text = await reading.text_or_stdin(op.text)
    op = replace(op, text=text, kind="question_asked", wait_reply_seconds=timeout, direct=True)
    async with client.connect() as node:
        sent = await reply_wait.send(node.call, op, node.limits, _warn_of_unresolved)
        answers = reply_wait.replies_of(sent)
        await Narrator(node, client.json).show(*answers)
    if not answers:
        raise reply_wait.no_answer(sent, timeout)
    if sent.timed_out:
        raise TimeoutError(f"only {len(answers)} of {op.count} answered within {timeout:g} s")


@command("read", **_READING, before_seq="SEQ  Page back from this. It moves nothing.")
async def read(
    client: Client, op: ops.Read, all: Annotated[bool, "Go on, page after page."] = False
) -> None:
    """Print what is new in a room, and move your read position."""
    if all and op.before_seq is not None:
        raise InvalidRequest("--all reads forward; leave out --before-seq")
    async with client.connect() as node:
        narrator = Narrator(node, client.json)
        page = await _show_page(node, narrator, op)
        while all and page.has_more:
            op = replace(op, after_seq=page.next_after_seq, epoch=page.epoch)
            page = await _show_page(node, narrator, op)
    if page.has_more and op.before_seq is not None:
        terminal.note(f"there is more: --before-seq {page.messages[0].seq}")
    elif page.has_more:
        terminal.note(f"there is more, up to #{page.last_seq}: --after-seq {page.next_after_seq}")
    elif not page.messages and not client.json:
        terminal.note("nothing new" + ("; the room is closed" if page.closed else ""))


@command("wait", **_READING, timeout_seconds="", mentions_only="")
async def wait(client: Client, op: ops.Wait) -> None:
    """Like read, once someone else has written."""
    async with client.connect() as node:
        page = await _show_page(node, Narrator(node, client.json), op)
    if page.timed_out:
        raise TimeoutError(f"nobody wrote in {op.room} within {op.timeout_seconds:g} s")
    if page.closed and not page.has_more:
        terminal.note("the room is closed")


@command("message")
async def message(client: Client, op: ops.GetMessage) -> None:
    """Print one entry. It moves nothing."""
    async with client.connect() as node:
        await Narrator(node, client.json).show(await node.call(op))


@command("tail")
async def tail(
    client: Client,
    room: str,
    last: Annotated[int, "-n N  Start this far back.", {"min": 0}] = 10,
    after_seq: Annotated[int | None, "SEQ  Start after this instead."] = None,
    count: int | None = None,
    timeout: float | None = None,
) -> None:
    """Follow a room live. What it shows stays unread."""
    async with client.connect() as node:
        if after_seq is None:
            after_seq = max(0, (await node.room(room).info()).last_seq - last)
        async with aclosing(node.room(room).messages(after_seq)) as feed:
            came = await pipes.follow(feed, Narrator(node, client.json).render, count, timeout)
    if count is not None and came is not None and came < count:
        raise TimeoutError(f"only {came} of {count} came within {timeout:g} s")


@command("react", remove="Take yours off.")
async def react(client: Client, op: ops.React) -> None:
    """Put an emoji on a message."""
    async with client.connect() as node:
        target = (await node.call(ops.GetMessage(op.room, op.message_id))).message_id
        await node.call(replace(op, message_id=target))
    words = f"took {op.emoji} off" if op.remove else f"reacted with {op.emoji}"
    jsonlines.done(client.json, words, message_id=target, emoji=op.emoji, removed=op.remove)


def confirm(sent: ops.Sent, json: bool, verb: str) -> None:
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


def _warn_of_unresolved(sent: ops.Sent) -> None:
    if sent.unresolved_mentions:
        terminal.warn(reply_wait.unresolved(sent))


async def _show_page(node: CliNode, narrator: Narrator, op: ops.Read) -> ops.Page:
    async def fetch_and_print(read: ops.Read) -> ops.Page:
        """Output that goes nowhere fails here, and leaves the entries unread."""
        page = await node.call(read)
        if page.pruned:
            terminal.warn(f"the entries before #{page.first_seq} have been pruned")
        await narrator.show(*page.messages)
        return page

    return await ops.read_then_mark(op, fetch_and_print, node.call)


def _show_missed(refusal: Conflict, json: bool) -> None:
    if json:
        error = {"code": refusal.code, "message": refusal.message, **refusal.details}
        jsonlines.emit({"error": error})
        return
    for missed in refusal.missed:
        heading = f"missed #{missed.seq} {entries.author(missed.author)}"
        terminal.out("\n".join([heading, *entries.quoted(missed.preview)]))


@command(
    "search",
    room="ROOM  Default: all yours.",
    author="WHO  Only theirs.",
    kind="-k KIND  Only of this kind.",
    limit="N  At most this many, up to 50.",
)
async def search(
    client: Client,
    op: ops.Search,
    text: Annotated[tuple[str, ...], "[WORD...]  All must be in a message."] = (),
) -> None:
    """Find messages by their words, the newest first."""
    async with client.connect() as node:
        found = await node.call(replace(op, text=" ".join(text)))
        narrator = Narrator(node, client.json)
        for topic, messages in groupby(found, attrgetter("room_topic")):
            if op.room is None and not client.json:
                terminal.out(terminal.paint(f"in {room_name(topic)}", "cyan"))
            await narrator.show(*messages)
    if not found and not client.json:
        where = "" if op.room else f" in the rooms that {node.name} has joined"
        terminal.note(f"nothing found{where}")


@command("pins")
async def pins(client: Client, op: ops.ListPins) -> None:
    """Print the pinned messages."""
    async with client.connect() as node:
        pinned = await node.call(op)
        await Narrator(node, client.json).show(*pinned)
    if not pinned and not client.json:
        terminal.note("no pins")


confirms(ops.MarkRead, lambda _, seq: (f"read to #{seq}", {"read_seq": seq}))
confirms(ops.Redact, lambda op, _: (f"redacted {op.message_id}", {"redacted": op.message_id}))
confirms(
    ops.Pin, lambda op, _: (f"{'un' * op.remove}pinned {op.message_id}", {"pinned": not op.remove})
)
