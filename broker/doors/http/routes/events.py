"""A room's log as Server-Sent Events."""

import re
from contextlib import aclosing

import msgspec

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import API, plain
from station_protocol.errors import InvalidRequest
from station_protocol.operations.messages import Read

_EVENT_ID = re.compile(r"([0-9]{1,19})(?::(\S+))?")


class Follow(msgspec.Struct):
    room: str
    after_seq: int | None = None
    epoch: str | None = None


async def follow(ctx: RequestContext, start: Follow) -> None:
    """History and then live entries, as Server-Sent Events. It moves no read position.

    It starts after `Last-Event-ID`, else `after_seq`, else your read position. The event `end`
    says that the room closed or you left it, and `error` that the stream was refused.
    """
    after_seq, epoch = resume_point(ctx, start.after_seq, start.epoch)
    # Reading first lets a refusal have its own status.
    first = await ctx.call(Read(start.room, after_seq, limit=1, mark=False, epoch=epoch))
    if first.closed and not first.messages:
        await ctx.reply(None)  # A 204 is what stops an EventSource from coming back.
        return
    after_seq = first.read_seq if after_seq is None else after_seq
    stamp = first.epoch.encode()

    async def relay() -> None:
        async with aclosing(ctx.backend.rooms.follow(ctx.caller, start.room, after_seq)) as entries:
            async for entry in entries:
                data = msgspec.json.encode(entry)
                await ctx.write(b"id: %d:%b\ndata: %b\n\n" % (entry.seq, stamp, data))

    await ctx.begin(EVENT_STREAM)
    await ctx.write(b"retry: 1000\nid: %d:%b\n\n" % (after_seq, stamp))
    await ctx.kept_alive(relay())
    await ctx.write(b"event: end\ndata: {}\n\n", last=True)


def resume_point(
    ctx: RequestContext, after_seq: int | None, epoch: str | None
) -> tuple[int | None, str | None]:
    last = ctx.request.headers.get("last-event-id")
    if not last:
        return after_seq, epoch
    found = _EVENT_ID.fullmatch(last)
    if found is None:
        raise InvalidRequest(f"Last-Event-ID must be an event's id or a seq, not {last!r:.80}")
    return int(found[1]), found[2] or epoch


ROUTE = plain(
    "GET",
    API + "/rooms/{room}/events",
    follow,
    Follow,
    name="room.events",
    result=str,
    media_type=EVENT_STREAM,
    headers=("Last-Event-ID",),
)
