"""Where the station is to a browser, and which requests came from somewhere else."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers

from broker.transport.certificates import Certificate
from station_protocol.errors import Forbidden, InvalidRequest
from station_protocol.urls import format_address, is_loopback

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::([0-9]{1,5}))?")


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
        address = _ip(self._host)
        host = "127.0.0.1" if address is not None and address.is_unspecified else self._host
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
