"""Request bodies: bounded in size and in time, and read as JSON whatever their content type."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect

from broker.doors.http.context import RequestContext
from station_protocol.errors import InvalidRequest, TooLarge, Unreachable

_PATIENCE = 4
_EXAMPLE = 'send one JSON object, such as {"body": "hello"}'


def declared_size(ctx: RequestContext) -> int | None:
    headers = ctx.request.headers
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequest("a body cannot have a Content-Encoding; send it as it is")
    if "transfer-encoding" in headers:
        return None
    return int(headers.get("content-length", "0"))


async def chunks(ctx: RequestContext) -> AsyncIterator[bytes]:
    seconds = _PATIENCE * ctx.backend.limits.silence_seconds
    stream = ctx.request.stream()
    while True:
        try:
            async with asyncio.timeout(seconds):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise InvalidRequest(f"the body stalled for {seconds:g} s; send it again") from None
        except ClientDisconnect:
            raise Unreachable("the client left before the end of its body") from None
        if chunk is None:
            return
        yield chunk


async def whole(ctx: RequestContext, most: int) -> bytes:
    """Cancelling loses what was read."""
    too_large = TooLarge(f"the body is over the limit of {most} bytes; upload it as an artifact")
    if (declared_size(ctx) or 0) > most:
        raise too_large
    body, seconds = bytearray(), 2 * _PATIENCE * ctx.backend.limits.silence_seconds
    try:
        async with asyncio.timeout(seconds):
            async for chunk in chunks(ctx):
                body += chunk
                if len(body) > most:
                    raise too_large
    except TimeoutError:
        raise InvalidRequest(f"the body took over {seconds:g} s; send it again") from None
    return bytes(body)


def json_object(body: bytes) -> dict[str, Any]:
    """UTF-8, -16 or -32, with or without a byte order mark. No body is an empty object."""
    try:
        text = body.decode(json.detect_encoding(body))
    except UnicodeDecodeError as error:
        raise InvalidRequest(
            f"the body is not Unicode at byte {error.start}; encode it as UTF-8"
        ) from None
    if not text.strip():
        return {}
    try:
        value = json.loads(text, object_pairs_hook=_once_each, parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        raise InvalidRequest(
            f"the body is not JSON ({error.msg}: line {error.lineno}, column {error.colno}); "
            + _EXAMPLE
        ) from None
    except (ValueError, RecursionError):
        raise InvalidRequest("the body nests too deeply, or holds too long a number") from None
    if not isinstance(value, dict):
        raise InvalidRequest(f"the body is JSON, but not an object; {_EXAMPLE}")
    return value


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InvalidRequest(f"the field {name!r:.80} is given twice; send it once")
        fields[name] = value
    return fields


def _not_a_number(word: str) -> NoReturn:
    raise InvalidRequest(f"{word} is not JSON; send a finite number")
