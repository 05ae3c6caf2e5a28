"""The table of commands. A command's module is imported only to run it, or to list it."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from broker.cli import plain, terminal
from broker.cli.client import Client
from broker.cli.command import Group, as_command, run_async

# Heading of --help -> module -> commands. A command is the function of that name, or `NAME_` where
# Python has a use for the name, or a `Group`. `plain` adds those that are only declared.
_COMMANDS = {
    "Start here": {
        "demo": "demo",
        "admin.serve": "serve",
        "doors": "ui mcp",
        "admin.doctor": "doctor",
    },
    "Topics": {"topics.events": "pub sub request reply presence"},
    "Streams and queues": {
        "streams.log": "streams",
        "streams.queues": "queues",
        "streams.work": "work",
    },
    "Rooms": {
        "rooms.membership": "open rooms room",
        "rooms.messages": "say ask read wait mark-read message tail react redact search pin pins",
    },
    "Working together": {
        "rooms.pending": "pending wait-any",
        "rooms.presence": "agents status ring rings",
        "agents.team": "team",
        "agents.digest": "digest runs",
        "agents.invite": "invite",
        "agents.run": "run",
        "agents.hook": "hook",
        "rooms.work": "tasks task lanes lane claim-status",
        "rooms.reviews": "head review findings finding",
        "rooms.artifacts": "put get artifacts",
    },
    "Running a station": {
        "admin.keys": "url keys names",
        "admin.audit": "audit",
        "admin.certs": "certs",
        "admin.uplinks": "uplinks",
        "admin.stats": "stats history trouble mesh",
        "admin.console": "topics connections",
        "admin.storage": "backup verify migrate",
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
        return [name for name in _listed() if name in self.commands]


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
    wanted = [name for name in arguments[:1] if name in _listed()]
    if wanted and isinstance(found := _find(wanted[0]), Group):
        arguments = [*wanted, *_with_default(found, arguments[1:])]
    command = build([] if arguments == ["--version"] else wanted or _listed())
    # Not `command.main`, which has its own ideas of how to report failures and closed pipes.
    with command.make_context("station", arguments) as context:
        command.invoke(context)


def build(names: Iterable[str]) -> Any:
    """The `station` command, with only these of its commands."""
    app = _typer("A pub/sub broker on QUIC, with durable rooms for agents and people.")
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        _add(app, name, _find(name), _listed()[name][0])
    return typer.main.get_command(app)


@cache
def _listed() -> dict[str, tuple[str, str | None]]:
    """The heading and the module of each command."""
    listed: dict[str, tuple[str, str | None]] = {
        name: (heading, module)
        for heading, modules in _COMMANDS.items()
        for module, names in modules.items()
        for name in names.split()
    }
    for words in plain.declared():
        listed.setdefault(words.split()[0], ("More", None))
    return listed


def _find(name: str) -> Group | Callable[..., object]:
    """What is written for a command, or else made from the declarations that name it."""
    module, attribute, declared = _listed()[name][1], name.replace("-", "_"), plain.declared()
    members = vars(import_module(f"{__package__}.{module}")) if module else {}
    found: Group | Callable[..., object] | None
    found = members.get(f"{attribute}_") or members.get(attribute)
    if not isinstance(found, Group) and (found or name in declared):
        return found or plain.command(declared[name])
    commands = dict(found.commands) if found else {}
    for words, kind in declared.items():
        group, _, member = words.partition(" ")
        if group == name and member not in commands:
            commands[member] = plain.command(kind)
    return Group(found.summary if found else ", ".join(commands).capitalize() + ".", commands)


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
