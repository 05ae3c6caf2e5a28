"""Where the station is to a browser, and which requests came from somewhere else."""

import ipaddress
import re

from starlette.datastructures import Headers

from broker.transport.certificates import Certificate
from station_protocol.errors import Forbidden, InvalidRequest
from station_protocol.urls import format_address, is_loopback

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::([0-9]{1,5}))?")


class Site:
    def __init__(
        self, host: str, certificate: Certificate | None, behind_proxy: bool, advertise: str | None
    ) -> None:
        self._host = host
        self._tls = certificate is not None
        self._proxied_as = advertise.lower() if behind_proxy and advertise else None
        self._advertise = advertise
        self.secure = self._tls or behind_proxy
        if not (self.secure or is_loopback(host)):
            raise InvalidRequest(
                f"HTTP on {host} would send keys over the network in the clear; add --http-tls, "
                "or --behind-proxy if a proxy provides TLS"
            )
        names = ["localhost", host, advertise or host, *(certificate.hosts if certificate else ())]
        self._names = {name.lower() for name in names}

    def url(self, port: int) -> str:
        if self._proxied_as is not None:
            return "https://" + format_address((self._proxied_as, 443)).removesuffix(":443")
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
        if origin is not None and not self._is_own(origin.lower(), authority):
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
            own.append(self.url(443))  # A proxy may have replaced the Host with ours.
        return origin in own


def _split(authority: str) -> tuple[str, str]:
    found = _AUTHORITY.fullmatch(authority)
    return (found[1] or found[2], found[3] or "") if found else ("", "")


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
