"""Saying, reading and waiting."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, ClassVar

from msgspec.structs import asdict, replace

from broker.client import reply_wait
from broker.mcp.gateway import Gateway
from broker.mcp.results import PAGE_BYTES, Fields, fields, fitted, size
from broker.mcp.tools.base import Entry, RoomName, Tool, note
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations import messages, presence, work
from station_protocol.operations.base import Operation, R
from station_protocol.reading import read_then_mark

WAIT_SECONDS = 45
"""Some hosts end a call after 60 s."""
_MARK_SECONDS = 3

RetryKey = Annotated[str, note("Any string of yours. Repeating it returns the original message.")]
LastSeen = Annotated[int, note("The last seq that you have read in this room.")]
RequireRead = Annotated[bool, note("Refuse to send while anything is unseen, and list it.")]


class SendMessage(Tool, frozen=True):
    """Post a remark in a room, joining it if need be. @name mentions a member.
    Returns: message, duplicate, unseen_before_send (above 0: read, then correct yourself),
    unresolved_mentions.
    """

    tool = "send_message"
    renamed: ClassVar[Mapping[str, str]] = {"text": "body", "in_reply_to": "reply_to"}
    room: RoomName
    body: str
    idempotency_key: RetryKey | None = None
    reply_to: Entry | None = None
    after_seq: LastSeen | None = None
    require_read: RequireRead = False

    async def run(self, gateway: Gateway) -> Fields:
        options = asdict(self)
        room, body, reply_to = options.pop("room"), options.pop("body"), options.pop("reply_to")
        return await _say(gateway, messages.Say(room, body, in_reply_to=reply_to, **options))


class Say(Tool, frozen=True):
    """Post a message of any kind, and if you like wait for the next message from someone else.
    Pairs (the second needs in_reply_to): question_asked > answer_given; task_handed_over >
    result_reported > claim_confirmed or claim_disputed; lane_claimed > lane_released.
    Returns: as send_message; after a wait also reply, or timed_out.
    """

    tool = "mesh_say"
    room_topic: RoomName
    text: str
    kind: messages.Kind = "remark_made"
    in_reply_to: Entry | None = None
    refs: Annotated[tuple[str, ...], note("Artifact ids from mesh_put.")] = ()
    wait_reply_seconds: Annotated[float, note("45 suits every host; at most 3600.")] | None = None
    idempotency_key: RetryKey | None = None
    after_seq: LastSeen | None = None
    require_read: RequireRead = False
    lane: Annotated[str, note("The path to claim or release, as src/api.")] | None = None
    ttl: Annotated[float, note("With lane_claimed: seconds until it lapses.")] | None = None
    to: Annotated[tuple[str, ...], note("Who is asked or given the task.")] = ()
    direct: Annotated[bool, note("Wait only for a reply to this message.")] = False
    count: Annotated[int, note("Wait for replies from this many.")] | None = None

    async def run(self, gateway: Gateway) -> Fields:
        options = asdict(self)
        return await _say(gateway, messages.Say(options.pop("room_topic"), **options))


class ReadMessages(Tool, frozen=True):
    """Read a room from after_seq, or from your read position, which moves on. Never blocks.
    Returns: messages, next_after_seq (your next after_seq), has_more (read again), last_seq.
    """

    tool = "read_messages"
    read_only = True
    room: RoomName
    after_seq: LastSeen | None = None
    before_seq: Annotated[int, note("Look back from this seq; moves nothing.")] | None = None
    limit: Annotated[int, note("At most 200.")] = 50

    async def run(self, gateway: Gateway) -> Fields:
        return await _read(gateway, messages.Read(**asdict(self)))


class WaitForMessages(Tool, frozen=True):
    """Wait until someone else writes. After timed_out, call it again.
    With room: returns a page, as read_messages does.
    Without: watches all your rooms and rings, and returns rooms (each with the after_seq to give
    read_messages; they stay unread until you do) and rings.
    """

    tool = "wait_for_messages"
    read_only = True
    room: RoomName | None = None
    after_seq: LastSeen | None = None
    timeout_seconds: Annotated[float, note("Up to 3600, if your host waits.")] = WAIT_SECONDS

    async def run(self, gateway: Gateway) -> Fields:
        if self.room is not None:
            return await _read(gateway, messages.Wait(**asdict(self)))
        if self.after_seq is not None:
            raise InvalidRequest("after_seq counts within one room; give room too, or neither")
        activity = await gateway.call(work.WaitAny(self.timeout_seconds, mark=False))
        result = fitted(activity)
        if outcomes := presence.outcomes_among(activity.rings[: len(result.get("rings", ()))]):
            with suppress(StationError, TimeoutError):  # Then the next wait tells them again.
                await _mark(gateway, presence.MarkOutcomes(outcomes))
        return result


async def _say(gateway: Gateway, say: messages.Say) -> Fields:
    sent = await reply_wait.send(gateway.call, say, gateway.limits)
    result = fields(sent)
    if sent.reply is not None and size(result) > PAGE_BYTES:
        # The agent knows what it wrote, and must get the reply whole.
        result["message"] |= {"text": sent.message.preview, "text_shortened": True}
    return fitted(result) if sent.replies else result


async def _read(gateway: Gateway, read: messages.Read) -> Fields:
    read = replace(read, max_bytes=PAGE_BYTES)
    return fields(await read_then_mark(read, gateway.call, partial(_mark, gateway)))


async def _mark(gateway: Gateway, mark: Operation[R]) -> R:
    async with asyncio.timeout(_MARK_SECONDS):
        return await gateway.call(mark)
