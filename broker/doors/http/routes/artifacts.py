"""Artifacts, streamed both ways."""

from urllib.parse import quote

import msgspec

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, OCTETS, route
from station_protocol.errors import InvalidRequest
from station_protocol.operations.artifacts import LabelArtifact, check_label, file_name


class Stored(msgspec.Struct):
    """An artifact. Its `id` is the SHA-256 of its content, and goes in a message's `refs`."""

    id: str


@route(f"POST {API}/artifacts", "artifact.put", takes_octets=True)
async def upload(
    ctx: RequestContext,
    sha256: str | None = None,
    name: str | None = None,
    ttl: float | None = None,
) -> Stored:
    """Store the body, as it is, as an artifact. With `sha256`, other content is refused.

    Messages that name it show its `name`. With `ttl` it is removed after that many seconds.
    """
    check_label(name, ttl)
    if ctx.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the file itself, not a form: curl --data-binary @FILE")
    size = bodies.declared_size(ctx)
    with ctx.present():
        stored = await ctx.backend.artifacts.put(
            ctx.caller, bodies.chunks(ctx), size=size, sha256=sha256
        )
    if name is not None or ttl is not None:
        await ctx.call(LabelArtifact(stored, name, ttl))
    return Stored(stored)


@route(f"GET {API}/artifacts/{{id}}", "artifact.get", result=bytes, media_type=OCTETS)
async def download(ctx: RequestContext, id: str, name: str | None = None) -> None:
    """An artifact's content, always as a download: under `name`, or else its id."""
    check_label(name, None)
    named = f"; filename*=UTF-8''{quote(file_name(name), safe='')}" if name else ""
    size, parts = await ctx.backend.artifacts.open(ctx.caller, id)
    headers = {
        "content-length": str(size),
        "content-disposition": f'attachment; filename="{id.lower()}"{named}',
    }
    with ctx.present():
        await ctx.begin(OCTETS, headers)
        async for part in parts:
            await ctx.write(part)
    await ctx.write(b"", last=True)
