"""Asking: for the first reply, or for those of all responders."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

from broker.client.connection.connection import Connection
from broker.client.connection.session import Answer, Session
from broker.transport.link import LinkLost
from station_protocol.arguments import check_timeout
from station_protocol.errors import StationError, Unreachable
from station_protocol.frames import Request
from station_protocol.headers import check_headers
from station_protocol.runs import join_payloads

MOST_REPLIES = 65_536

Headers = Mapping[str, str] | None


async def request(
    connection: Connection, topic: str, payload: object, headers: Headers, timeout: float | None
) -> Answer:
    outbox, session = connection.outbox, connection.session
    packed = outbox.prepare(topic, payload)
    form = (Request, None if headers is None else check_headers(headers), topic)
    check_timeout(timeout)
    deadline = inf if timeout is None else connection.clock.now() + timeout
    try:
        if session is None or not outbox.offer(form, call := next(session.call_ids), packed):
            async with asyncio.timeout(timeout):
                session = await connection.in_order()
            if session is not connection.latest:
                raise LinkLost("the session ended")
            outbox.offer(form, call := next(session.call_ids), packed, force=True)
        try:
            answer: Answer = await session.expect(call, deadline)
        except (asyncio.CancelledError, TimeoutError):
            outbox.seal()  # The cancel must follow its request.
            session.cancel(call)
            raise
    except TimeoutError:
        raise TimeoutError(f"no reply on {topic!r} within {timeout:g} s") from None
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    return answer


async def request_many(
    connection: Connection,
    topic: str,
    payload: object,
    headers: Headers,
    timeout: float | None,
    count: int | None,
) -> list[Answer]:
    """The replies that have come by the time-out, or sooner if there will be no more."""
    check_timeout(timeout)
    payloads = join_payloads([connection.outbox.prepare(topic, payload)])
    fields = (topic, payloads, check_headers(headers))
    answers: list[Answer] = []
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await _gather(await connection.in_order(), fields, answers, count or MOST_REPLIES)
    except LinkLost as lost:
        raise _in_doubt(connection, topic, lost) from None
    return answers


async def _gather(
    session: Session, fields: tuple[Any, ...], answers: list[Answer], wanted: int
) -> None:
    def take(answer: Answer) -> None:
        nonlocal wanted
        if not done.done():
            answers.append(answer)
            wanted -= answer.error is None
            if not wanted or len(answers) == MOST_REPLIES:
                done.set_result(None)

    call, done = session.start(Request, *fields, True)
    session.gathering[call] = take
    try:
        await done
    finally:
        del session.gathering[call]
        session.cancel(call)


def _in_doubt(connection: Connection, topic: str, lost: LinkLost) -> StationError:
    return connection.error or Unreachable(
        f"{lost.message}; the request on {topic!r} may or may not have been served"
    )
