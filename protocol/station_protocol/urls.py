"""The one URL that holds all a client needs: `quic://KEY@host:port[,host:port…]?pin=HEX`.

A URL holds a key, so no error here repeats any part of it that could be one.
"""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

from station_protocol.errors import InvalidRequest

DEFAULT_PORT = 4433
DEFAULT_HTTP_PORT = 4480
DEFAULT_NATS_PORT = 4222

_FORM = "write it as quic://KEY@host:port?pin=HEX, as `station url` prints it"
_URL = re.compile(r"quic://(?:([^@/?]*)@)?([^@/?]+)/?(?:\?(.*))?", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:\[([0-9A-Za-z:.%_-]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")
_PIN = re.compile(r"[0-9a-f]{64}")

Address = tuple[str, int]


@dataclass(frozen=True)
class Url:
    addresses: tuple[Address, ...]
    key: str = field(default="", repr=False)
    pins: tuple[str, ...] = ()
    ca: str | None = None

    @property
    def where(self) -> str:
        """The addresses alone: safe to show."""
        return ",".join(map(format_address, self.addresses))

    def reveal(self) -> str:
        """The whole URL, key included."""
        options = [("pin", pin) for pin in self.pins] + ([("ca", self.ca)] if self.ca else [])
        key = quote(self.key, safe="") + "@" if self.key else ""
        query = "?" + urlencode(options, safe="/", quote_via=quote) if options else ""
        return f"quic://{key}{self.where}{query}"


def parse_url(text: str) -> Url:
    found = _URL.fullmatch(text.strip()) if isinstance(text, str) else None
    if found is None or not text.strip().isprintable():
        raise InvalidRequest(f"that is not a station URL; {_FORM}")
    key, hosts, query = found.groups("")
    pins, ca = [], None
    for option, value in parse_qsl(query.replace("+", "%2B"), keep_blank_values=True):
        if option == "pin":
            pins.append(value.lower().replace(":", ""))
            if not _PIN.fullmatch(pins[-1]):
                raise InvalidRequest("the URL's pin must be 64 hex digits; copy it again, whole")
        elif option == "ca" and value:
            ca = value
        else:
            raise InvalidRequest(f"a station URL takes only the options pin and ca; {_FORM}")
    addresses = tuple(parse_address(host) for host in hosts.split(","))
    return Url(addresses, unquote(key), tuple(pins), ca)


def parse_address(text: str, default_port: int = DEFAULT_PORT) -> Address:
    found = _ADDRESS.fullmatch(text)
    if found is None or int(found[3] or 0) > 65535:
        raise InvalidRequest("an address is HOST:PORT or [IPV6]:PORT, with a port up to 65535")
    return found[1] or found[2], int(found[3] or default_port)


def format_address(address: Address) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
