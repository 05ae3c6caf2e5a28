"""Saying, reading, waiting and searching."""

from contextlib import suppress
from typing import Annotated, Any

from msgspec.structs import replace

from broker.client.rooms import reply_wait
from broker.doors.mcp import brief, pages
from broker.doors.mcp.call import PAGE_BYTES, Call, Result, fields, fitted, size
from broker.doors.mcp.tools.base import Entry, note, tool
from station_protocol.arguments import check_whole, room_name
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations import messages, presence, rooms, work
from station_protocol.operations.base import Operation

WAIT_SECONDS = 45
"""Some hosts end a call after 60 s."""
_EXCERPT_CHARS = 400


@tool("send_message", renamed={"text": "body", "in_reply_to": "reply_to"})
async def send_message(
    call: Call,
    room: str,
    body: str,
    idempotency_key: str | None = None,
    reply_to: Annotated[Entry, note("A seq or message_id.")] | None = None,
    after_seq: int | None = None,
    require_read: bool = False,
) -> Result:
    """Post a remark, joining the room if need be. @name mentions a member. after_seq: the last
    seq that you have read; require_read refuses the send if anything after it is unseen.
    """
    op = messages.Say(room, body, "remark_made", reply_to, (), idempotency_key, after_seq)
    return await _say(call, replace(op, require_read=require_read))


@tool("mesh_say")
async def say(
    call: Call,
    room_topic: str,
    text: str,
    kind: messages.Kind = "remark_made",
    in_reply_to: Entry | None = None,
    refs: Annotated[tuple[str, ...], note("Ids from mesh_put.")] = (),
    wait_reply_seconds: Annotated[float, note("45 suits every host.")] | None = None,
    idempotency_key: str | None = None,
    after_seq: int | None = None,
    require_read: bool = False,
    lane: str | None = None,
    ttl: float | None = None,
    to: Annotated[tuple[str, ...], note("Who is asked.")] = (),
    direct: Annotated[bool, note("Wait only for a reply to this.")] = False,
    count: Annotated[int, note("Wait for this many to reply.")] | None = None,
) -> Result:
    """Ask (question_asked, with to), answer, or finish a task. Give in_reply_to (a seq) with
    answer_given, result_reported (to the task), claim_confirmed and claim_disputed (to the result).
    A result needs evidence (a commit, a count like 12/12, a URL); a confirmation must repeat it.
    """
    op = messages.Say(room_topic, text, kind, in_reply_to, refs, idempotency_key, after_seq)
    op = replace(op, require_read=require_read, lane=lane, ttl=ttl, to=to, count=count)
    return await _say(call, replace(op, wait_reply_seconds=wait_reply_seconds, direct=direct))


@tool("mesh_give_task")
async def give_task(
    call: Call,
    room: str,
    to: tuple[str, ...],
    text: str,
    refs: tuple[str, ...] = (),
    idempotency_key: str | None = None,
) -> Result:
    """Give a task to the members in `to`. It wakes them, and their result or failure wakes you."""
    op = messages.Say(room, text, "task_handed_over", None, refs, idempotency_key, to=to)
    return await _say(call, op)


@tool("mesh_lane")
async def lane(
    call: Call,
    room: str,
    lane: Annotated[str, note("A file or directory, like src/api.")],
    release: bool = False,
    ttl: Annotated[float, note("Seconds until it lapses.")] | None = None,
) -> Result:
    """Claim a repo path before you edit it, so that nobody else does; release it when you stop."""
    kind, ttl = ("lane_released", None) if release else ("lane_claimed", ttl)
    return await _say(call, messages.Say(room, "", kind, lane=lane, ttl=ttl))


@tool("mesh_react")
async def react(call: Call, room: str, id: Entry, emoji: str, remove: bool = False) -> Result:
    """Put an emoji on a message (id: its seq). It wakes nobody: use it for thanks and OKs."""
    await call.perform(messages.React(room, id, emoji, remove))
    return call.receipt("done", emoji=emoji, removed=remove)


@tool("mesh_redact", destructive=True)
async def redact(call: Call, room: str, id: Entry) -> Result:
    """Erase a message of yours for good, such as a leaked secret."""
    await call.perform(messages.Redact(room, id))
    return call.receipt("redacted", redacted=id)


@tool("read_messages", read_only=True)
async def read_messages(
    call: Call,
    room: str,
    after_seq: int | None = None,
    before_seq: int | None = None,
    limit: int = 50,
    offset: int = 0,
) -> Result:
    """Read on from after_seq or your read position, which moves; or look back from before_seq."""
    check_whole(offset, "offset")
    read = messages.Read(room, after_seq, before_seq, limit)
    return (await pages.read(call, read, offset))[1]


@tool("wait_for_messages", read_only=True)
async def wait_for_messages(
    call: Call,
    room: str | None = None,
    after_seq: int | None = None,
    timeout_seconds: float = WAIT_SECONDS,
    mentions_only: bool = False,
) -> Result:
    """Wait until someone writes; after a time-out, call again. With room it reads a page. Without,
    it watches all your rooms and rings, and says where to read.
    """
    if room is not None:
        op = messages.Wait(room, after_seq, timeout_seconds=timeout_seconds)
        return await _wait(call, replace(op, mentions_only=mentions_only, skip_joins=call.is_brief))
    if after_seq:
        raise InvalidRequest("after_seq counts within one room; give room too, or neither")
    wait = work.WaitAny(timeout_seconds, {}, False, mentions_only, call.is_brief)
    activity = await call.perform(wait)
    result = call.result(activity)
    if isinstance(result, str):
        told = [ring for ring in activity.rings if brief.render(ring) in result]
    else:
        told = activity.rings[: len(result["rings"])]
    if outcomes := presence.outcomes_among(told):
        with suppress(StationError, TimeoutError):  # Then the next wait tells them again.
            await pages.mark(call, presence.MarkOutcomes(outcomes))
    return result


async def _wait(call: Call, wait: messages.Wait) -> Result:
    """A host may abandon a wait without a word. So what comes late stays pending, if it is a
    mention, until the agent shows that it has it.
    """
    wait.check(call.gateway.limits)
    page, result = await pages.read(call, replace(wait, timeout_seconds=0))
    if page.timed_out and wait.timeout_seconds:
        _, result = await pages.read(call, wait, unconfirmed=True)
    return result


async def _say(call: Call, say: messages.Say) -> Result:
    sent = await reply_wait.send(call.perform, say, call.gateway.limits)
    if call.is_brief:
        return await _in_brief(call, sent)
    result = fields(sent)
    if sent.reply is not None and size(result) > PAGE_BYTES:
        # The agent knows what it wrote, and must get the reply whole.
        result["message"] |= {"text": sent.message.preview, "text_shortened": True}
    return fitted(result) if sent.replies else result


async def _in_brief(call: Call, sent: messages.Sent) -> str:
    replies = sent.replies or [*filter(None, [sent.reply])]
    blocks = await pages.fitting(call, replies)
    call.shown.update((each.room_topic, each.seq) for each in replies[: len(blocks)])
    endings = {
        "that is the next message, and no reply to yours": replies and not sent.answered,
        f"and {len(replies) - len(blocks)} more: read_messages has them": replies[len(blocks) :],
        f"timed out{'' if replies else ' with no reply'}": sent.timed_out,
        brief.quoted(sent.deadlock or sent.warning or ""): sent.deadlock or sent.warning,
    }
    ending = [line for line, holds in endings.items() if holds]
    return "\n".join([brief.receipt(sent), *blocks, *ending])


@tool("mesh_search", read_only=True, renamed={"text": "query"})
async def search(
    call: Call,
    query: str = "",
    room: str | None = None,
    author: str | None = None,
    kind: str | None = None,
) -> Result:
    """Find the newest messages that hold every word of query (whole words, no operators), in one
    room or all of yours. Far cheaper than reading history.
    """
    op = messages.Search(query, room, author, kind)
    found = await call.perform(op)
    if not call.is_brief:
        return call.result(found, "messages")
    hits = brief.Section("", [_hit(each, op) for each in found], rest="add a word")
    full = "\nthere may be older ones: add a word" * (len(found) == op.limit)
    return brief.fitted([], [hits]) + full or "nothing found"


def _hit(message: Message, op: messages.Search) -> str:
    places = (message.text.lower().find(word) for word in op.text.lower().split())
    text = brief.excerpt(message.text, max(places, default=0), _EXCERPT_CHARS)
    room = "" if op.room else f"{room_name(message.room_topic)} "
    return room + brief.entry(replace(message, text=text))


@tool("mesh_steer")
async def steer(
    call: Call,
    room: str,
    pin: Entry | None = None,
    unpin: Entry | None = None,
    purpose: str | None = None,
    budget: int | None = None,
) -> Result:
    """Pin or unpin a message (by seq) at the top of a room's state, change its purpose, or lower
    how many messages agents may send with no word from a person.
    """
    asked: dict[str, Operation[Any]] = {}
    if pin is not None:
        asked["pin"] = messages.Pin(room, pin)
    if unpin is not None:
        asked["unpin"] = messages.Pin(room, unpin, remove=True)
    if purpose is not None:
        asked["purpose"] = rooms.SetPurpose(room, purpose)
    if budget is not None:
        asked["budget"] = rooms.SetBudget(room, budget)
    if not asked:
        raise InvalidRequest("give pin, unpin, purpose or budget")
    for op in asked.values():
        await call.perform(op)
    return call.receipt("done", done=list(asked))
