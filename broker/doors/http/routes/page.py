"""The page's files, signing a browser in and out, and the routes that it needs beyond the API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cache
from pathlib import Path

import msgspec
from starlette.responses import Response

from broker.doors.http.context import RequestContext
from broker.doors.http.route import route
from broker.server.access.sign_ins import LIFE_SECONDS
from station_protocol.errors import InvalidRequest, NotFound, Unauthorized
from station_protocol.participants import Author
from station_protocol.topics import LOBBY
from station_protocol.urls import parse_url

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


@route("GET /", admits="anyone", raw=True)
@route("GET /static/{file:path}", admits="anyone", raw=True)
async def _file(ctx: RequestContext) -> None:
    found = _files().get(ctx.request.path_params.get("file", "index.html"))
    if found is None:
        raise NotFound("the page has no such file; reload it")
    await ctx.respond(Response(found[0], media_type=found[1]))


@route("GET /ui/changes")
async def _changes(ctx: RequestContext) -> AsyncIterator[bytes]:
    async with aclosing(ctx.backend.rooms.changes(ctx.caller)) as changes:
        async for _ in changes:
            yield b"data: look\n\n"
            await asyncio.sleep(_HINT_SECONDS)


class Session(msgspec.Struct):
    me: Author
    owner: bool
    text_bytes: int
    artifact_bytes: int
    has_lobby: bool
    may_write: bool
    """In any room at all."""
    some_rooms: bool
    """Its rights go by rooms' names, which rules out a room that the station names."""


@route("POST /ui/session", admits="anyone")
async def _sign_in(ctx: RequestContext, token: str) -> Response:
    # People paste what they were given: a link, a key's URL, or the bare secret.
    token = token.strip().rpartition("#sign-in=")[2]
    if token.lower().startswith("quic://"):
        token = parse_url(token).key
    return _cookie(ctx, await ctx.backend.access.sign_in(token), LIFE_SECONDS["session"])


@route("GET /ui/session")
async def _describe(ctx: RequestContext) -> Session:
    caller, grants, limits = ctx.caller, ctx.caller.grants, ctx.backend.limits
    return Session(
        caller.author,
        caller.owner,
        limits.text_bytes,
        limits.artifact_bytes,
        has_lobby=grants.may_read_room(LOBBY),
        may_write=bool(grants.write_rooms) if grants.some_rooms else grants.rooms,
        some_rooms=grants.some_rooms,
    )


@route("DELETE /ui/session")
async def _sign_out(ctx: RequestContext) -> Response:
    secret, ctx.session = ctx.session, None
    if secret is None:
        raise InvalidRequest("a key has no session to end; revoke the key instead")
    await ctx.backend.access.sign_out(secret)
    for other in ctx.all_open:
        if other.session == secret:
            other.end(Unauthorized("this session has ended; sign in again"))
    return _cookie(ctx, "", 0)


def _cookie(ctx: RequestContext, secret: str, seconds: int) -> Response:
    response, name = Response(status_code=204), ctx.site.cookie_name(ctx.request.headers)
    response.set_cookie(
        name, secret, seconds, secure=ctx.site.secure, httponly=True, samesite="strict"
    )
    return response
