"""Where the station is to a browser, and who sent a request: a key, or a session's cookie."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers
from starlette.requests import Request

from broker.server.access.service import Access
from broker.server.core.caller import Caller
from broker.transport.certificates import Certificate
from station_protocol.errors import Forbidden, InvalidRequest, Unauthorized
from station_protocol.urls import format_address, is_loopback, is_wildcard

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::([0-9]{1,5}))?")
_HOW = "send `Authorization: Bearer KEY`, where KEY is the part before the @ in `station url`"


class Site:
    def __init__(
        self,
        host: str,
        certificate: Certificate | None,
        behind_proxy: bool,
        advertise: str | None,
        public_url: str | None = None,
    ) -> None:
        self._host = host
        self._tls = certificate is not None
        self._behind_proxy = behind_proxy
        self._proxied_as = _proxy_origin(public_url, advertise) if behind_proxy else None
        self._advertise = advertise
        self.secure = self._tls or behind_proxy
        if not (self.secure or is_loopback(host)):
            raise InvalidRequest(
                f"HTTP on {host} would send keys over the network in the clear; add --http-tls, "
                "or --behind-proxy if a proxy provides TLS"
            )
        self._names: set[str] = set()
        self.answer_to(["localhost", host, advertise or host])
        if self._proxied_as is not None:
            self.answer_to([_split(self._proxied_as.removeprefix("https://"))[0]])

    def answer_to(self, names: Iterable[str]) -> None:
        self._names.update(name.lower() for name in names)

    def url(self, port: int) -> str:
        if self._proxied_as is not None:
            return self._proxied_as
        host = "127.0.0.1" if is_wildcard(self._host) else self._host
        if self._advertise and not is_loopback(self._host):
            host = self._advertise
        return f"{'https' if self._tls else 'http'}://{format_address((host, port))}"

    def check(self, headers: Headers) -> None:
        """Refuse a name that another's DNS could have pointed here, and another site's script."""
        authority = headers.get("host", "localhost").lower()
        host = _split(authority)[0]
        if not self._answers_to(host):
            raise Forbidden(
                f"this station does not answer to the Host {authority!r:.80}; use its own address, "
                "or start it with --advertise and that name"
            )
        origin = headers.get("origin")
        # A proxy may drop the Host's port, or the whole of it. Its TLS rules out another's DNS,
        # so the browser's own word will do.
        vouched = self._behind_proxy and headers.get("sec-fetch-site") == "same-origin"
        if origin is None or (vouched and origin.startswith("https://")):
            return
        if not self._is_own(origin.lower(), authority):
            raise Forbidden(
                f"a page at the Origin {origin!r:.80} may not use this station; open its own page"
            )

    def cookie_name(self, headers: Headers) -> str:
        """Browsers share cookies between ports, so each station of one machine needs its own."""
        return "station-session" + _split(headers.get("host", "").lower())[1]

    def _answers_to(self, host: str) -> bool:
        if _ip(host) is not None:
            return self.secure or is_loopback(host) or host in self._names
        return host in self._names or f"*.{host.partition('.')[2]}" in self._names

    def _is_own(self, origin: str, authority: str) -> bool:
        own = [f"https://{authority}"] if self.secure else []
        if not self._tls and is_loopback(_split(authority)[0]):
            own.append(f"http://{authority}")
        if self._proxied_as is not None:
            own.append(self._proxied_as)  # A proxy may have replaced the Host with ours.
        return origin in own


def _proxy_origin(public_url: str | None, advertise: str | None) -> str | None:
    if public_url is not None:
        scheme, _, authority = public_url.lower().removesuffix("/").partition("://")
        if scheme != "https" or not _AUTHORITY.fullmatch(authority):
            raise InvalidRequest(
                "the public URL is https://HOST or https://HOST:PORT, with no path"
            )
    elif advertise:
        authority = format_address((advertise.lower(), 443))
    else:
        return None
    return "https://" + authority.removesuffix(":443")


def _split(authority: str) -> tuple[str, str]:
    found = _AUTHORITY.fullmatch(authority)
    return (found[1] or found[2], found[3] or "") if found else ("", "")


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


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
