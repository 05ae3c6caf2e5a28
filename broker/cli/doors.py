"""The ways in for agents (MCP) and for people (the page)."""

import getpass
from typing import Annotated, Literal

from broker.cli import jsonlines, options, terminal
from broker.cli.admin.owner import Owner
from broker.cli.client import connect_soon
from broker.cli.command import command
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.operations.admin import CreateSignIn
from station_protocol.operations.stats import DescribeStation

Results = Literal["full", "brief"]


@command("mcp")
async def mcp(
    name: Annotated[str | None, "The agent's name. If it is held, the next is NAME-2."] = None,
    url: options.Url = None,
    print_config: Annotated[str | None, "HOST  Set-up for claude-code, codex or cursor."] = None,
    results: Annotated[Results, "brief|full  Text for a model, or JSON for a program."] = "brief",
) -> None:
    """Serve MCP on stdio, for an agent's host."""
    if print_config is not None:
        from broker.doors.mcp import hosts

        host = hosts.host_named(print_config)
        terminal.out(hosts.config(host, name, url, results).rstrip("\n"))
        terminal.note(f"Add this to {hosts.FILES[host]}.")
        if host in hosts.HOOK_FILES:
            named = f" --name {name}" if name else ""
            terminal.note(f"To wake an idle session: station hook {host}{named} --print-config")
    else:
        from broker.doors.mcp import stdio

        await stdio.serve(url, name, results)


@command("ui")
async def ui(
    owner: Owner, name: Annotated[str | None, "Who signs in. Default: this account's name."] = None
) -> None:
    """Print a link that signs one browser in to the page."""
    name = _account() if name is None else name
    async with connect_soon(owner.connect) as connection:
        page = (await connection.call(DescribeStation())).http_url
        if page is None:
            raise NotFound("this station serves no HTTP; start it without --no-http")
        link = f"{page}/#sign-in={await connection.call(CreateSignIn(name))}"
    jsonlines.result(owner.json, {"name": name, "url": link}, link)
    if not owner.json:
        terminal.note(f"Open it to sign in as {name}, with the owner's rights. It works once.")


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise InvalidRequest("this account has no name; give one with --name") from None
