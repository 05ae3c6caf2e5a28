"""A station as a process."""

import asyncio
import gc
import logging
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from broker import system
from broker.cli import options, terminal
from broker.cli.admin.logs import Format, Level, log_to_stderr
from broker.cli.admin.owner import data_dir
from broker.cli.command import command
from broker.cli.quantities import show_duration, show_size
from broker.client import home
from station_protocol import urls
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.limits import LARGEST_PAYLOAD, Limits
from station_protocol.urls import Address, format_address, parse_address

if TYPE_CHECKING:
    from broker.server.station import Station

log = logging.getLogger(__name__)

_QUIC = f"127.0.0.1:{urls.DEFAULT_PORT}"
_HTTP = f"127.0.0.1:{urls.DEFAULT_HTTP_PORT}"
_OPEN_FILES = 16_384
_YOUNG_OBJECTS = 20_000
"""Calls in flight alone pass the default of 700, and are freed without the collector."""
_WEB = options.panel("HTTP, MCP and the page")
_TOPICS = options.panel("Topics")
_NATS = options.panel("NATS clients")
_STORAGE = options.panel("Storage and mesh")
_USUAL = Limits()


@dataclass(frozen=True)
class _Settings:
    """Those that `Station` takes as they are."""

    advertise: Annotated[str | None, "HOST[:PORT]  The address that URLs name."] = None
    cert: Annotated[Path | None, "FILE  Your own certificate, with its chain."] = None
    key: Annotated[Path | None, "FILE  That certificate's private key."] = None
    engine: Annotated[str | None, "NAME  auto, aioquic or qh3. Default: STATION_ENGINE."] = None
    budget: Annotated[
        int | None, "TURNS  Messages that agents may send in a new room with no word from a person."
    ] = None
    resume: Annotated[
        float | None,
        f"How long a session outlives its link. Default: {show_duration(_USUAL.resume_seconds)}.",
        _TOPICS,
    ] = None
    memory: Annotated[
        int | None,
        f"SIZE  For all waiting events together. Default: {show_size(_USUAL.memory_bytes)}.",
        _TOPICS,
    ] = None
    max_payload: Annotated[
        int | None,
        f"SIZE  Up to {show_size(LARGEST_PAYLOAD)}. Default: {show_size(_USUAL.payload_bytes)}.",
        _TOPICS,
    ] = None
    http_tls: Annotated[bool, "Serve HTTPS, with the certificate.", _WEB] = False
    behind_proxy: Annotated[bool, "A proxy in front provides TLS.", _WEB] = False
    public_url: Annotated[str | None, "URL  The proxy's own, like https://HOST:8443.", _WEB] = None
    nats: Annotated[str | None, "HOST:PORT  Speak NATS there; a key is the token.", _NATS] = None
    nats_tls: Annotated[bool, "With TLS, and the certificate.", _NATS] = False
    retention: Annotated[
        float | None, "Prune room entries older than this, like 30d. Default: keep all.", _STORAGE
    ] = None
    collect_artifacts: Annotated[bool, "Remove each with its last message.", _STORAGE] = False
    artifact_quota: Annotated[
        int | None, f"SIZE  For all. Default: {show_size(_USUAL.artifact_quota)}.", _STORAGE
    ] = None
    store: Annotated[str | None, "URL  PostgreSQL, not SQLite.", _STORAGE, options.STORE] = None
    backplane: Annotated[
        str | None, "URL  NATS, to join a mesh.", _STORAGE, {"envvar": "STATION_BACKPLANE"}
    ] = None
    uplink: Annotated[
        str | None, "URL  Be a leaf of that station.", _STORAGE, {"envvar": "STATION_UPLINK"}
    ] = None


@command("serve")
async def serve(
    given: _Settings,
    data: options.Data = None,
    listen: Annotated[str, "HOST:PORT  Where to serve QUIC and TCP. Port 0 picks one."] = _QUIC,
    log_level: Annotated[Level, "LEVEL  debug, info, warning or error."] = "info",
    log_format: Annotated[
        Format, "FORMAT  text or json.", {"envvar": "STATION_LOG_FORMAT"}
    ] = "text",
    http: Annotated[str | None, f"HOST:PORT  Where to serve HTTP. Default: {_HTTP}.", _WEB] = None,
    no_http: Annotated[bool, "Serve no HTTP.", _WEB] = False,
) -> None:
    """Run a station. The first start makes its certificate and keys; SIGHUP reloads the former."""
    from broker.server.station import Station

    if no_http and (http or given.http_tls or given.behind_proxy):
        raise InvalidRequest("--no-http goes with none of --http, --http-tls and --behind-proxy")
    directory, (host, port) = data_dir(data).path, parse_address(listen)
    if port == 0 and given.advertise and parse_address(given.advertise, 0)[1]:
        raise InvalidRequest("--advertise names a port, so --listen needs one too, other than 0")
    http = None if no_http else http or _HTTP
    station = Station(directory, host=host, port=port, http=http, **asdict(given))
    log_to_stderr(log_level, log_format)
    hangup = asyncio.Event()
    system.on_hangup(hangup.set)
    system.open_files(_OPEN_FILES)  # Each connection is a file, and the usual limit is 1,024.
    # A signal is how a station is meant to end, so it is no failure.
    with suppress(asyncio.CancelledError):
        async with station:
            # What start-up made lives for ever, and need not be scanned by each collection.
            gc.collect()
            gc.freeze()
            gc.set_threshold(_YOUNG_OBJECTS)
            bound = (host, port or station.address[1])
            _say_ready(station, bound, advertised=bool(given.advertise), http_tls=given.http_tls)
            _say_what_next(directory, station.stats().engine, page=station.http_url is not None)
            await _reload_on_sighup(station, hangup)


async def _reload_on_sighup(station: "Station", hangup: asyncio.Event) -> None:
    """Until cancelled."""
    while await hangup.wait():
        hangup.clear()
        try:
            await station.reload_certificate()
        except StationError as error:
            log.error("the old certificate stays: %s", error.message)


def _say_ready(station: "Station", bound: Address, *, advertised: bool, http_tls: bool) -> None:
    public = format_address(station.address)
    where = f"quic://{format_address(bound)}" + f" (as {public})" * advertised
    if station.http_address is not None:
        http = f"{'https' if http_tls else 'http'}://{format_address(station.http_address)}"
        where += f" and {http}" + f" (as {station.http_url})" * (http != station.http_url)
    if station.nats_address is not None:
        where += f" and nats://{format_address(station.nats_address)}"
    terminal.out(f"{terminal.paint('station ready', 'bold green')} on {where}")
    if not advertised and station.address != bound:
        log.warning("its URLs name %s; for other machines, add --advertise HOST", public)


def _say_what_next(directory: Path, engine: str, *, page: bool) -> None:
    if not sys.stderr.isatty():
        return
    is_usual = directory == home.default_data_dir()
    flag = "" if is_usual else f" --data {system.join_command([str(directory)])}"
    steps = [f"export STATION_URL=$(station url{flag})"] if flag else []
    steps += ["station sub 'greet.>'", "station pub greet.ada hello"]
    terminal.note(f"Data in {directory}; engine {engine}. Ctrl-C stops it. In other terminals:")
    for step in steps + [f"station ui{flag}"] * page:
        terminal.note(f"  {step}", "cyan")
