"""Telling an agent, whatever it called, that a person's message or a mention is unread."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from broker.doors.mcp.gateway import Gateway
from station_protocol.arguments import room_name
from station_protocol.envelope import Message
from station_protocol.errors import StationError
from station_protocol.operations.work import PENDING_ITEMS, GetPending, Item

_SECONDS = 2
_NAMED = 3


async def unread(gateway: Gateway, shown: set[tuple[str, int]]) -> str | None:
    """The call has been made, so a failure here must not fail it. Safe to cancel."""
    with suppress(StationError, TimeoutError):
        async with asyncio.timeout(_SECONDS):
            pending = await gateway.call(GetPending(PENDING_ITEMS, mentions_only=True))
        if items := [each for each in pending.mentions if (each.room_topic, each.seq) not in shown]:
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
