"""A workload in a process of its own."""

from asyncio import sleep
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

from broker import Node, Unreachable, connect
from chaos.workload import Workload
from station_protocol.errors import Unavailable

PLACE = "load"


async def connect_at_last(url: str, name: str | None = None) -> Node:
    """A first connection is refused at once while the station is down."""
    while True:
        with suppress(Unreachable, Unavailable):
            return await connect(url, name=name)
        await sleep(0.05)


@asynccontextmanager
async def play(url: str, name: str, life: int, directory: str) -> AsyncIterator[Workload]:
    async with await connect_at_last(url, name) as node:
        load = Workload(node, PLACE, f"{name}-{life}", Path(directory), pause=0.03, senders=3)
        async with aclosing(load):
            await load.listen()
            load.send()
            yield load
