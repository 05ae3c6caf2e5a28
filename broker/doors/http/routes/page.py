"""The page's files, signing a browser in and out, and the routes that it needs beyond the API."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import cache
from pathlib import Path

import msgspec
from starlette.responses import Response

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import Route, plain
from broker.doors.http.routes import conversation
from broker.server.access.sign_ins import LIFE_SECONDS
from station_protocol.errors import InvalidRequest, NotFound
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
_PATH = "/ui/session"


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


class SignIn(msgspec.Struct):
    token: str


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


def routes(end_requests: Callable[[str], None]) -> list[Route]:
    """`end_requests(secret)` ends what a session holds open."""

    async def sign_out(ctx: RequestContext, _: object) -> None:
        secret, ctx.session = ctx.session, None
        if secret is None:
            raise InvalidRequest("a key has no session to end; revoke the key instead")
        await ctx.backend.access.sign_out(secret)
        end_requests(secret)
        await _set_cookie(ctx, "", 0)

    return [
        plain("POST", _PATH, _sign_in, SignIn, admits="anyone"),
        plain("GET", _PATH, _describe),
        plain("DELETE", _PATH, sign_out),
    ]


async def _sign_in(ctx: RequestContext, given: SignIn) -> None:
    # People paste what they were given: a link, a key's URL, or the bare secret.
    token = given.token.strip().rpartition("#sign-in=")[2]
    if token.lower().startswith("quic://"):
        token = parse_url(token).key
    await _set_cookie(ctx, await ctx.backend.access.sign_in(token), LIFE_SECONDS["session"])


async def _describe(ctx: RequestContext, _: object) -> None:
    caller, grants, limits = ctx.caller, ctx.caller.grants, ctx.backend.limits
    session = Session(
        caller.author,
        caller.owner,
        limits.text_bytes,
        limits.artifact_bytes,
        has_lobby=grants.may_read_room(LOBBY),
        may_write=bool(grants.write_rooms) if grants.some_rooms else grants.rooms,
        some_rooms=grants.some_rooms,
    )
    await ctx.reply(session)


async def _set_cookie(ctx: RequestContext, secret: str, seconds: int) -> None:
    response = Response(status_code=204)
    response.set_cookie(
        ctx.site.cookie_name(ctx.request.headers),
        secret,
        max_age=seconds,
        secure=ctx.site.secure,
        httponly=True,
        samesite="strict",
    )
    await ctx.respond(response)
