"""The table of commands. A command's module is imported only to run it, or to list it."""

from collections.abc import Iterator
from importlib import import_module
from typing import Annotated

import typer

from broker.cli import terminal
from broker.cli.command import as_command

# Heading of --help -> module -> commands. A command is the function of that name, or `NAME_` where
# Python has a use for the name, or a `Group`.
_COMMANDS = {
    "Start here": {"serve": "serve", "keys": "url keys names", "doors": "ui mcp"},
}


def run(arguments: list[str]) -> int:
    app = _typer("A pub/sub broker on QUIC, with durable rooms for agents and people.")
    app.callback(invoke_without_command=True)(_root)
    listed = list(_listed())
    wanted = [entry for entry in listed if [entry[2]] == arguments[:1]]
    for heading, module, name in [] if arguments == ["--version"] else wanted or listed:
        members = vars(import_module(f"{__package__}.{module}"))
        attribute = name.replace("-", "_")
        _add(app, name, members.get(f"{attribute}_") or members[attribute], heading)
    command = typer.main.get_command(app)
    # Not `command.main`, which has its own ideas of how to report failures and closed pipes.
    try:
        with command.make_context("station", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def _listed() -> Iterator[tuple[str, str, str]]:
    for heading, modules in _COMMANDS.items():
        for module, names in modules.items():
            for name in names.split():
                yield heading, module, name


def _add(app: typer.Typer, name: str, command: object, heading: str | None = None) -> None:
    if callable(command):
        app.command(name, rich_help_panel=heading)(as_command(command))
        return
    assert isinstance(command, tuple)
    summary, members = command
    group = _typer(summary)
    group.callback(invoke_without_command=True)(_help_if_bare)
    for member in members.items():
        _add(group, *member)
    app.add_typer(group, name=name, rich_help_panel=heading)


def _typer(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        add_completion=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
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
