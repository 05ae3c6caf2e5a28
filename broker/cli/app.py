"""The table of commands. A command's module is imported only to run it, or to list it."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from broker.cli import jsonlines, plain, terminal
from broker.cli.client import Client
from broker.cli.command import COMMANDS, for_typer, run_async
from station_protocol.operations.work import GetPending

# Heading of --help -> module -> first words. `plain` adds the commands that are only declared.
_MODULES = {
    "Start here": {
        "demo": "demo",
        "admin.serve": "serve",
        "doors": "ui mcp",
        "admin.doctor": "doctor",
    },
    "Topics": {"topics.events": "pub sub request reply presence"},
    "Streams and queues": {
        "streams.streams": "streams",
        "streams.queues": "queues",
        "streams.work": "work",
    },
    "Rooms": {
        "rooms.membership": "open rooms room",
        "rooms.messages": "say ask read wait mark-read message tail react redact search pin pins",
    },
    "Working together": {
        "rooms.pending": "pending wait-any room",
        "rooms.presence": "agents status ring rings",
        "agents.team": "team",
        "agents.digest": "digest runs",
        "agents.invite": "invite",
        "agents.run": "run",
        "agents.hook": "hook",
        "rooms.work": "tasks task lanes lane claim-status head review findings finding",
        "rooms.artifacts": "put get artifacts",
    },
    "Running a station": {
        "admin.keys": "url keys names audit",
        "admin.certs": "certs",
        "admin.stats": "stats history trouble mesh uplinks topics connections",
        "admin.storage": "backup verify migrate",
        "admin.bench": "bench",
    },
}
_GROUPS = {
    "streams": "Durable topics, and consumer groups.",
    "queues": "Background jobs, with results and schedules.",
    "room": "A room's members, state and transcript; steering, closing and deleting it.",
    "rings": "List and answer rings; set your contact policy.",
    "team": "Start, watch and stop the agents of a team.toml.",
    "task": "Accept, decline, cancel and reassign tasks.",
    "lane": "Claim and release lanes.",
    "finding": "Answer, resolve and reopen findings.",
    "artifacts": "List and remove artifacts.",
    "keys": "Create, list, rotate, bound and revoke access keys.",
    "names": "List and release names, and show the identity of one.",
    "certs": "Show, replace and rotate the certificate.",
    "topics": "See what flows on topics.",
    "connections": "See who is connected, and end a connection.",
}
_HELP = ("--help", "-h")
_SHARED = ("--url", "--name", "--json", "--data")


class _PlainFlags:
    def get_params(self, ctx: Any) -> Any:
        """Help would show `<bool>` beside a flag, as if it took a value."""
        for parameter in (parameters := super().get_params(ctx)):  # type: ignore[misc]
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Command(_PlainFlags, TyperCommand):
    pass


class _Commands(_PlainFlags, TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """In the table's order. Typer would put the groups last."""
        if ctx.parent is not None:
            return super().list_commands(ctx)
        return [name for name in _listed() if name in self.commands]


def run(arguments: list[str]) -> None:
    arguments = _command_first(arguments)
    if (client := _of_a_hook(arguments)) is not None:
        run_async(_print_pending(client))
        return
    wanted = [name for name in arguments[:1] if name in _listed()]
    if wanted:
        arguments = [*wanted, *_with_default(wanted[0], arguments[1:])]
    command = build([] if arguments == ["--version"] else wanted or _listed())
    # Not `command.main`, which has its own ideas of how to report failures and closed pipes.
    with command.make_context("station", arguments) as context:
        command.invoke(context)


def _command_first(arguments: list[str]) -> list[str]:
    """Allows `station --url URL pub …`, and so an alias that holds the shared options."""
    start = 0
    while start < len(arguments) and arguments[start].partition("=")[0] in _SHARED:
        start += 1 if arguments[start] == "--json" or "=" in arguments[start] else 2
    shared, rest = arguments[:start], arguments[start:]
    end = rest.index("--") if "--" in rest else len(rest)
    return [*rest[:end], *shared, *rest[end:]]


def _of_a_hook(arguments: list[str]) -> Client | None:
    """`pending --json` runs at each turn of an agent, and Typer's parser is slow to load."""
    if arguments[:1] != ["pending"] or "--json" not in arguments:
        return None
    rest, given = iter(arguments[1:]), {}
    for flag in rest:
        if flag in ("--name", "--url") and (value := next(rest, None)) is not None:
            given[flag] = value
        elif flag != "--json":
            return None
    if "--json" in given.values():
        return None
    return Client(given.get("--url"), given.get("--name"), json=True)


async def _print_pending(client: Client) -> None:
    jsonlines.emit(await client.call(GetPending()))


def build(names: Iterable[str]) -> Any:
    """The `station` command, with only those that start with these words."""
    app = _typer("A pub/sub broker on QUIC, with durable rooms for agents and people.")
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        heading, members = _listed()[name][0], _members(name)
        if not members:
            app.command(name, cls=_Command, rich_help_panel=heading)(for_typer(name))
            continue
        group = _typer(_GROUPS.get(name) or ", ".join(members).capitalize() + ".")
        group.callback(invoke_without_command=True)(_help_if_bare)
        for member in members:
            group.command(member, cls=_Command)(for_typer(f"{name} {member}"))
        app.add_typer(group, name=name, rich_help_panel=heading)
    return typer.main.get_command(app)


@cache
def _listed() -> dict[str, tuple[str, list[str]]]:
    """By first word: its heading, and its modules."""
    listed: dict[str, tuple[str, list[str]]] = {}
    for heading, modules in _MODULES.items():
        for module, names in modules.items():
            for name in names.split():
                listed.setdefault(name, (heading, []))[1].append(module)
    for words in plain.declared():
        listed.setdefault(words.split()[0], ("More", []))
    return listed


def _members(name: str) -> list[str]:
    """Enter the commands with this first word, and return their second words."""
    for module in _listed()[name][1]:
        import_module(f"{__package__}.{module}")
    for words, kind in plain.declared().items():
        if words.split()[0] == name and words not in COMMANDS:
            plain.derive(kind)
    return [words.split()[1] for words in COMMANDS if words.startswith(f"{name} ")]


def _with_default(name: str, arguments: list[str]) -> list[str]:
    """`station keys --json` is `station keys list --json`."""
    default = [member for member in _members(name) if member in ("list", "show")]
    named = arguments and (arguments[0] in _HELP or not arguments[0].startswith("-"))
    return arguments if named else [*default, *arguments]


def _typer(summary: str) -> typer.Typer:
    return typer.Typer(
        cls=_Commands,
        help=summary,
        add_completion=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": list(_HELP)},
    )


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        terminal.out(f"quic-station {metadata.version('quic-station')}")
        raise typer.Exit
    _help_if_bare(context)


def _help_if_bare(context: typer.Context) -> None:
    if context.invoked_subcommand is None and (text := context.get_help()):
        terminal.out(text)
