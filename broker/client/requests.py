"""Asking, and answering those who ask."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from broker.client.session import Session
from broker.transport.link import LinkLost
from station_protocol import frames
from station_protocol.arguments import check_timeout
from station_protocol.errors import InvalidRequest, StationError, Unreachable
from station_protocol.framing import encode, unpack
from station_protocol.limits import ERROR_CHARS
from station_protocol.runs import join_payloads, pack_payload

if TYPE_CHECKING:
    from broker.client.connection import Connection

MOST_REPLIES = 65_536

Headers = Mapping[str, str] | None


class Replies:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    async def send(self, topic: str, reply_to: bytes, payload: object, headers: Headers) -> None:
        connection = self._connection
        if ">" not in connection.welcome.grants.serve:
            connection.welcome.grants.check_serve(topic)
        packed = pack_payload(payload, connection.outbox.payload_bytes)
        checked = None if headers is None else connection.outbox.prepare_headers(headers)
        await connection.outbox.reply(frames.Reply(reply_to, join_payloads([packed]), checked))

    async def fail(self, reply_to: bytes, error: BaseException) -> None:
        """Have the asker raise `RemoteError`. A station of version 1 lets it time out instead."""
        if self._connection.version > 1:
            kind, message = (
                text[:ERROR_CHARS].encode(errors="replace").decode()
                for text in (type(error).__name__, str(error))
            )
            reply = frames.Reply(reply_to, join_payloads([None]), None, (kind, message))
            await self._connection.outbox.reply(reply)

    def decline(self, reply_to: bytes, reason: frames.Reason) -> None:
        session = self._connection.latest
        if session is not None and session.version > 1:
            session.write((encode(frames.Decline(reply_to, reason)),))


async def request(
    connection: "Connection", topic: str, payload: object, headers: Headers, timeout: float | None
) -> frames.Answer:
    fields = _fields(connection, topic, payload, headers, timeout)
    try:
        async with asyncio.timeout(timeout):
            session = await connection.in_order()
            answer = await session.ask(frames.Request, *fields)
    except TimeoutError:
        raise TimeoutError(f"no reply on {topic!r} within {timeout:g} s") from None
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    if isinstance(answer, msgspec.Raw):  # From a station of version 1.
        return frames.Answer(0, "", unpack(answer, bytes))
    assert isinstance(answer, frames.Answer)
    return answer


async def request_many(
    connection: "Connection",
    topic: str,
    payload: object,
    headers: Headers,
    timeout: float | None,
    count: int | None,
) -> list[frames.Answer]:
    """The replies that have come by the time-out, or sooner if there will be no more."""
    fields = _fields(connection, topic, payload, headers, timeout)
    answers: list[frames.Answer] = []
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await _gather(await connection.in_order(), fields, answers, count or MOST_REPLIES)
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    return answers


async def _gather(
    session: Session, fields: tuple[object, ...], answers: list[frames.Answer], count: int
) -> None:
    wanted = count

    def take(answer: frames.Answer) -> None:
        nonlocal wanted
        if not done.done():
            answers.append(answer)
            wanted -= answer.error is None
            if not wanted or len(answers) == MOST_REPLIES:
                done.set_result(None)

    if session.version == 1:
        raise InvalidRequest("this station is too old for request_many; upgrade it")
    call, done = session.start(frames.Request, *fields, True)
    session.gathering[call] = take
    try:
        await done
    finally:
        del session.gathering[call]
        session.cancel(call)


def _fields(
    connection: "Connection", topic: str, payload: object, headers: Headers, timeout: float | None
) -> tuple[object, ...]:
    check_timeout(timeout)
    outbox = connection.outbox
    checked = None if headers is None else outbox.prepare_headers(headers)
    return topic, join_payloads([outbox.prepare(topic, payload)]), checked


def _in_doubt(connection: "Connection", topic: str, lost: LinkLost) -> StationError:
    return connection.error or Unreachable(
        f"{lost.message}; the request on {topic!r} may or may not have been served"
    )
