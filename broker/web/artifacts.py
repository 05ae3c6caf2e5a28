"""Artifacts, streamed both ways."""

import msgspec

from broker.web import bodies
from broker.web.route import API, OCTETS, plain
from broker.web.visit import Visit
from station_protocol.errors import InvalidRequest


class Upload(msgspec.Struct):
    sha256: str | None = None


class Download(msgspec.Struct):
    id: str


class Stored(msgspec.Struct):
    """An artifact. Its `id` is the SHA-256 of its content, and goes in a message's `refs`."""

    id: str


async def upload(visit: Visit, given: Upload) -> None:
    """Store the body, as it is, as an artifact. With `sha256`, other content is refused."""
    if visit.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the file itself, not a form: curl --data-binary @FILE")
    size = bodies.declared_size(visit)
    with visit.present():
        stored = await visit.hub.artifacts.put(
            visit.caller, bodies.chunks(visit), size=size, sha256=given.sha256
        )
    await visit.reply(Stored(stored))


async def download(visit: Visit, wanted: Download) -> None:
    """An artifact's content, always as a download."""
    size, parts = await visit.hub.artifacts.open(visit.caller, wanted.id)
    headers = {
        "content-length": str(size),
        "content-disposition": f'attachment; filename="{wanted.id.lower()}"',
    }
    with visit.present():
        await visit.begin(OCTETS, headers)
        async for part in parts:
            await visit.write(part)
    await visit.write(b"", last=True)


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
