"""Artifacts, streamed both ways."""

from urllib.parse import quote

import msgspec

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, OCTETS, plain
from station_protocol.errors import InvalidRequest
from station_protocol.operations.artifacts import LabelArtifact, check_label, file_name


class Upload(msgspec.Struct):
    sha256: str | None = None
    name: str | None = None
    ttl: float | None = None


class Download(msgspec.Struct):
    id: str
    name: str | None = None


class Stored(msgspec.Struct):
    """An artifact. Its `id` is the SHA-256 of its content, and goes in a message's `refs`."""

    id: str


async def upload(ctx: RequestContext, given: Upload) -> None:
    """Store the body, as it is, as an artifact. With `sha256`, other content is refused.

    Messages that name it show its `name`. With `ttl` it is removed after that many seconds.
    """
    check_label(given.name, given.ttl)
    if ctx.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the file itself, not a form: curl --data-binary @FILE")
    size = bodies.declared_size(ctx)
    with ctx.present():
        stored = await ctx.backend.artifacts.put(
            ctx.caller, bodies.chunks(ctx), size=size, sha256=given.sha256
        )
    if given.name is not None or given.ttl is not None:
        await ctx.call(LabelArtifact(stored, given.name, given.ttl))
    await ctx.reply(Stored(stored))


async def download(ctx: RequestContext, wanted: Download) -> None:
    """An artifact's content, always as a download: under `name`, or else its id."""
    check_label(wanted.name, None)
    named = f"; filename*=UTF-8''{quote(file_name(wanted.name), safe='')}" if wanted.name else ""
    size, parts = await ctx.backend.artifacts.open(ctx.caller, wanted.id)
    headers = {
        "content-length": str(size),
        "content-disposition": f'attachment; filename="{wanted.id.lower()}"{named}',
    }
    with ctx.present():
        await ctx.begin(OCTETS, headers)
        async for part in parts:
            await ctx.write(part)
    await ctx.write(b"", last=True)


ROUTES = [
    plain(
        "POST",
        API + "/artifacts",
        upload,
        Upload,
        name="artifact.put",
        result=Stored,
        takes_octets=True,
    ),
    plain(
        "GET",
        API + "/artifacts/{id}",
        download,
        Download,
        name="artifact.get",
        result=bytes,
        media_type=OCTETS,
    ),
]
