"""Asking, and answering those who ask."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from broker.client.connection.session import Session
from broker.client.topics.batches import ReplyBatch, RequestBatch
from broker.client.topics.event import Answer
from broker.transport.link import LinkLost
from station_protocol import frames
from station_protocol.arguments import check_timeout
from station_protocol.errors import StationError, Unreachable
from station_protocol.framing import encode
from station_protocol.limits import ERROR_CHARS
from station_protocol.runs import join_payloads, pack_payload

if TYPE_CHECKING:
    from broker.client.connection.connection import Connection

MOST_REPLIES = 65_536
_NIL = msgspec.Raw(b"\xc0")

Headers = Mapping[str, str] | None


class Replies:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    async def send(self, topic: str, reply_to: bytes, payload: object, headers: Headers) -> None:
        connection = self._connection
        if ">" not in connection.welcome.grants.serve:
            connection.welcome.grants.check_serve(topic)
        outbox, share = connection.outbox, connection.share
        packed, batch = pack_payload(payload, outbox.payload_bytes), outbox.batch
        if headers is None and batch and batch.takes(None, packed) and share.now() < share.due:
            batch.names.append(reply_to)
            batch.payloads.append(packed)
        else:
            checked = None if headers is None else outbox.prepare_headers(headers)
            await outbox.reply(ReplyBatch(outbox.backlog, reply_to, packed, checked), bool(checked))

    async def fail(self, reply_to: bytes, error: BaseException) -> None:
        """Have the asker raise `RemoteError`."""
        kind, message = (
            text[:ERROR_CHARS].encode(errors="replace").decode()
            for text in (type(error).__name__, str(error))
        )
        outbox = self._connection.outbox
        await outbox.reply(ReplyBatch(outbox.backlog, reply_to, _NIL, None, (kind, message)), True)

    def decline(self, reply_to: bytes, reason: frames.Reason) -> None:
        session = self._connection.latest
        if session is not None:
            session.write((encode(frames.Decline(reply_to, reason)),))


async def request(
    connection: "Connection", topic: str, payload: object, headers: Headers, timeout: float | None
) -> Answer:
    outbox, key = connection.outbox, (topic, timeout)
    packed, batch = outbox.prepare(topic, payload), outbox.batch
    try:
        if headers is None and type(batch) is RequestBatch and batch.takes(key, packed):
            call, future = batch.session.expect()
            batch.names.append(call)
            batch.payloads.append(packed)
        else:
            check_timeout(timeout)
            connection.share.check_loop()
            checked = None if headers is None else outbox.prepare_headers(headers)
            outbox.seal()
            session, left = connection.session, timeout
            if session is None or not outbox.backlog.is_clear:
                session, left = await _wait_for_turn(connection, timeout)
            call, future = session.expect()
            outbox.begin(
                batch := RequestBatch(session, key, call, packed, checked, left), bool(checked)
            )
        try:
            answer: Answer = await future
        except asyncio.CancelledError:
            if outbox.batch is batch:  # The cancel must follow its request.
                outbox.seal()
            batch.session.cancel(call)
            raise
        finally:
            batch.one_ended()
    except TimeoutError:
        raise TimeoutError(f"no reply on {topic!r} within {timeout:g} s") from None
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    return answer


async def _wait_for_turn(
    connection: "Connection", timeout: float | None
) -> tuple[Session, float | None]:
    """The session, and what is left of the time-out."""
    async with asyncio.timeout(timeout) as scope:
        session = await connection.in_order()
    deadline = scope.when()
    return session, None if deadline is None else deadline - asyncio.get_running_loop().time()


async def request_many(
    connection: "Connection",
    topic: str,
    payload: object,
    headers: Headers,
    timeout: float | None,
    count: int | None,
) -> list[Answer]:
    """The replies that have come by the time-out, or sooner if there will be no more."""
    check_timeout(timeout)
    outbox = connection.outbox
    fields = (
        topic,
        join_payloads([outbox.prepare(topic, payload)]),
        outbox.prepare_headers(headers),
    )
    answers: list[Answer] = []
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await _gather(await connection.in_order(), fields, answers, count or MOST_REPLIES)
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    return answers


async def _gather(
    session: Session, fields: tuple[object, ...], answers: list[Answer], count: int
) -> None:
    wanted = count

    def take(answer: Answer) -> None:
        nonlocal wanted
        if not done.done():
            answers.append(answer)
            wanted -= answer.error is None
            if not wanted or len(answers) == MOST_REPLIES:
                done.set_result(None)

    call, done = session.start(frames.Request, *fields, True)
    session.gathering[call] = take
    try:
        await done
    finally:
        del session.gathering[call]
        session.cancel(call)


def _in_doubt(connection: "Connection", topic: str, lost: LinkLost) -> StationError:
    return connection.error or Unreachable(
        f"{lost.message}; the request on {topic!r} may or may not have been served"
    )
