"""A client that behaves well, and times what it asks for while others do not."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from statistics import median
from time import monotonic

from broker import StationError, connect
from chaos.outcome import Outcome

_PATIENCE = 20


@asynccontextmanager
async def watching(
    url: str, transport: str, outcome: Outcome, slowest: float
) -> AsyncIterator[None]:
    """Meanwhile each echo, send and new connection must succeed, within `slowest` seconds."""
    seconds: dict[str, list[float]] = defaultdict(list)
    over = asyncio.Event()

    async def repeat(what: str, step: Callable[[int], Awaitable[None]], pause: float) -> None:
        for number in count():
            began = monotonic()
            try:
                await asyncio.wait_for(step(number), _PATIENCE)
            except (StationError, TimeoutError) as error:
                outcome.broken.append(f"a bystander's {what} failed: {error!r}")
                return
            seconds[what].append(monotonic() - began)
            if over.is_set():
                return
            await asyncio.sleep(pause)

    async def echo(number: int) -> None:
        await node.publish("bystander", number)
        outcome.require((await events.get()).payload == number, "a bystander got a wrong event")

    async def say(number: int) -> None:
        await room.say(str(number))

    async def visit(_: int) -> None:
        await (await connect(url, timeout=_PATIENCE, transport=transport)).close()

    async with connect(url, name="bystander", transport=transport) as node:
        events, room = await node.subscribe("bystander"), await node.open_room(private=True)
        link = node._connection.session.link
        async with asyncio.TaskGroup() as steps:
            steps.create_task(repeat("echo", echo, 0.02))
            steps.create_task(repeat("send", say, 0.05))
            steps.create_task(repeat("connect", visit, 0.3))
            yield
            over.set()
        outcome.require(not link.closed, "a bystander lost its link")
    for what, times in seconds.items():
        if what == "echo":
            outcome.figures["median echo, ms"] = round(1000 * median(times), 1)
        outcome.require(max(times) <= slowest, f"a bystander's {what} took {max(times):.1f} s")
    for what in sorted(seconds):
        outcome.figures[f"slowest {what}, ms"] = round(1000 * max(seconds[what]))
