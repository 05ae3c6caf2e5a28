"""All the routes. Only those that do more than call an operation are written out."""

from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, ROUTES, derive, derive_the_rest, route
from broker.doors.http.routes import (  # noqa: F401
    artifacts,
    conversation,
    events,
    monitoring,
    page,
    streams,
    topics,
)
from station_protocol.operations import messages
from station_protocol.operations.messages import read_then_mark
from station_protocol.participants import Author

__all__ = ["ROUTES"]


@route(messages.Wait, names={"timeout_seconds": "wait"}, defaults={"timeout_seconds": 0})
async def read_or_wait(ctx: RequestContext, op: messages.Wait) -> messages.Page:
    """Entries after `after_seq` or your read position, or the last ones before `before_seq`.

    With `wait` (seconds), the answer comes once there is something unseen, or empty and
    `timed_out`. A forward read moves your read position, unless `mark` is false or you have gone.
    """
    fields = {field: getattr(op, field) for field in messages.Read.__struct_fields__}
    # Through `ctx.call`, which lets no mark follow once the client has gone.
    return await read_then_mark(
        op if op.timeout_seconds else messages.Read(**fields), ctx.call, ctx.call
    )


@route(f"GET {API}/me", "me")
async def who_am_i(ctx: RequestContext) -> Author:
    """The participant that you speak as."""
    return ctx.caller.author


derive(messages.Say, names={"text": "body", "in_reply_to": "reply_to"})
derive(messages.Transcript, media_type="text/markdown")
derive_the_rest()
