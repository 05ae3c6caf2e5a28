"""The table of commands. A command's module is imported only to run it, or to list it."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from broker.cli import terminal
from broker.cli.client import Client
from broker.cli.command import Group, as_command, run_async

# Heading of --help -> module -> commands. A command is the function of that name, or `NAME_` where
# Python has a use for the name, or a `Group`.
_COMMANDS = {
    "Start here": {
        "demo": "demo",
        "admin.serve": "serve",
        "doors": "ui mcp",
        "admin.doctor": "doctor",
    },
    "Topics": {"topics.events": "pub sub request reply", "topics.online": "presence"},
    "Streams": {"streams.log": "streams"},
    "Rooms": {
        "rooms.membership": "open rooms room",
        "rooms.messages": "say ask read wait mark-read message tail react redact",
        "rooms.memory": "search pin pins",
    },
    "Working together": {
        "rooms.pending": "pending wait-any",
        "rooms.presence": "agents status ring rings",
        "agents.run": "run",
        "agents.hook": "hook",
        "rooms.tasks": "tasks task",
        "rooms.lanes": "lanes lane claim-status",
        "rooms.reviews": "head review findings finding",
        "rooms.artifacts": "put get artifacts",
    },
    "Running a station": {
        "admin.keys": "url keys names",
        "admin.audit": "audit",
        "admin.certs": "certs",
        "admin.stats": "stats",
        "admin.storage": "backup migrate",
        "admin.bench": "bench",
    },
}
_HELP = ("--help", "-h")
_SHARED = ("--url", "--name", "--json", "--data")


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> Any:
        return _without_flag_types(super().get_params(ctx))


class _Commands(TyperGroup):
    def get_params(self, ctx: Any) -> Any:
        return _without_flag_types(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        """In the table's order. Typer would put the groups last."""
        if ctx.parent is not None:
            return super().list_commands(ctx)
        return [name for *_, name in _listed() if name in self.commands]


def _without_flag_types(parameters: list[Any]) -> list[Any]:
    """Help would show `<bool>` beside a flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


def run(arguments: list[str]) -> None:
    arguments = _command_first(arguments)
    if (client := _of_a_hook(arguments)) is not None:
        from broker.cli.rooms.pending import pending

        run_async(pending(client))
    else:
        _parse_and_run(arguments)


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


def _parse_and_run(arguments: list[str]) -> None:
    app = _typer("A pub/sub broker on QUIC, with durable rooms for agents and people.")
    app.callback(invoke_without_command=True)(_root)
    listed = list(_listed())
    wanted = [entry for entry in listed if [entry[2]] == arguments[:1]]
    for heading, module, name in [] if arguments == ["--version"] else wanted or listed:
        members = vars(import_module(f"{__package__}.{module}"))
        attribute = name.replace("-", "_")
        found = members.get(f"{attribute}_") or members[attribute]
        _add(app, name, found, heading)
        if wanted and isinstance(found, Group):
            arguments = [name, *_with_default(found, arguments[1:])]
    command = typer.main.get_command(app)
    # Not `command.main`, which has its own ideas of how to report failures and closed pipes.
    with command.make_context("station", arguments) as context:
        command.invoke(context)


def _listed() -> Iterator[tuple[str, str, str]]:
    for heading, modules in _COMMANDS.items():
        for module, names in modules.items():
            for name in names.split():
                yield heading, module, name


def _with_default(group: Group, arguments: list[str]) -> list[str]:
    """`station keys --json` is `station keys list --json`."""
    default = [name for name in ("list", "show") if name in group.commands]
    named = arguments and (arguments[0] in _HELP or not arguments[0].startswith("-"))
    return arguments if named else [*default, *arguments]


def _add(
    app: typer.Typer, name: str, command: Group | Callable[..., object], heading: str | None = None
) -> None:
    if not isinstance(command, Group):
        app.command(name, cls=_Command, rich_help_panel=heading)(as_command(command))
        return
    group = _typer(command.summary)
    group.callback(invoke_without_command=True)(_help_if_bare)
    for member in command.commands.items():
        _add(group, *member)
    app.add_typer(group, name=name, rich_help_panel=heading)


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
