"""The page's files, and the routes that it needs beyond the API."""

import asyncio
from contextlib import aclosing
from functools import cache
from pathlib import Path

from starlette.responses import Response

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import Route, plain
from broker.doors.http.routes import conversation
from station_protocol.errors import NotFound

# Not the system's table: on Windows it may call a script text/plain, which browsers then refuse.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HINT_SECONDS = 0.1


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    folder = Path(__file__).parents[1] / "page"
    return {
        file.relative_to(folder).as_posix(): (file.read_bytes(), _MEDIA_TYPES[file.suffix])
        for file in folder.rglob("*")
        if file.suffix in _MEDIA_TYPES
    }


async def _file(ctx: RequestContext, _: None) -> None:
    found = _files().get(ctx.request.path_params.get("file", "index.html"))
    if found is None:
        raise NotFound("the page has no such file; reload it")
    await ctx.respond(Response(found[0], media_type=found[1]))


async def _changes(ctx: RequestContext, _: object) -> None:
    changes = ctx.backend.rooms.changes(ctx.caller)

    async def relay() -> None:
        async with aclosing(changes):
            async for _ in changes:
                await ctx.write(b"data: look\n\n")
                await asyncio.sleep(_HINT_SECONDS)

    await ctx.begin(EVENT_STREAM)
    await ctx.kept_alive(relay())


ROUTES = [
    Route("GET", "/", None, _file, admits="anyone"),
    Route("GET", "/static/{file:path}", None, _file, admits="anyone"),
    *conversation.ROUTES,
    plain("GET", "/ui/changes", _changes),
]
