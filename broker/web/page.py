"""The page's files, and the two routes that it needs beyond the API."""

import asyncio
from contextlib import aclosing
from functools import cache
from pathlib import Path

import msgspec
from starlette.responses import Response

from broker.web import prose
from broker.web.context import EVENT_STREAM, RequestContext
from broker.web.route import Route, plain
from station_protocol.errors import NotFound
from station_protocol.limits import KIB
from station_protocol.operations.messages import Page, Read

# Not the system's table: on Windows it may call a script text/plain, which browsers then refuse.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_PAGE_BYTES = 256 * KIB
_HINT_SECONDS = 0.1


class Span(msgspec.Struct):
    room: str
    after_seq: int | None = None
    before_seq: int | None = None
    limit: int = 50
    epoch: str | None = None


class Shown(msgspec.Struct):
    page: Page
    prose: dict[int, list[prose.Node]]
    """The markdown of each message, by `seq`."""


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        file.name: (file.read_bytes(), _MEDIA_TYPES[file.suffix])
        for file in Path(__file__).with_name("static").iterdir()
        if file.suffix in _MEDIA_TYPES
    }


async def _file(ctx: RequestContext, _: None) -> None:
    found = _files().get(ctx.request.path_params.get("file", "index.html"))
    if found is None:
        raise NotFound("the page has no such file; reload it")
    await ctx.respond(Response(found[0], media_type=found[1]))


async def _entries(ctx: RequestContext, span: Span) -> None:
    page = await ctx.call(Read(**msgspec.structs.asdict(span), mark=False, max_bytes=_PAGE_BYTES))
    said = [entry for entry in page.messages if entry.type == "message"]
    # Intricate markdown takes a tenth of a second, which the station's loop cannot spare.
    trees = await asyncio.to_thread(lambda: {each.seq: prose.parse(each.text) for each in said})
    await ctx.reply(Shown(page, trees))


async def _changes(ctx: RequestContext, _: object) -> None:
    changes = ctx.hub.rooms.changes(ctx.caller)

    async def relay() -> None:
        async with aclosing(changes):
            async for _ in changes:
                await ctx.write(b"data: look\n\n")
                await asyncio.sleep(_HINT_SECONDS)

    await ctx.begin(EVENT_STREAM)
    await ctx.kept_alive(relay())


ROUTES = [
    Route("GET", "/", None, _file, admits="anyone"),
    Route("GET", "/static/{file}", None, _file, admits="anyone"),
    plain("GET", "/ui/rooms/{room}/entries", _entries, Span),
    plain("GET", "/ui/changes", _changes),
]
