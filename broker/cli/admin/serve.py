"""A station as a process."""

import asyncio
import gc
import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from broker import system
from broker.cli import options, quantities, terminal
from broker.cli.admin.logs import Format, Level, log_to_stderr
from broker.cli.admin.owner import data_dir
from broker.client import home
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.limits import LARGEST_PAYLOAD, Limits
from station_protocol.urls import (
    DEFAULT_HTTP_PORT,
    DEFAULT_PORT,
    Address,
    format_address,
    parse_address,
)

if TYPE_CHECKING:
    from broker.server.station import Station

log = logging.getLogger(__name__)

_HTTP = f"127.0.0.1:{DEFAULT_HTTP_PORT}"
_DEFAULTS = {
    "resume": quantities.show_duration(Limits().resume_seconds),
    "memory": quantities.show_size(Limits().memory_bytes),
    "payload": quantities.show_size(Limits().payload_bytes),
    "largest": quantities.show_size(LARGEST_PAYLOAD),
}
_OPEN_FILES = 16_384
_YOUNG_OBJECTS = 20_000
"""Calls in flight alone pass the default of 700, and are freed without the collector."""


def _web(flag: str, help: str, **more: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="HTTP, MCP and the page", **more)


def _topics(flag: str, help: str) -> Any:
    return typer.Option(
        flag, help=help, parser=quantities.size, metavar="SIZE", rich_help_panel="Topics"
    )


def _nats(flag: str, help: str, **more: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="NATS clients", **more)


def _storage(flag: str, help: str, **more: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="Storage and mesh", **more)


async def serve(
    data: options.Data = None,
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where to serve QUIC and TCP. Port 0 picks one."),
    ] = f"127.0.0.1:{DEFAULT_PORT}",
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="The address that URLs name.")
    ] = None,
    cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own certificate, with its chain.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="That certificate's private key.")
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="auto, aioquic or qh3. Default: STATION_ENGINE."),
    ] = None,
    log_level: Annotated[
        Level, typer.Option(metavar="LEVEL", help="debug, info, warning or error.")
    ] = Level.info,
    log_format: Annotated[
        Format, typer.Option(metavar="FORMAT", envvar="STATION_LOG_FORMAT", help="text or json.")
    ] = Format.text,
    resume: Annotated[
        float | None,
        options.seconds(
            "--resume",
            f"How long a session outlives its link. Default: {_DEFAULTS['resume']}.",
            rich_help_panel="Topics",
        ),
    ] = None,
    memory: Annotated[
        int | None,
        _topics("--memory", f"For all waiting events together. Default: {_DEFAULTS['memory']}."),
    ] = None,
    max_payload: Annotated[
        int | None,
        _topics("--max-payload", f"Up to {_DEFAULTS['largest']}. Default: {_DEFAULTS['payload']}."),
    ] = None,
    http: Annotated[
        str | None, _web("--http", f"Where to serve HTTP. Default: {_HTTP}.", metavar="HOST:PORT")
    ] = None,
    no_http: Annotated[bool, _web("--no-http", "Serve no HTTP.")] = False,
    http_tls: Annotated[bool, _web("--http-tls", "Serve HTTPS, with the certificate.")] = False,
    behind_proxy: Annotated[bool, _web("--behind-proxy", "A proxy in front provides TLS.")] = False,
    public_url: Annotated[
        str | None, _web("--public-url", "The proxy's own, like https://HOST:8443.", metavar="URL")
    ] = None,
    nats: Annotated[
        str | None,
        _nats("--nats", "Speak the NATS protocol there; a key is the token.", metavar="HOST:PORT"),
    ] = None,
    nats_tls: Annotated[bool, _nats("--nats-tls", "With TLS, and the certificate.")] = False,
    retention: Annotated[
        float | None,
        options.seconds(
            "--retention",
            "Prune room entries older than this, like 30d. Default: keep all.",
            rich_help_panel="Storage and mesh",
        ),
    ] = None,
    collect_artifacts: Annotated[
        bool, _storage("--collect-artifacts", "Remove those whose last message is pruned.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            "--budget",
            min=0,
            metavar="N",
            help="Messages that agents may send in a new room with no word from a person.",
        ),
    ] = None,
    artifact_quota: Annotated[
        int | None,
        _storage(
            "--artifact-quota",
            f"Room for all artifacts. Default: {quantities.show_size(Limits().artifact_quota)}.",
            parser=quantities.size,
            metavar="SIZE",
        ),
    ] = None,
    store: Annotated[
        str | None, options.store("PostgreSQL, not SQLite.", rich_help_panel="Storage and mesh")
    ] = None,
    backplane: Annotated[
        str | None,
        _storage("--backplane", "NATS, to join a mesh.", envvar="STATION_BACKPLANE", metavar="URL"),
    ] = None,
    uplink: Annotated[
        str | None,
        _storage("--uplink", "Be a leaf of that station.", envvar="STATION_UPLINK", metavar="URL"),
    ] = None,
) -> None:
    """Run a station. The first start makes its certificate and keys; SIGHUP reloads the former."""
    from broker.server.station import Station

    if no_http and (http or http_tls or behind_proxy):
        raise InvalidRequest("--no-http goes with none of --http, --http-tls and --behind-proxy")
    directory, (host, port) = data_dir(data).path, parse_address(listen)
    if port == 0 and advertise and parse_address(advertise, 0)[1]:
        raise InvalidRequest("--advertise names a port, so --listen needs one too, other than 0")
    station = Station(
        directory,
        host=host,
        port=port,
        http=None if no_http else http or _HTTP,
        http_tls=http_tls,
        behind_proxy=behind_proxy,
        public_url=public_url,
        nats=nats,
        nats_tls=nats_tls,
        advertise=advertise,
        cert=cert,
        key=key,
        engine=engine,
        artifact_quota=artifact_quota,
        memory=memory,
        max_payload=max_payload,
        resume=resume,
        retention=retention,
        collect_artifacts=collect_artifacts,
        budget=budget,
        store=store,
        backplane=backplane,
        uplink=uplink,
    )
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
            _say_ready(station, bound, advertised=bool(advertise), http_tls=http_tls)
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
    flag = (
        ""
        if directory == home.default_data_dir()
        else f" --data {system.join_command([str(directory)])}"
    )
    steps = [f"export STATION_URL=$(station url{flag})"] if flag else []
    steps += ["station sub 'greet.>'", "station pub greet.ada hello"]
    terminal.note(f"Data in {directory}; engine {engine}. Ctrl-C stops it. In other terminals:")
    for step in steps + [f"station ui{flag}"] * page:
        terminal.note(f"  {step}", "cyan")
