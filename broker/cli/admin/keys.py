"""URLs, access keys and names."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import Keeper, Owner, data_dir, with_pin
from broker.cli.command import Group
from broker.cli.quantities import ago, ahead, counted, show_duration, show_size, size
from broker.cli.tables import Styled
from broker.client import home
from broker.transport.certificates import load_chain
from station_protocol.grants import Bounds
from station_protocol.operations import admin
from station_protocol.operations.stats import DescribeStation
from station_protocol.urls import Url, parse_url

KeyName = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]
Expires = Annotated[float | None, options.seconds("--expires", "It stops working after this long.")]


@dataclass(frozen=True)
class Trust:
    """How the printed URL tells clients to check the station."""

    ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Name this authority in the URL, instead of a pin."),
    ] = None
    no_pin: Annotated[
        bool, typer.Option("--no-pin", help="No pin: the certificate has a public authority.")
    ] = False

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


def url(
    trust: Trust,
    data: options.Data = None,
    owner: Annotated[bool, typer.Option("--owner", help="With the owner's key.")] = False,
) -> None:
    """Print the URL that clients connect with. It holds a key."""
    datadir = data_dir(data)
    found = home.local_url(datadir.path, "owner" if owner else "local")
    terminal.out(trust.apply(with_pin(found, datadir.next_pin()), datadir.path).reveal())


def _patterns(flag: str, may: str) -> Any:
    return typer.Option(flag, metavar="PATTERN", help=f"May {may}. Repeatable.")


def _bound(flag: str, help: str, metavar: str = "N", **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Bounds", **more)


MaxConnections = Annotated[int | None, _bound("--max-connections", "Connections at once.")]
MaxEvents = Annotated[int | None, _bound("--max-events", "Events, requests and records a second.")]
MaxSends = Annotated[int | None, _bound("--max-sends", "Messages to rooms a second.")]
MaxStored = Annotated[
    int | None,
    _bound("--max-stored", "Its artifacts, messages and records together.", "SIZE", parser=size),
]


async def create(
    keeper: Keeper,
    trust: Trust,
    name: KeyName,
    human: Annotated[bool, typer.Option("--human", help="A user key: a person speaks.")] = False,
    trusted: Annotated[
        bool, typer.Option("--trusted", help="Its confirmations make others' claims verified.")
    ] = False,
    leaf: Annotated[
        bool, typer.Option("--leaf", help="For another station's --uplink; it bounds what crosses.")
    ] = False,
    publish: Annotated[
        list[str] | None, _patterns("--publish", "publish and request there")
    ] = None,
    subscribe: Annotated[list[str] | None, _patterns("--subscribe", "subscribe there")] = None,
    serve: Annotated[list[str] | None, _patterns("--serve", "reply and join groups there")] = None,
    rooms: Annotated[
        bool, typer.Option("--rooms", help="May use all rooms, rings, presence and artifacts.")
    ] = False,
    room: Annotated[list[str] | None, _patterns("--room", "use those rooms")] = None,
    read_room: Annotated[
        list[str] | None, _patterns("--read-room", "only read those rooms")
    ] = None,
    max_connections: MaxConnections = None,
    max_events: MaxEvents = None,
    max_sends: MaxSends = None,
    max_stored: MaxStored = None,
    expires: Expires = None,
) -> None:
    """Make a key, and print its URL: the only time that it is shown.

    With any pattern, or with --rooms, the key gets only what is listed.
    """
    op = admin.CreateKey(
        name,
        human,
        trusted,
        publish=tuple(publish or ()),
        subscribe=tuple(subscribe or ()),
        serve=tuple(serve or ()),
        rooms=rooms,
        write_rooms=tuple(room or ()),
        read_rooms=tuple(read_room or ()),
        bounds=Bounds(max_connections, max_events, max_sends, max_stored),
        expires_in=expires,
        leaf=leaf,
    )
    await _print_url(keeper, trust, op)
    if (rights := op.grants().describe()) == "everything":
        rights = "everything on all topics and in all rooms; --publish, --room and others limit it"
    terminal.note(f"The rights of {name}: {rights}.")


async def rotate(
    keeper: Keeper,
    trust: Trust,
    name: KeyName,
    grace: Annotated[
        float | None,
        options.seconds("--grace", "How long the old secret still works. Default: 1h."),
    ] = None,
    expires: Expires = None,
) -> None:
    """Give a key a new secret, and print its URL. Its names, rooms and rights stay."""
    grace = admin.GRACE_SECONDS if grace is None else grace
    await _print_url(keeper, trust, admin.RotateKey(name, grace, expires))
    if not keeper.json:
        left = f"works for {show_duration(grace)} more" if grace else "works no longer"
        terminal.note(f"The old secret {left}.")


async def set_bounds(
    keeper: Keeper,
    name: KeyName,
    max_connections: MaxConnections = None,
    max_events: MaxEvents = None,
    max_sends: MaxSends = None,
    max_stored: MaxStored = None,
) -> None:
    """Change the bounds that are given, at once. 0 lifts a bound. No connection is ended."""
    changes = Bounds(max_connections, max_events, max_sends, max_stored)
    bounds = await keeper.call(admin.SetBounds(name, changes))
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
    if keeper.json:
        jsonlines.emit({"name": op.name, "url": revealed})
    else:
        terminal.out(revealed)


async def list_keys(keeper: Keeper) -> None:
    """List the keys, without their secrets."""

    def row(key: admin.KeyInfo) -> tuple[object, ...]:
        kind = ("user" if key.human else "agent") + (", trusted" if key.trusted else "")
        expired = key.expires_at is not None and key.expires_at <= time.time() * 1000
        if key.revoked_at is not None or expired:
            state = Styled("expired" if key.revoked_at is None else "revoked", "red")
            return Styled(key.name, "dim"), kind, ago(key.created_at), state
        may = "; ".join([key.grants.describe(), *_bounds(key.bounds), *_ends(key)])
        return Styled(key.name, "bold"), kind, ago(key.created_at), may

    listed = await keeper.call(admin.ListKeys())
    tables.show(listed, keeper.json, "KEY|KIND|CREATED|MAY USE", row, "no keys")


def _bounds(bounds: Bounds) -> list[str]:
    parts = [
        bounds.connections and f"at most {counted(bounds.connections, 'connection')}",
        bounds.events_per_second and f"at most {bounds.events_per_second:,} events/s",
        bounds.sends_per_second and f"at most {bounds.sends_per_second:,} sends/s",
        bounds.stored_bytes and f"at most {show_size(bounds.stored_bytes)} stored",
    ]
    return [part for part in parts if isinstance(part, str)]


def _ends(key: admin.KeyInfo) -> list[str]:
    parts = [
        key.expires_at and f"expires {ahead(key.expires_at)}",
        key.grace_ends_at and f"its old secret ends {ahead(key.grace_ends_at)}",
    ]
    return [part for part in parts if isinstance(part, str)]


async def list_names(keeper: Keeper) -> None:
    """List the names that are taken, and the keys that they are bound to."""

    def row(name: admin.NameInfo) -> tuple[object, ...]:
        author = name.author
        return Styled(author.name, "bold"), author.kind, name.key, name.proof, ago(name.created_at)

    listed = await keeper.call(admin.ListNames())
    empty = "no names are taken; a client takes one with --name"
    tables.show(listed, keeper.json, "NAME|KIND|KEY|PROOF|TAKEN", row, empty)


def identity(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Print the secret that proves a name, for STATION_IDENTITY. It is made if there is none."""
    terminal.out(home.identity(name).private_bytes_raw().hex())


keys = Group(
    "Create, list, rotate, bound and revoke access keys.",
    {
        "create": create,
        "list": list_keys,
        "rotate": rotate,
        "set-bounds": set_bounds,
    },
)
names = Group(
    "List and release names, and show the identity of one.",
    {"list": list_names, "identity": identity},
)
