"""Saying something, and waiting for its reply."""

import asyncio
from contextlib import ExitStack
from time import monotonic

from msgspec.structs import replace

from broker.client.connection import Connection
from broker.client.feed import Feed
from broker.client.positions import GRACE_SECONDS, Positions
from broker.client.topics import subscribe
from station_protocol.envelope import Message, ends_wait
from station_protocol.errors import Closed, Forbidden, StationError, Unreachable
from station_protocol.operations.messages import DeclareWait, Say, Sent


async def say_and_wait(positions: Positions, say: Say, seconds: float) -> Sent:
    connection, deadline = positions.connection, monotonic() + seconds
    with ExitStack() as cleanup:
        try:
            async with asyncio.timeout(seconds + GRACE_SECONDS):
                await connection.ready(None)
                # Subscribed before the message goes out, so that no reply is too fast.
                subscription = await subscribe(connection, say.room)
                # Not waited for: on a silent link that would hold up a deadline or a cancel.
                cleanup.callback(lambda: connection.spawn(subscription.close()))
                sent = await positions.call(replace(say, wait_reply_seconds=None))
        except TimeoutError:
            raise Unreachable(
                f"the station did not answer in {seconds:g} s, and the message may or may not have "
                "been posted; a send with an idempotency_key is safe to repeat"
            ) from None
        feed = Feed(
            connection, subscription, sent.message.seq, sent.epoch, current=not sent.duplicate
        )
        left = max(deadline - monotonic(), 0.001)
        sent = await _outcome(connection, feed, sent, say.direct, left)
    return replace(sent, dropped=subscription.dropped)


async def _outcome(
    connection: Connection, feed: Feed, sent: Sent, direct: bool, seconds: float
) -> Sent:
    reply = connection.spawn(_first_reply(feed, sent.message, direct))
    deadlock = connection.spawn(_deadlock(connection, feed, sent, direct, seconds))
    try:
        await asyncio.wait([reply, deadlock], timeout=seconds, return_when="FIRST_COMPLETED")
        if reply.cancelled() or deadlock.cancelled():
            raise connection.error or Closed("the node is closed")
        if reply.done():
            return replace(sent, reply=reply.result())
        if deadlock.done():
            return replace(sent, deadlock=deadlock.result())
        return replace(sent, timed_out=True)
    finally:
        for task in (reply, deadlock):
            if not task.cancel() and not task.cancelled():
                task.exception()  # Seen, even if our own caller has gone.


async def _first_reply(feed: Feed, sent: Message, direct: bool) -> Message:
    while (entry := await feed.next()) is not None:
        if ends_wait(sent, entry, direct):
            return entry
    raise Closed(f"{sent.room_topic} was closed, or you left it, before a reply came")


async def _deadlock(
    connection: Connection, feed: Feed, sent: Sent, direct: bool, seconds: float
) -> str:
    """Tell the station of the wait. Returns only if the station finds that it can never end."""
    message = sent.message
    declared = DeclareWait(message.room_topic, message.message_id, direct, seconds, sent.epoch)
    try:
        if report := await connection.call(declared):
            return report
    except Forbidden:
        feed.left(message.room_topic)
    except (StationError, TimeoutError):
        pass  # Whatever else ends the declaration, the feed meets too, and knows more of.
    return await asyncio.Future[str]()
