"""Saying something and waiting for its reply, for the library, the command line and MCP."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic, time

from msgspec.structs import replace

from broker.client.rooms.positions import GRACE_SECONDS
from station_protocol.arguments import room_name
from station_protocol.envelope import Message, fresh_id
from station_protocol.errors import Conflict, Forbidden, NotFound, Unavailable, Unreachable
from station_protocol.limits import Limits
from station_protocol.operations.messages import Say, Sent, left_before_a_reply

Call = Callable[[Say], Awaitable[Sent]]
OnSent = Callable[[Sent], None] | None

_PAUSE_SECONDS = 0.25
_LATE_SECONDS = 0.5
"""How long after the deadline the station's word that nobody replied is still waited for."""


async def send(call: Call, say: Say, limits: Limits, on_sent: OnSent = None) -> Sent:
    """Cancelling leaves the message posted or not, and frees the wait."""
    now, seconds = int(time() * 1000), say.wait_reply_seconds
    say = replace(say, message_id=fresh_id(now), sent_at=now)
    if not seconds:
        return _as_first_try(await call(say), say)
    say.check(limits)
    deadline = monotonic() + seconds
    try:
        # Posted first, so that a station which goes away cannot leave the send in doubt.
        async with asyncio.timeout(seconds + GRACE_SECONDS):
            sent = _as_first_try(await call(replace(say, wait_reply_seconds=None)), say)
    except TimeoutError:
        raise Unreachable(
            f"the station did not answer in {seconds:g} s, and the message may or may not have "
            "been posted; a send with an idempotency_key is safe to repeat"
        ) from None
    if on_sent is not None:
        on_sent(sent)
    repeat = replace(say, message_id=sent.message.message_id, epoch=sent.epoch)
    return await _outcome(call, repeat, sent, deadline)


def replies_of(sent: Sent) -> list[Message]:
    """For a caller that wants the replies alone, a deadlock is an error."""
    if sent.deadlock is not None:
        raise Conflict(sent.deadlock, reason="deadlock", message_id=sent.message.message_id)
    return sent.replies or ([] if sent.reply is None else [sent.reply])


def no_answer(sent: Sent, seconds: float) -> TimeoutError:
    room = room_name(sent.message.room_topic)
    why = f"; {unresolved(sent)}" if sent.unresolved_mentions else ""
    return TimeoutError(f"nobody answered in {room!r} within {seconds:g} s{why}")


def unresolved(sent: Sent) -> str:
    return f"no member is called {', '.join(sent.unresolved_mentions)}"


def _as_first_try(sent: Sent, say: Say) -> Sent:
    """Our own repeat after a lost link is still the caller's first try."""
    ours = sent.duplicate and sent.message.message_id == say.message_id
    return replace(sent, duplicate=False) if ours else sent


async def _outcome(call: Call, repeat: Say, sent: Sent, deadline: float) -> Sent:
    """A repeat posts nothing. The station looks for the reply in its log, so none is too fast."""
    while True:
        left = max(deadline - monotonic(), 0.001)
        try:
            async with asyncio.timeout(left + (GRACE_SECONDS if repeat.count else _LATE_SECONDS)):
                ended = await call(replace(repeat, wait_reply_seconds=left))
        except (Forbidden, NotFound):
            raise left_before_a_reply(sent.message) from None
        except (TimeoutError, Unreachable, Unavailable) as error:
            if monotonic() >= deadline:
                why = str(error) or "the station stopped answering"
                return replace(sent, timed_out=True, warning=f"sent, but then: {why}")
            await asyncio.sleep(min(left, _PAUSE_SECONDS))
        else:
            return replace(
                sent.with_reply(ended.reply),
                replies=ended.replies,
                timed_out=ended.timed_out,
                deadlock=ended.deadlock,
                brake=ended.brake,
            )
