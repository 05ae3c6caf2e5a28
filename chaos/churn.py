"""Clients that come, use everything once, and go: politely, by cancelling, or by vanishing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from random import Random
from time import monotonic

from broker import Node, connect
from chaos.outcome import TRANSPORTS
from chaos.puppet import vitals

VISITORS = 4


class _Churn:
    def __init__(self, url: str, resident: Node, chance: Random) -> None:
        self._url, self._resident, self._chance = url, resident, chance
        self._visits = 0

    async def churn(self, seconds: float) -> int:
        end = monotonic() + seconds

        async def visit_again_and_again(name: str) -> None:
            await self._visit(name)
            while monotonic() < end:
                await self._visit(name)

        await asyncio.gather(*(visit_again_and_again(f"visitor{n}") for n in range(VISITORS)))
        return self._visits

    async def vitals(self) -> dict[str, int]:
        return vitals()

    async def _visit(self, name: str) -> None:
        number = self._visits = self._visits + 1
        transport = TRANSPORTS[number % len(TRANSPORTS)]
        async with await connect(self._url, name=name, transport=transport) as node:
            await self._use(node, self._resident, f"v{number}")
            await self._use(self._resident, node, f"r{number}")
            room = await node.open_room("hall")
            await node.subscribe("left.>")
            waiting = asyncio.create_task(node.wait_any(3600))
            await room.say("goodbye")
            if self._chance.random() < 0.3:
                await _vanish(node)
        with suppress(Exception):
            await waiting

    async def _use(self, node: Node, other: Node, unique: str) -> None:
        async with await node.subscribe(f"{unique}.*") as events:
            for number in range(self._chance.choice((1, 20, 400))):
                await other.publish(f"{unique}.{number}", bytes(200))
            await other.flush()
        async with await node.subscribe(f"{unique}.ask", group="workers") as events:
            answered = asyncio.create_task(other.request(f"{unique}.ask", timeout=60))
            await (await events.get(60)).reply("yes")
            await answered
            ignored = asyncio.create_task(other.request(f"{unique}.ask", timeout=60))
            await events.get(60)
            ignored.cancel()
        room = await node.open_room(unique)
        theirs = await other.open_room(unique)
        asking = asyncio.create_task(room.ask(f"@{other.name} well?"))
        async with aclosing(theirs.messages()) as entries:
            async for entry in entries:
                if entry.type == "message":
                    break
        artifact = await other.put(self._chance.randbytes(self._chance.choice((10, 10, 90_000))))
        await theirs.say("so", kind="answer_given", in_reply_to=entry.message_id, refs=[artifact])
        await node.get((await asking).refs[0])
        await room.read()
        abandoned = asyncio.create_task(room.wait(3600))
        await node.set_status(unique)
        abandoned.cancel()
        await theirs.leave()
        await room.close()
        await room.leave()


async def _vanish(node: Node) -> None:
    """Go without a goodbye. On QUIC, only the station's heartbeat can tell."""
    link = node._connection.session.link
    if link.transport == "quic":
        link._udp.close()
    link.close()
    await node._connection.abort()


@asynccontextmanager
async def play(url: str, seed: int) -> AsyncIterator[_Churn]:
    async with connect(url, name="resident") as resident:
        yield _Churn(url, resident, Random(seed))
