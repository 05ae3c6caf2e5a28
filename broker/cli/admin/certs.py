"""The certificate that a station keeps in its data directory."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import data_dir, is_running, with_pin
from broker.cli.command import command
from broker.client import home
from broker.server.datadir import DataDir
from broker.transport.certificates import make_certificate
from station_protocol.errors import NotFound, Unreachable
from station_protocol.urls import Url

Hosts = Annotated[tuple[str, ...], "--host HOST  Another name that it covers. Repeatable."]


@command("certs show")
def show(data: options.Data = None, json: options.Json = False) -> None:
    """Show the certificate's pin, hosts and end date."""
    datadir = _with_certificate(data_dir(data))
    _show(datadir, json)
    announced = _announced(datadir)
    if announced is not None and datadir.certificate().pin not in announced.pins:
        terminal.warn(f"the station last served another, from --cert: pin {announced.pins[0]}")


@command("certs new")
def new(data: options.Data = None, hosts: Hosts = (), json: options.Json = False) -> None:
    """Replace the certificate and its key, which shuts out each client with the old pin."""
    datadir = data_dir(data)
    made = make_certificate(hosts)
    if datadir.next_pin() is not None:
        # A staged key lay beside the old one, so it is no safer.
        datadir.promote_certificate()
    datadir.replace_certificate(made)
    _announce(datadir, made.pin, alone=not is_running(datadir))
    _show(datadir, json)
    terminal.note(
        "Send the station SIGHUP, and then give each client its URL with the new pin alone."
    )


@command("certs rotate")
def rotate(data: options.Data = None, hosts: Hosts = (), json: options.Json = False) -> None:
    """Stage the next certificate, so that clients can learn its pin beforehand."""
    datadir = _with_certificate(data_dir(data))
    _announce(datadir, datadir.stage_certificate(hosts).pin)
    _show(datadir, json)
    terminal.note("Add the next pin to each client's URL, and then run `station certs promote`.")


@command("certs promote")
def promote(data: options.Data = None, json: options.Json = False) -> None:
    """Serve the staged certificate from the next SIGHUP or start."""
    datadir = data_dir(data)
    _announce(datadir, datadir.promote_certificate().pin)
    _show(datadir, json)
    terminal.note("Send the station SIGHUP, or restart it, to serve it.")


def _with_certificate(datadir: DataDir) -> DataDir:
    if (datadir.path / "certificate.pem").exists():
        return datadir
    if (announced := _announced(datadir)) is not None:
        raise NotFound(
            f"{datadir.path} holds no certificate, for its station serves yours from --cert "
            f"(pin {announced.pins[0]}); to change it, replace that file and send SIGHUP"
        )
    raise NotFound(
        f"{datadir.path} holds no certificate; `station serve` or `station certs new` makes one"
    )


def _announced(datadir: DataDir) -> Url | None:
    with suppress(Unreachable):
        return replace(home.local_url(datadir.path), key="")
    return None


def _announce(datadir: DataDir, pin: str, *, alone: bool = False) -> None:
    """So that URLs made from now on work both before and after the reload."""
    if (url := _announced(datadir)) is not None:
        datadir.write_address(with_pin(replace(url, pins=()) if alone else url, pin).reveal())


def _show(datadir: DataDir, json: bool) -> None:
    current, staged = datadir.certificate(), datadir.next_pin()
    pin, hosts, expires = current.pin, current.hosts, current.expires
    if json:
        expires_at = int(expires.timestamp() * 1000)
        jsonlines.emit({"pin": pin, "next_pin": staged, "hosts": hosts, "expires_at": expires_at})
    else:
        tables.facts(pin=pin, next_pin=staged, hosts=", ".join(hosts), expires=expires.date())
