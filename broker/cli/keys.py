"""URLs, access keys and names."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.command import Group
from broker.cli.owner import Keeper, data_dir, with_pin
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from broker.client import home
from station_protocol.grants import Grants
from station_protocol.operations import admin
from station_protocol.operations.stats import DescribeStation
from station_protocol.urls import parse_url

KeyName = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]


def url(
    data: options.Data = None,
    owner: Annotated[bool, typer.Option("--owner", help="With the owner's key.")] = False,
) -> None:
    """Print the URL that clients connect with. It holds a key."""
    datadir = data_dir(data)
    found = home.local_url(datadir.path, "owner" if owner else "local")
    terminal.out(with_pin(found, datadir.next_pin()).reveal())


def _patterns(flag: str, may: str) -> Any:
    return typer.Option(flag, metavar="PATTERN", help=f"May {may} there. Repeatable.")


async def create(
    keeper: Keeper,
    name: KeyName,
    human: Annotated[bool, typer.Option("--human", help="A user key: a person speaks.")] = False,
    trusted: Annotated[
        bool, typer.Option("--trusted", help="Its confirmations make others' claims verified.")
    ] = False,
    publish: Annotated[list[str] | None, _patterns("--publish", "publish and request")] = None,
    subscribe: Annotated[list[str] | None, _patterns("--subscribe", "subscribe")] = None,
    serve: Annotated[list[str] | None, _patterns("--serve", "reply and join groups")] = None,
    rooms: Annotated[
        bool, typer.Option("--rooms", help="May use rooms, rings, presence and artifacts.")
    ] = False,
) -> None:
    """Make a key, and print its URL: the only time that it is shown.

    With any of --publish, --subscribe, --serve or --rooms, the key gets only what is listed.
    """
    station, directory = keeper.find_url(), keeper.directory()
    if directory is not None:
        station = with_pin(station, data_dir(directory).next_pin())
    elif station.pins:
        for pin in parse_url((await keeper.call(DescribeStation())).url).pins:
            station = with_pin(station, pin)
    patterns = (tuple(publish or ()), tuple(subscribe or ()), tuple(serve or ()))
    made = await keeper.call(admin.CreateKey(name, human, trusted, *patterns, rooms=rooms))
    revealed = replace(station, key=made.secret).reveal()
    if keeper.json:
        jsonlines.emit({"name": made.name, "url": revealed})
    else:
        terminal.out(revealed)


async def list_keys(keeper: Keeper) -> None:
    """List the keys, without their secrets."""

    def row(key: admin.KeyInfo) -> tuple[object, ...]:
        kind = ("user" if key.human else "agent") + (", trusted" if key.trusted else "")
        may = uses(key.grants)
        if key.revoked_at is not None:
            return Styled(key.name, "dim"), kind, ago(key.created_at), Styled("revoked", "red")
        return Styled(key.name, "bold"), kind, ago(key.created_at), may

    listed = await keeper.call(admin.ListKeys())
    tables.show(listed, keeper.json, "KEY|KIND|CREATED|MAY USE", row, "no keys")


async def revoke(keeper: Keeper, name: KeyName) -> None:
    """End a key's connections and waits at once, for good."""
    await keeper.call(admin.RevokeKey(name))
    jsonlines.done(keeper.json, f"revoked the key {name}", revoked=name)


async def list_names(keeper: Keeper) -> None:
    """List the names that are taken, and the keys that they are bound to."""

    def row(name: admin.NameInfo) -> tuple[object, ...]:
        author = name.author
        return Styled(author.name, "bold"), author.kind, name.key, name.proof, ago(name.created_at)

    listed = await keeper.call(admin.ListNames())
    empty = "no names are taken; a client takes one with --name"
    tables.show(listed, keeper.json, "NAME|KIND|KEY|PROOF|TAKEN", row, empty)


async def release(keeper: Keeper, name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Let another identity take a name, and end its holder's connections."""
    await keeper.call(admin.ReleaseName(name))
    jsonlines.done(keeper.json, f"released the name {name}", released=name)


def uses(grants: Grants) -> str:
    if grants == Grants():
        return "everything"
    lists = {"publish": grants.publish, "subscribe": grants.subscribe, "serve": grants.serve}
    parts = [f"{use} {' '.join(patterns)}" for use, patterns in lists.items() if patterns]
    return "; ".join(parts + ["rooms"] * grants.rooms)


keys = Group(
    "Create, list and revoke access keys.", {"create": create, "list": list_keys, "revoke": revoke}
)
names = Group("List and release names.", {"list": list_names, "release": release})
