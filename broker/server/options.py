"""What an operator chooses for a station, checked before anything is opened."""

from os import PathLike
from pathlib import Path

from msgspec import structs

from broker.server.datadir import DataDir
from broker.server.rooms.runner import Settings
from broker.transport.quic.engine import choose_engine
from station_protocol.arguments import check_seconds, check_whole
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.urls import (
    DEFAULT_HTTP_PORT,
    DEFAULT_NATS_PORT,
    DEFAULT_PORT,
    Address,
    is_wildcard,
    parse_address,
    parse_url,
)

File = str | PathLike[str]

_LONGEST_RETENTION = 1000 * 366 * 86_400


class Options:
    def __init__(
        self,
        data_dir: File,
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        http: str | Address | None = None,
        http_tls: bool = False,
        behind_proxy: bool = False,
        public_url: str | None = None,
        nats: str | Address | None = None,
        nats_tls: bool = False,
        advertise: str | None = None,
        cert: File | None = None,
        key: File | None = None,
        engine: str | None = None,
        limits: Limits | None = None,
        retention: float | None = None,
        collect_artifacts: bool = False,
        budget: int | None = None,
        artifact_quota: int | None = None,
        memory: int | None = None,
        max_payload: int | None = None,
        resume: float | None = None,
        store: str | None = None,
        backplane: str | None = None,
        uplink: str | None = None,
    ) -> None:
        """`advertise` is the `HOST[:PORT]` that URLs name, if not `host`. `cert` and `key` are PEM
        files; without them the station makes a certificate and keeps it in `data_dir`. `retention`
        is the age in seconds at which room entries are pruned; by default none are. With
        `collect_artifacts`, an artifact goes once the last message that named it is pruned.
        `budget` is how many messages agents may send in a new room with no word from a person.
        `artifact_quota`, `memory` and `max_payload` in bytes, and `resume` in seconds, replace
        those in `limits`.

        `http` is the `HOST:PORT` for the HTTP API, MCP and the page. Off loopback it needs
        `http_tls`, which serves the station's certificate, or `behind_proxy`, which says that a
        proxy provides TLS, at `public_url`. `nats` is the `HOST:PORT` for NATS clients. Off
        loopback it needs `nats_tls`. `store` (PostgreSQL) and `backplane` (NATS) are URLs; with
        both, the station joins a mesh. `uplink` is the URL of a leaf key, at the station that this
        one is to be a leaf of.
        """
        check_whole(port, "port", 0, 65535)
        check_whole(budget, "budget")
        check_whole(artifact_quota, "artifact_quota")
        if key is not None and cert is None:
            raise InvalidRequest("a private key was given without its certificate; pass cert too")
        check_seconds(retention, "retention", _LONGEST_RETENTION)
        if retention == 0:
            raise InvalidRequest("retention must be above 0 seconds; leave it out to keep all")
        if backplane is not None and store is None:
            raise InvalidRequest("a backplane needs a PostgreSQL store that all its stations share")
        if uplink is not None and backplane is not None:
            raise InvalidRequest("a mesh can have leaves, but no uplink; make it the centre")
        self._uplink = None if uplink is None else parse_url(uplink)
        if nats_tls and nats is None:
            raise InvalidRequest("TLS for NATS clients needs an address for them; add --nats")
        self._nats = self._nats_address = _address("nats", nats, DEFAULT_NATS_PORT)
        self._nats_tls = nats_tls
        self._http = _address("http", http, DEFAULT_HTTP_PORT)
        self._http_address = self._http
        self._http_tls, self._behind_proxy = http_tls, behind_proxy
        if public_url is not None and not behind_proxy:
            raise InvalidRequest("a public URL is a proxy's, so it needs --behind-proxy")
        self._public_url = public_url
        self._backplane_url = backplane
        self._datadir = DataDir(Path(data_dir))
        self._listen = (host, port)
        self._advertised = None if advertise is None else parse_address(advertise, 0)
        # Only the operator knows which address others can reach: that is what `advertise` is for.
        self._public = self._advertised or ("127.0.0.1" if is_wildcard(host) else host, 0)
        self._cert, self._key = (None if each is None else Path(each) for each in (cert, key))
        self._engine = choose_engine(engine)
        given = {
            "artifact_quota": artifact_quota,
            "memory_bytes": memory,
            "payload_bytes": max_payload,
            "resume_seconds": resume,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        self._limits = structs.replace(limits or Limits(), **changes)
        self._limits.check()
        self._room_settings = Settings(retention, budget, collect_artifacts)
        self._store_url = store


def _address(door: str, given: str | Address | None, usual_port: int) -> Address | None:
    if not isinstance(given, str | tuple | None):
        example = f"127.0.0.1:{usual_port}"
        raise InvalidRequest(f"{door} is an address such as {example!r}, not {given!r}")
    return parse_address(given, usual_port) if isinstance(given, str) else given
