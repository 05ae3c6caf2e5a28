"""Signing a browser in and out."""

from collections.abc import Callable

import msgspec
from starlette.responses import Response

from broker.station.access.sign_ins import LIFE_SECONDS
from broker.web.route import Route, plain
from broker.web.visit import Visit
from station_protocol.errors import InvalidRequest
from station_protocol.participants import Author
from station_protocol.urls import parse_url

_PATH = "/ui/session"


class SignIn(msgspec.Struct):
    token: str


class Session(msgspec.Struct):
    me: Author
    owner: bool
    text_bytes: int
    artifact_bytes: int


def routes(end_requests: Callable[[str], None]) -> list[Route]:
    """`end_requests(secret)` ends what a session holds open."""

    async def sign_out(visit: Visit, _: object) -> None:
        secret, visit.session = visit.session, None
        if secret is None:
            raise InvalidRequest("a key has no session to end; revoke the key instead")
        await visit.hub.access.sign_out(secret)
        end_requests(secret)
        await _set_cookie(visit, "", 0)

    return [
        plain("POST", _PATH, _sign_in, SignIn, admits="anyone"),
        plain("GET", _PATH, _describe),
        plain("DELETE", _PATH, sign_out),
    ]


async def _sign_in(visit: Visit, given: SignIn) -> None:
    # People paste what they were given: a link, a key's URL, or the bare secret.
    token = given.token.strip().rpartition("#sign-in=")[2]
    if token.lower().startswith("quic://"):
        token = parse_url(token).key
    await _set_cookie(visit, await visit.hub.access.sign_in(token), LIFE_SECONDS["session"])


async def _describe(visit: Visit, _: object) -> None:
    caller, limits = visit.caller, visit.hub.limits
    await visit.reply(
        Session(caller.author, caller.owner, limits.text_bytes, limits.artifact_bytes)
    )


async def _set_cookie(visit: Visit, secret: str, seconds: int) -> None:
    response = Response(status_code=204)
    response.set_cookie(
        visit.site.cookie_name(visit.request.headers),
        secret,
        max_age=seconds,
        secure=visit.site.secure,
        httponly=True,
        samesite="strict",
    )
    await visit.respond(response)
