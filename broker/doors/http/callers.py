"""Who sent a request: a bearer key, perhaps with a name, or a browser's session cookie."""

from urllib.parse import unquote_to_bytes

from starlette.requests import Request

from broker.doors.http.site import Site
from broker.server.access import Access
from broker.server.core.caller import Caller
from station_protocol.errors import Forbidden, InvalidRequest, Unauthorized

_HOW = "send `Authorization: Bearer KEY`, where KEY is the part before the @ in `station url`"


async def by_key(request: Request, access: Access) -> Caller:
    """Safe to cancel."""
    given = request.headers.getlist("authorization")
    if not given:
        raise Unauthorized(f"this needs an access key; {_HOW}")
    words = given[0].split()
    if len(given) > 1 or len(words) != 2 or words[0].lower() != "bearer":
        raise Unauthorized(f"the Authorization header is not one bearer key; {_HOW}")
    if words[1].lower().startswith("quic://"):
        raise Unauthorized(f"that is a whole URL, not a key; {_HOW}")
    return await access.admit(words[1], _name(request))


def session_of(request: Request, site: Site) -> str | None:
    """The session's secret, unless the request names a key instead."""
    headers = request.headers
    secret = request.cookies.get(site.cookie_name(headers))
    if not secret or "authorization" in headers:
        return None
    # SameSite does not keep out another port of this host, so the browser must vouch for it.
    from_elsewhere = headers.get("sec-fetch-site") in ("same-site", "cross-site")
    if from_elsewhere or (request.method != "GET" and "origin" not in headers):
        raise Forbidden(f"a session works only from the station's own page; otherwise {_HOW}")
    if "station-name" in headers:
        raise Forbidden("a person speaks under their own name; leave out Station-Name")
    return secret


def _name(request: Request) -> str | None:
    given = request.headers.getlist("station-name")
    if not given:
        return None
    if len(given) > 1:
        raise InvalidRequest("Station-Name is given more than once; send one")
    octets = unquote_to_bytes(given[0].encode("latin-1"))
    try:
        return octets.decode()
    except UnicodeDecodeError:
        raise InvalidRequest("Station-Name must be UTF-8, plain or percent-encoded") from None
