"""Watching who comes and goes."""

import asyncio
from contextlib import suppress

from broker.cli import jsonlines, pipes, terminal
from broker.cli.client import Client
from broker.cli.topics.events import Timeout
from broker.client.topics.presence import PresenceWatch

_COLOURS = {"online": "green", "offline": "dim"}


async def presence(client: Client, timeout: Timeout = None) -> None:
    """Print who is online, and then each who comes or goes."""
    printer = pipes.Printer()

    async def follow(watch: PresenceWatch) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for change in watch:
                    state = terminal.paint(change.state, _COLOURS[change.state])
                    line = terminal.encode(f"{terminal.clean(change.name)} {state}")
                    await printer.print(jsonlines.encode(change) if client.json else line)

    async with client.connect() as node, node.watch_presence() as watch:
        await printer.run(follow(watch))
