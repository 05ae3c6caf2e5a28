"""Checks each step between this machine and a station, and says how to mend what is wrong."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Literal

from cryptography.x509 import load_der_x509_certificate

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.failures import redact
from broker.cli.quantities import counted, show_size
from broker.client import home
from broker.client.connection.connection import Connection
from broker.client.connection.endpoints import locator
from broker.system import LINUX
from broker.transport import dialer, local, trust
from broker.transport.certificates import expiry_warning
from broker.transport.link import Link
from broker.transport.quic.dialer import measure, open_socket
from broker.transport.quic.engine import choose_engine, has_qh3
from broker.transport.quic.udp import BUFFER_BYTES
from broker.transport.tcp import TcpEndpoint
from station_protocol.errors import StationError, Unavailable, Unreachable
from station_protocol.operations.stats import DescribeStation
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo
from station_protocol.urls import Address, Url, format_address

_ORDER = ("engine", "buffers", "url", "udp", "tcp", "local", "pin", "key", "health")
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "dim"}

Status = Literal["ok", "warn", "fail", "skip"]


class _Report:
    def __init__(self, json: bool) -> None:
        self._json = json
        self.made: set[str] = set()
        self.failures: list[tuple[str, StationError]] = []

    def add(self, check: str, status: Status, detail: str) -> None:
        self.made.add(check)
        if self._json:
            jsonlines.emit({"check": check, "status": status, "detail": detail})
            return
        painted = terminal.paint(status.ljust(4), _COLOURS[status])
        first, *rest = tables.wrapped([terminal.clean(detail)], margin=15)
        terminal.out(f"\n{' ' * 15}".join([f"{painted}  {check:<7}  {first}", *rest]))

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except StationError as error:
            self.failures.append((name, error))
            self.add(name, "fail", redact(error.message))


@command("doctor")
async def doctor(client: Client, timeout: Annotated[float, "For each step."] = 5) -> None:
    """Find out why a client cannot connect, or is slow."""
    report = _Report(client.json)
    with report.checking("engine"):
        report.add("engine", *_engine())
    report.add("buffers", *_buffers())
    with report.checking("url"):
        url = home.find_url(client.url)
        given = "--url" if client.url else os.environ.get("STATION_URL") and "STATION_URL"
        report.add("url", "ok", f"{url.where}, from {given or home.default_data_dir()}")
    if not report.failures:
        sound = [each for each in url.addresses if await _paths(report, url, each, timeout)]
        await _local(report, url, timeout)
        if sound:
            await _station(report, replace(url, addresses=tuple(sound)), client.name, timeout)
    for name in _ORDER:
        if name not in report.made:
            report.add(name, "skip", "mend the failure above first")
    if report.failures:
        name, error = report.failures[0]
        raise type(error)(f"the {name} check failed")


def _engine() -> tuple[Status, str]:
    engine, loop = choose_engine().NAME, "uvloop" if find_spec("uvloop") else "asyncio"
    if engine == "qh3":
        return "ok", f"{engine} on {loop}"
    cure = "unset STATION_ENGINE" if has_qh3() else "pip install 'quic-station[fast]'"
    return "warn", f"{engine} on {loop} works, but qh3 is faster; {cure}"


def _buffers() -> tuple[Status, str]:
    sizes = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            with suppress(OSError):
                probe.setsockopt(socket.SOL_SOCKET, option, BUFFER_BYTES)
            # Linux reports twice what it granted, to allow for its own bookkeeping.
            sizes.append(probe.getsockopt(socket.SOL_SOCKET, option) // (2 if LINUX else 1))
    found = f"{show_size(sizes[0])} to receive, {show_size(sizes[1])} to send"
    if min(sizes) >= BUFFER_BYTES:
        return "ok", found
    limits = f"net.core.rmem_max={BUFFER_BYTES} net.core.wmem_max={BUFFER_BYTES}"
    limits = limits if LINUX else f"kern.ipc.maxsockbuf={4 * BUFFER_BYTES}"
    return "warn", f"{found}, which slows bursts; run: sudo sysctl -w {limits}"


async def _paths(report: _Report, url: Url, address: Address, timeout: float) -> bool:
    """One path is enough, so the other's failure is only a warning."""
    where, alone = format_address(address), replace(url, addresses=(address,))
    tried = await asyncio.gather(_udp(address), _tcp(address, timeout), return_exceptions=True)
    found = dict(zip(("udp", "tcp"), tried, strict=True))
    works = [name for name, each in found.items() if isinstance(each, str)]
    for name, each in found.items():
        with report.checking(name):
            if isinstance(each, str):
                report.add(name, "ok", f"{where} answers, {each}")
            elif works and isinstance(each, StationError):
                report.add(name, "warn", f"{each.message}; clients use {works[0].upper()}")
            else:
                raise each
    if works:
        with report.checking("pin"):
            pin, chain = await _pin(alone, "quic" if "udp" in works else "tcp", timeout)
            expires = load_der_x509_certificate(chain[0]).not_valid_after_utc
            how = "matches the URL's pin" if url.pins else "is trusted by its chain"
            detail, warning = f"the certificate ({pin[:16]}...) {how}", expiry_warning(expires)
            detail += f", but {warning}" if warning else f", and is valid until {expires.date()}"
            report.add("pin", "warn" if warning else "ok", detail)
            return True
    return False


async def _tcp(address: Address, timeout: float) -> str:
    async def hang_up(link: Link, _: dialer.Endpoint) -> str:
        link.close()
        return "with TLS"

    endpoints = list(map(TcpEndpoint, await dialer.resolve([address])))
    return await dialer.dial(endpoints, hang_up, timeout)


async def _local(report: _Report, url: Url, timeout: float) -> None:
    try:
        await _pin(url, "local", timeout)
    except StationError:
        report.add("local", "skip", "the station does not run here under this account")
    else:
        report.add("local", "ok", f"its socket in {local.directory_of(url)} answers")


async def _pin(url: Url, transport: str, timeout: float) -> tuple[str, list[bytes]]:
    """Goes as far as the certificate and sends no key, so a failure here is never the key's."""

    async def verified(link: Link, endpoint: dialer.Endpoint) -> tuple[str, list[bytes]]:
        with closing(link):
            chain = link.peer_certificates()
            return trust.verify(url, endpoint.target.host, chain), chain or []

    _, endpoints = await locator(url.reveal(), transport, None)()
    return await dialer.dial(endpoints, verified, timeout)


async def _udp(address: Address) -> str:
    failure = Unreachable(
        f"no answer from {format_address(address)}; check that the station runs, that it listens "
        f"on that address (--listen), and that firewalls let UDP port {address[1]} through"
    )
    for target in await dialer.resolve([address]):
        try:
            with closing(open_socket(target)) as udp:
                if size := await measure(udp, target.peer):
                    return f"with packets of up to {size:,} bytes"
        except Unreachable as error:
            failure = error
    raise failure


async def _station(report: _Report, url: Url, name: str | None, timeout: float) -> None:
    async with AsyncExitStack() as stack:
        connection = None
        with report.checking("key"):
            connection = await Connection.open(url.reveal(), name=name, timeout=timeout)
            stack.push_async_callback(connection.close)
            me, may = connection.welcome.author, connection.welcome.grants.describe()
            report.add("key", "ok", f"speaks as {me.name} ({me.kind}); may use {may}")
        if connection is not None:
            with report.checking("health"):
                about = await connection.call(DescribeStation())
                if down := " and ".join(part for part, up in about.health.items() if not up):
                    why = ", and ".join(about.problems) or "its log says why"
                    raise Unavailable(f"the station's {down} is down; {why}")
                page = f"page at {about.http_url}" if about.http_url else "no HTTP"
                up = " and ".join(about.health)
                detail = f"{up} up; version {about.version} on {about.engine}; {page}"
                detail = "; ".join([detail, *about.problems])
                report.add("health", "warn" if about.problems else "ok", detail)
                _uplinks(report, await connection.call(ListUplinks()))


def _uplinks(report: _Report, uplinks: list[UplinkInfo]) -> None:
    """Only a warning, as a station serves its clients without them. Sound leaves share a line."""
    sound = 0
    for each in uplinks:
        troubled = each.state != "up" or each.error
        if each.side == "below" and not troubled:
            sound += 1
            continue
        who = f"leaf {each.name}" if each.side == "below" else f"uplink to {each.name or 'above'}"
        counts = f"backlog {each.backlog:,}, missed {each.missed:,}, lost {each.lost:,}"
        facts = (f"the {who} is {each.state}", each.name and counts, each.error)
        report.add("uplink", "warn" if troubled else "ok", "; ".join(filter(None, facts)))
    if sound:
        backlog = sum(each.backlog for each in uplinks if each.side == "below")
        report.add("uplink", "ok", f"{counted(sound, 'leaf', 'leaves')} up; backlog {backlog:,}")
