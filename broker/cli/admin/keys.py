"""URLs, access keys, names, and the audit log."""

import time
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import structs

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import Keeper, Owner, data_dir, with_pin
from broker.cli.command import command
from broker.cli.plain import confirms, lists
from broker.cli.quantities import ago, ahead, clock, counted, show_duration, show_size
from broker.cli.tables import Styled
from broker.client import home
from broker.transport.certificates import load_chain
from station_protocol.grants import Bounds
from station_protocol.operations import admin
from station_protocol.operations.stats import DescribeStation
from station_protocol.urls import Url, parse_url

_KEY = "NAME  The key's name."
_EXPIRES = "--expires TIME  It stops working after this long."
_BOUND = options.panel("Bounds") | {"min": 0}


@dataclass(frozen=True)
class Trust:
    """How the printed URL tells clients to check the station."""

    ca: Annotated[Path | None, "FILE  Name this authority in the URL, instead of a pin."] = None
    no_pin: Annotated[bool, "No pin: the certificate has a public authority."] = False

    def apply(self, url: Url, directory: Path | None) -> Url:
        if self.ca is not None:
            load_chain(self.ca)
            return replace(url, pins=(), ca=str(self.ca.expanduser().absolute()))
        if self.no_pin:
            return replace(url, pins=(), ca=None)
        served = directory and data_dir(directory).served()
        if served and served.issuer != served.subject:
            terminal.note(
                "This URL pins the certificate's key, so a renewal with a new key shuts it out. "
                "For one that outlasts renewals, add --ca FILE, or --no-pin for a public authority."
            )
        return url


@command("url")
def url(
    trust: Trust, data: options.Data = None, owner: Annotated[bool, "With the owner's key."] = False
) -> None:
    """Print the URL that clients connect with. It holds a key."""
    datadir = data_dir(data)
    found = home.local_url(datadir.path, "owner" if owner else "local")
    terminal.out(trust.apply(with_pin(found, datadir.next_pin()), datadir.path).reveal())


@dataclass(frozen=True)
class _Bounds:
    max_connections: Annotated[int | None, "N  Connections at once.", _BOUND] = None
    max_events: Annotated[int | None, "N  Events, requests and records a second.", _BOUND] = None
    max_sends: Annotated[int | None, "N  Messages to rooms a second.", _BOUND] = None
    max_stored: Annotated[int | None, "SIZE  Its artifacts, messages and records.", _BOUND] = None


@command(
    "keys create",
    name=_KEY,
    human="A user key: a person speaks.",
    trusted="Its confirmations make others' claims verified.",
    leaf="For another station's --uplink; it bounds what crosses.",
    publish="PATTERN  May publish and request there. Repeatable.",
    subscribe="PATTERN  May subscribe there. Repeatable.",
    serve="PATTERN  May reply and join groups there. Repeatable.",
    rooms="May use all rooms, rings, presence and artifacts.",
    write_rooms="--room PATTERN  May use those rooms. Repeatable.",
    read_rooms="--read-room PATTERN  May only read those rooms. Repeatable.",
    expires_in=_EXPIRES,
)
async def create(keeper: Keeper, trust: Trust, op: admin.CreateKey, bounds: _Bounds) -> None:
    """Make a key, and print its URL: the only time that it is shown.

    With any pattern, or with --rooms, the key gets only what is listed.
    """
    await _print_url(keeper, trust, structs.replace(op, bounds=Bounds(*astuple(bounds))))
    if (rights := op.grants().describe()) == "everything":
        rights = "everything on all topics and in all rooms; --publish, --room and others limit it"
    terminal.note(f"The rights of {op.name}: {rights}.")


@command(
    "keys rotate",
    name=_KEY,
    grace="How long the old secret still works. Default: 1h.",
    expires_in=_EXPIRES,
)
async def rotate(keeper: Keeper, trust: Trust, op: admin.RotateKey) -> None:
    """Give a key a new secret, and print its URL. Its names, rooms and rights stay."""
    await _print_url(keeper, trust, op)
    if not keeper.json:
        left = f"works for {show_duration(op.grace)} more" if op.grace else "works no longer"
        terminal.note(f"The old secret {left}.")


@command("keys set-bounds")
async def set_bounds(keeper: Keeper, name: Annotated[str, _KEY], changes: _Bounds) -> None:
    """Change the bounds that are given, at once. 0 lifts a bound. No connection is ended."""
    bounds = await keeper.call(admin.SetBounds(name, Bounds(*astuple(changes))))
    words = "; ".join(_bounds(bounds)) or "no bounds"
    jsonlines.done(keeper.json, f"the key {name} has {words}", name=name, bounds=bounds)


async def url_of_new_key(keeper: Owner, trust: Trust, op: admin.CreateKey | admin.RotateKey) -> Url:
    station, directory = keeper.find_url(), keeper.directory()
    if directory is not None:
        station = with_pin(station, data_dir(directory).next_pin())
    elif station.pins:
        for pin in parse_url((await keeper.call(DescribeStation())).url).pins:
            station = with_pin(station, pin)
    station = trust.apply(station, directory)
    return replace(station, key=(await keeper.call(op)).secret)


async def _print_url(keeper: Keeper, trust: Trust, op: admin.CreateKey | admin.RotateKey) -> None:
    revealed = (await url_of_new_key(keeper, trust, op)).reveal()
    jsonlines.result(keeper.json, {"name": op.name, "url": revealed}, revealed)


@lists(admin.ListKeys, "KEY|KIND|CREATED|MAY USE", "no keys")
def _key(key: admin.KeyInfo) -> tuple[object, ...]:
    """List the keys, without their secrets."""
    kind = ("user" if key.human else "agent") + (", trusted" if key.trusted else "")
    expired = key.expires_at is not None and key.expires_at <= time.time() * 1000
    if key.revoked_at is not None or expired:
        state = Styled("expired" if key.revoked_at is None else "revoked", "red")
        return Styled(key.name, "dim"), kind, ago(key.created_at), state
    may = [key.grants.describe(), *_bounds(key.bounds)]
    may += [f"expires {ahead(key.expires_at)}"] * bool(key.expires_at)
    may += [f"its old secret ends {ahead(key.grace_ends_at)}"] * bool(key.grace_ends_at)
    return Styled(key.name, "bold"), kind, ago(key.created_at), "; ".join(may)


def _bounds(bounds: Bounds) -> list[str]:
    parts = [
        bounds.connections and f"at most {counted(bounds.connections, 'connection')}",
        bounds.events_per_second and f"at most {bounds.events_per_second:,} events/s",
        bounds.sends_per_second and f"at most {bounds.sends_per_second:,} sends/s",
        bounds.stored_bytes and f"at most {show_size(bounds.stored_bytes)} stored",
    ]
    return [part for part in parts if isinstance(part, str)]


@lists(
    admin.ListNames,
    "NAME|KIND|KEY|PROOF|TAKEN",
    "no names are taken; a client takes one with --name",
)
def _name(name: admin.NameInfo) -> tuple[object, ...]:
    """List the names that are taken, and the keys that they are bound to."""
    author = name.author
    return Styled(author.name, "bold"), author.kind, name.key, name.proof, ago(name.created_at)


@command("names identity")
def identity(name: str) -> None:
    """Print the secret that proves a name, for STATION_IDENTITY. It is made if there is none."""
    terminal.out(home.identity(name).private_bytes_raw().hex())


confirms(admin.RevokeKey, lambda op, _: (f"revoked the key {op.name}", {"revoked": op.name}))
confirms(admin.ReleaseName, lambda op, _: (f"released the name {op.name}", {"released": op.name}))


@command("audit")
async def audit(
    keeper: Keeper,
    action: Annotated[str | None, "NAME  Only this, such as key or key.rotate."] = None,
    since: Annotated[float | None, "Only the last, like 7d."] = None,
    limit: Annotated[int, "N  The newest N entries."] = 100,
    prune: Annotated[float | None, "Remove the entries older than this instead."] = None,
) -> None:
    """Show who made, rotated, revoked, redacted and deleted what."""
    if prune is not None:
        count = await keeper.call(admin.PruneAudit(prune))
        jsonlines.done(keeper.json, f"removed {counted(count, 'entry', 'entries')}", removed=count)
        return
    start = 0 if since is None else max(0, int((time.time() - since) * 1000))
    entries: list[admin.AuditEntry] = []
    while wanted := min(limit - len(entries), admin.AUDIT_PAGE):
        before = entries[0].id if entries else None
        entries[:0] = page = await keeper.call(admin.ReadAudit(wanted, start, action, before))
        if len(page) < wanted:
            break

    def row(each: admin.AuditEntry) -> tuple[object, ...]:
        return clock(each.at), each.actor, Styled(each.action, "bold"), each.target, each.detail

    tables.show(entries, keeper.json, "WHEN|WHO|DID|TO|DETAIL", row, "nothing is recorded")
