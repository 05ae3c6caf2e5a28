"""Publishing and asking over HTTP, where the body is the payload."""

import asyncio
import json
from contextlib import suppress
from typing import Any

import msgspec

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, route
from station_protocol import frames
from station_protocol.arguments import check_seconds, check_whole
from station_protocol.errors import InvalidRequest, RemoteError, StationError, TooLarge
from station_protocol.headers import check_headers
from station_protocol.json_payloads import Encoding, to_json
from station_protocol.limits import MIB
from station_protocol.participants import Origin
from station_protocol.runs import Run, join_payloads, pack_payload, unpack_payloads

_POST = f"POST {API}/topics/{{topic}}"
_HEADER_PREFIX = "station-header-"
_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
_REPLY_BYTES = 24 * MIB


class NoReply(StationError):
    code, http_status = "timeout", 504


class Raised(msgspec.Struct):
    type: str
    message: str


class TopicReply(msgspec.Struct, omit_defaults=True):
    """With an `error`, the responder raised, and there is no payload."""

    payload: Any
    encoding: Encoding
    sender: str
    headers: dict[str, str]
    error: Raised | None = None
    origin: Origin | None = None


@route(_POST, "topic.publish", takes_octets=True)
async def publish(ctx: RequestContext, topic: str) -> None:
    """Publish the body, and answer once it has been routed, and stored if a stream keeps it.

    As `application/json` it is a value, as `application/octet-stream` bytes, and otherwise text if
    it is UTF-8. `Station-Header-NAME` gives it a header; W3C trace headers pass as they are.
    """
    dispatcher, run = ctx.backend.dispatcher, await _run_of(ctx, topic)
    if storing := dispatcher.publish(run):
        await asyncio.shield(storing)
    settled = asyncio.Event()
    dispatcher.settle(run.sender, settled.set)
    await settled.wait()


@route(f"{_POST}/request", "topic.request", takes_octets=True)
async def request(ctx: RequestContext, topic: str, timeout: float = 5) -> TopicReply:
    """Send the body as a request, and answer with the first reply.

    The body and its headers are read as for a publish. It is a 404 if nobody will answer, a 502 if
    the responder raised, and a 504 after `timeout` seconds.
    """
    replies = await _ask(ctx, topic, timeout, _Asker(1), many=False)
    if not replies:
        raise NoReply(f"no reply on {topic!r} within {timeout:g} s")
    if error := replies[0].error:
        raise RemoteError.of(error.type, error.message)
    return replies[0]


@route(f"{_POST}/request-many", "topic.request_many", takes_octets=True)
async def request_many(
    ctx: RequestContext, topic: str, timeout: float = 1, count: int | None = None
) -> list[TopicReply]:
    """Send the body to all responders, and answer with their replies.

    It ends when each has answered, when `count` have without an error, or after `timeout` seconds.
    """
    check_whole(count, "count", 1)
    return await _ask(ctx, topic, timeout, _Asker(count), many=True)


class _Asker:
    def __init__(self, wanted: int | None) -> None:
        self.replies: list[tuple[str, frames.Reply]] = []
        self.error: StationError | None = None
        self.done = asyncio.Event()
        self._wanted = wanted
        self._good = self._bytes = 0

    def answered(self, sender: str, reply: frames.Reply) -> None:
        if self.done.is_set():
            return
        self.replies.append((sender, reply))
        self._good += reply.error is None
        self._bytes += len(reply.payloads)
        if self._bytes > _REPLY_BYTES:
            self.ended(TooLarge(f"the replies are over {_REPLY_BYTES // MIB} MiB; give a count"))
        elif self._good == self._wanted:
            self.ended(None)

    def ended(self, error: StationError | None) -> None:
        self.error = self.error or error
        self.done.set()


async def _ask(
    ctx: RequestContext, topic: str, timeout: float, asker: _Asker, *, many: bool
) -> list[TopicReply]:
    check_seconds(timeout, "timeout", ctx.backend.limits.wait_seconds)
    dispatcher = ctx.backend.dispatcher
    reply_to = dispatcher.new_reply_address()
    try:
        dispatcher.request(await _run_of(ctx, topic, reply_to), asker, many=many)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asker.done.wait()
    finally:
        dispatcher.forget(reply_to)
    if asker.error is not None:
        raise asker.error
    return [_shown(*each) for each in asker.replies]


def _shown(sender: str, reply: frames.Reply) -> TopicReply:
    (payload,) = unpack_payloads(reply.payloads)
    error = None if reply.error is None else Raised(*reply.error)
    return TopicReply(*to_json(payload), sender, reply.headers or {}, error, reply.source)


async def _run_of(ctx: RequestContext, topic: str, reply_to: bytes | None = None) -> Run:
    caller, most = ctx.caller, ctx.backend.limits.payload_bytes
    caller.grants.check_publish(topic)
    headers = _headers_of(ctx)
    payload = _payload_of(ctx, await bodies.whole(ctx, most))
    payloads = join_payloads([pack_payload(payload, most)])
    run = Run(caller.author.id, topic, 1, payloads, reply_to, headers=headers)
    if meter := ctx.backend.meters.of(caller):
        meter.charge(run)
    return run


def _payload_of(ctx: RequestContext, body: bytes) -> object:
    media_type = ctx.request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type.endswith(("/json", "+json")):
        try:
            return json.loads(body) if body else None
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(
                f"the body is not JSON ({error}); mend it, or send it as text/plain"
            ) from None
    if media_type != "application/octet-stream":
        with suppress(UnicodeDecodeError):
            return body.decode()
    return body


def _headers_of(ctx: RequestContext) -> frames.Headers | None:
    given, headers = ctx.request.headers, {}
    for name in given:
        if name.startswith(_HEADER_PREFIX) or name in _TRACE_HEADERS:
            try:
                value = ", ".join(given.getlist(name)).encode("latin-1").decode()
            except UnicodeDecodeError:
                raise InvalidRequest(f"the header {name!r:.80} must be UTF-8") from None
            headers[name.removeprefix(_HEADER_PREFIX)] = value
    return check_headers(headers)
