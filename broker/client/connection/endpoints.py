"""Where a node dials, by its URL and its choice of transport."""

import os
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from broker.client import home
from broker.transport import local
from broker.transport.dialer import Endpoint, Target, resolve
from broker.transport.quic.dialer import QuicEndpoint
from broker.transport.quic.engine import choose_engine
from broker.transport.tcp import TcpEndpoint
from station_protocol.errors import InvalidRequest, Unreachable
from station_protocol.urls import Url

Transport = Literal["auto", "quic", "tcp", "local"]
Locate = Callable[[], Awaitable[tuple[Url, list[Endpoint]]]]
"""Gives the URL, and the ways to its stations with the preferred ones first."""


def choose_transport(transport: str | None) -> str:
    """`auto` leaves the choice to `STATION_TRANSPORT`."""
    if transport in (None, "auto"):
        transport = os.environ.get("STATION_TRANSPORT") or "auto"
    if transport not in get_args(Transport):
        raise InvalidRequest(
            f"unknown transport {transport!r:.80}; choose auto, quic, tcp or local"
        )
    if transport == "local" and not local.AVAILABLE:
        raise InvalidRequest("this system has no local socket; choose auto, quic or tcp")
    return transport


def locator(
    given: str | None, transport: str | None, engine_name: str | None, data_dir: Path | None = None
) -> Locate:
    """Where the station's `data_dir` is known, `auto` tries the socket there first."""
    given = given if given is not None else os.environ.get("STATION_URL") or None
    if given is None:
        data_dir = home.default_data_dir()
    choose_engine(engine_name)
    return partial(_locate, given, choose_transport(transport), engine_name, data_dir)


async def _locate(
    given: str | None, transport: str, engine_name: str | None, data_dir: Path | None
) -> tuple[Url, list[Endpoint]]:
    # Looked up each time, because a local station may come back on another port.
    url = home.find_url(given)
    endpoints: list[Endpoint] = []
    if transport == "local" or (transport == "auto" and data_dir is not None and local.AVAILABLE):
        target = Target("localhost", socket.AF_UNIX, url.addresses[0])
        endpoints.append(local.LocalEndpoint(data_dir or local.directory_of(url), target))
    try:
        targets = [] if transport == "local" else await resolve(url.addresses)
    except Unreachable:
        if not endpoints:
            raise
        targets = []
    if transport != "tcp":
        endpoints += [QuicEndpoint(target, choose_engine(engine_name)) for target in targets]
    if transport != "quic":
        endpoints += map(TcpEndpoint, targets)
    return url, endpoints
