"""Saying, reading, waiting and searching."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from msgspec.structs import asdict, replace

from broker.client.rooms import reply_wait
from broker.doors.mcp import brief, pages
from broker.doors.mcp.gateway import Gateway
from broker.doors.mcp.results import PAGE_BYTES, Form, Result, fields, fitted, size
from broker.doors.mcp.tools.base import Entry, Tool, note
from station_protocol.arguments import check_whole, room_name
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations import messages, presence, rooms, work
from station_protocol.operations.base import Operation

WAIT_SECONDS = 45
"""Some hosts end a call after 60 s."""
_EXCERPT_CHARS = 400


class SendMessage(Tool, frozen=True):
    """Post a remark, joining the room if need be. @name mentions a member. after_seq: the last
    seq that you have read; require_read refuses the send if anything after it is unseen.
    """

    tool = "send_message"
    renamed: ClassVar[Mapping[str, str]] = {"text": "body", "in_reply_to": "reply_to"}
    room: str
    body: str
    idempotency_key: str | None = None
    reply_to: Annotated[Entry, note("A seq or message_id.")] | None = None
    after_seq: int | None = None
    require_read: bool = False

    async def run(self, gateway: Gateway, form: Form) -> Result:
        options = asdict(self)
        room, body, reply_to = options.pop("room"), options.pop("body"), options.pop("reply_to")
        return await _say(gateway, form, messages.Say(room, body, in_reply_to=reply_to, **options))


class Say(Tool, frozen=True):
    """Ask (question_asked, with to), answer, or finish a task. Give in_reply_to (a seq) with
    answer_given, result_reported (to the task), claim_confirmed and claim_disputed (to the result).
    A result needs evidence (a commit, a count like 12/12, a URL); a confirmation must repeat it.
    """

    tool = "mesh_say"
    room_topic: str
    text: str
    kind: messages.Kind = "remark_made"
    in_reply_to: Entry | None = None
    refs: Annotated[tuple[str, ...], note("Ids from mesh_put.")] = ()
    wait_reply_seconds: Annotated[float, note("45 suits every host.")] | None = None
    idempotency_key: str | None = None
    after_seq: int | None = None
    require_read: bool = False
    lane: str | None = None
    ttl: float | None = None
    to: Annotated[tuple[str, ...], note("Who is asked.")] = ()
    direct: Annotated[bool, note("Wait only for a reply to this.")] = False
    count: Annotated[int, note("Wait for this many to reply.")] | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        options = asdict(self)
        return await _say(gateway, form, messages.Say(options.pop("room_topic"), **options))


class GiveTask(Tool, frozen=True):
    """Give a task to the members in `to`. It wakes them, and their result or failure wakes you."""

    tool = "mesh_give_task"

    room: str
    to: tuple[str, ...]
    text: str
    refs: tuple[str, ...] = ()
    idempotency_key: str | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return await _say(gateway, form, messages.Say(kind="task_handed_over", **asdict(self)))


class Lane(Tool, frozen=True):
    """Claim a repo path before you edit it, so that nobody else does; release it when you stop."""

    tool = "mesh_lane"

    room: str
    lane: Annotated[str, note("A file or directory, like src/api.")]
    release: bool = False
    ttl: Annotated[float, note("Seconds until it lapses.")] | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        kind, ttl = ("lane_released", None) if self.release else ("lane_claimed", self.ttl)
        return await _say(gateway, form, messages.Say(self.room, "", kind, lane=self.lane, ttl=ttl))


class React(Tool, frozen=True):
    """Put an emoji on a message (id: its seq). It wakes nobody: use it for thanks and OKs."""

    tool = "mesh_react"
    room: str
    id: Entry
    emoji: str
    remove: bool = False

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(messages.React(self.room, self.id, self.emoji, self.remove))
        return form.receipt("done", emoji=self.emoji, removed=self.remove)


class Redact(Tool, frozen=True):
    """Erase a message of yours for good, such as a leaked secret."""

    tool = "mesh_redact"
    destructive = True
    room: str
    id: Entry

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(messages.Redact(self.room, self.id))
        return form.receipt("redacted", redacted=self.id)


class ReadMessages(Tool, frozen=True):
    """Read on from after_seq or your read position, which moves; or look back from before_seq."""

    tool = "read_messages"
    read_only = True
    room: str
    after_seq: int | None = None
    before_seq: int | None = None
    limit: int = 50
    offset: int = 0

    async def run(self, gateway: Gateway, form: Form) -> Result:
        check_whole(self.offset, "offset")
        read = messages.Read(self.room, self.after_seq, self.before_seq, self.limit)
        return (await pages.read(gateway, form, read, self.offset))[1]


class WaitForMessages(Tool, frozen=True):
    """Wait until someone writes; after a time-out, call again. With room it reads a page. Without,
    it watches all your rooms and rings, and says where to read.
    """

    tool = "wait_for_messages"
    read_only = True
    room: str | None = None
    after_seq: int | None = None
    timeout_seconds: float = WAIT_SECONDS
    mentions_only: bool = False

    async def run(self, gateway: Gateway, form: Form) -> Result:
        if self.room is not None:
            return await _wait(
                gateway, form, messages.Wait(**asdict(self), skip_joins=form.is_brief)
            )
        if self.after_seq:
            raise InvalidRequest("after_seq counts within one room; give room too, or neither")
        wait = work.WaitAny(self.timeout_seconds, {}, False, self.mentions_only, form.is_brief)
        activity = await gateway.call(wait)
        result = form.of(activity)
        if isinstance(result, str):
            told = [ring for ring in activity.rings if brief.render(ring) in result]
        else:
            told = activity.rings[: len(result["rings"])]
        if outcomes := presence.outcomes_among(told):
            with suppress(StationError, TimeoutError):  # Then the next wait tells them again.
                await pages.mark(gateway, presence.MarkOutcomes(outcomes))
        return result


async def _wait(gateway: Gateway, form: Form, wait: messages.Wait) -> Result:
    """A host may abandon a wait without a word. So what comes late stays pending, if it is a
    mention, until the agent shows that it has it.
    """
    wait.check(gateway.limits)
    page, result = await pages.read(gateway, form, replace(wait, timeout_seconds=0))
    if page.timed_out and wait.timeout_seconds:
        _, result = await pages.read(gateway, form, wait, unconfirmed=True)
    return result


async def _say(gateway: Gateway, form: Form, say: messages.Say) -> Result:
    sent = await reply_wait.send(gateway.call, say, gateway.limits)
    if form.is_brief:
        return await _in_brief(gateway, form, sent)
    result = fields(sent)
    if sent.reply is not None and size(result) > PAGE_BYTES:
        # The agent knows what it wrote, and must get the reply whole.
        result["message"] |= {"text": sent.message.preview, "text_shortened": True}
    return fitted(result) if sent.replies else result


async def _in_brief(gateway: Gateway, form: Form, sent: messages.Sent) -> str:
    replies = sent.replies or [*filter(None, [sent.reply])]
    blocks = await pages.fitting(gateway, replies, form)
    form.shown.update((each.room_topic, each.seq) for each in replies[: len(blocks)])
    endings = {
        "that is the next message, and no reply to yours": replies and not sent.answered,
        f"and {len(replies) - len(blocks)} more: read_messages has them": replies[len(blocks) :],
        f"timed out{'' if replies else ' with no reply'}": sent.timed_out,
        brief.quoted(sent.deadlock or sent.warning or ""): sent.deadlock or sent.warning,
    }
    ending = [line for line, holds in endings.items() if holds]
    return "\n".join([brief.receipt(sent), *blocks, *ending])


class Search(Tool, frozen=True):
    """Find the newest messages that hold every word of query (whole words, no operators), in one
    room or all of yours. Far cheaper than reading history.
    """

    tool = "mesh_search"
    read_only = True
    renamed: ClassVar[Mapping[str, str]] = {"text": "query"}
    query: str = ""
    room: str | None = None
    author: str | None = None
    kind: str | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        op = messages.Search(self.query, self.room, self.author, self.kind)
        found = await gateway.call(op)
        if not form.is_brief:
            return form.of(found, "messages")
        hits = brief.Section("", [self._hit(each) for each in found], rest="add a word")
        full = "\nthere may be older ones: add a word" * (len(found) == op.limit)
        return brief.fitted([], [hits]) + full or "nothing found"

    def _hit(self, message: Message) -> str:
        places = (message.text.lower().find(word) for word in self.query.lower().split())
        text = brief.excerpt(message.text, max(places, default=0), _EXCERPT_CHARS)
        room = "" if self.room else f"{room_name(message.room_topic)} "
        return room + brief.entry(replace(message, text=text))


class Steer(Tool, frozen=True):
    """Pin or unpin a message (by seq) at the top of a room's state, change its purpose, or lower
    how many messages agents may send with no word from a person.
    """

    tool = "mesh_steer"
    room: str
    pin: Entry | None = None
    unpin: Entry | None = None
    purpose: str | None = None
    budget: int | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        asked: dict[str, Operation[Any]] = {}
        if self.pin is not None:
            asked["pin"] = messages.Pin(self.room, self.pin)
        if self.unpin is not None:
            asked["unpin"] = messages.Pin(self.room, self.unpin, remove=True)
        if self.purpose is not None:
            asked["purpose"] = rooms.SetPurpose(self.room, self.purpose)
        if self.budget is not None:
            asked["budget"] = rooms.SetBudget(self.room, self.budget)
        if not asked:
            raise InvalidRequest("give pin, unpin, purpose or budget")
        for op in asked.values():
            await gateway.call(op)
        return form.receipt("done", done=list(asked))
