"""One centre with 500 leaves, and one leaf with a million records to catch up."""

import asyncio
import gc
import resource
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any
from unittest.mock import patch

import psutil

from broker import Station, connect
from broker.client.connection.connection import Connection
from broker.server.core.janitor import Janitor
from chaos.host import MIB, Host
from chaos.outcome import Outcome, Plan
from station_protocol.operations.admin import CreateKey
from station_protocol.operations.uplinks import ListUplinks
from station_protocol.urls import parse_url

LEAVES = 500
RECORDS = 1_000_000
_MOST_GROWTH = 96 * MIB
"""A million of these records are 200 MiB."""


def _seldom(janitor: Janitor, seconds: float | None = 0, expect: Any = Janitor.expect) -> None:
    """The routine sweeps of 500 stations would fill this one process. The centre keeps its own."""
    expect(janitor, 120 if seconds and seconds >= 1 else seconds)


async def _until(holds: Callable[[], Awaitable[bool]]) -> float:
    """How long it took."""
    began = monotonic()
    async with asyncio.timeout(300):
        while not await holds():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return round(monotonic() - began, 1)


async def _leaf_url(centre: Host, owner: Connection, name: str) -> str:
    rights = {"publish": (f"{name}.>",), "subscribe": ("config.>",), "serve": (f"{name}.cmd",)}
    made = await owner.call(CreateKey(name, leaf=True, **rights))
    return centre.url.replace(parse_url(centre.url).key, made.secret)


async def _centre(plan: Plan, stack: AsyncExitStack) -> tuple[Host, Connection]:
    centre = await stack.enter_async_context(Host(plan.new_directory()))
    owner = await Connection.open(await centre.ask("owner_url"))
    stack.push_async_callback(owner.close)
    return centre, owner


async def many_leaves(plan: Plan, outcome: Outcome) -> None:
    """The leaves are whole stations in this process, each with a client, a service and a stream."""
    names = [f"site{number}" for number in range(plan.count(LEAVES))]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    async with AsyncExitStack() as stack:
        stack.enter_context(patch.object(Janitor, "expect", _seldom))
        centre, owner = await _centre(plan, stack)
        node = await stack.enter_async_context(connect(centre.url))
        top = await node.open_stream("readings", ["*.readings"])
        before, readers, streams, leaves = centre.memory(), [], [], []
        stack.push_async_callback(lambda: asyncio.gather(*(each.close() for each in leaves)))
        for name in names:
            url = await _leaf_url(centre, owner, name)
            leaves.append(leaf := Station(plan.new_directory(), port=0, uplink=url))
            await leaf.start()
            site = await stack.enter_async_context(
                connect(leaf.url, transport="local", timeout=120)
            )
            gc.freeze()  # Or each collection would walk all the stations so far.
            readers.append(await site.subscribe("config.>"))
            await site.serve(f"{name}.cmd", lambda _, name=name: name)
            streams.append(await site.open_stream("own", [f"{name}.readings"], forward=True))

        async def all_up() -> bool:
            return [each.state for each in await owner.call(ListUplinks())] == ["up"] * len(names)

        async def all_stored() -> bool:
            return (await top.info()).records >= 100 * len(names)

        await _until(all_up)
        await asyncio.sleep(5 * min(plan.size, 1))
        meter = psutil.Process(centre.process.pid)
        meter.cpu_percent()
        await asyncio.sleep(10 * min(plan.size, 1))
        outcome.figures = {
            "leaves": len(names),
            "centre's idle CPU, %": meter.cpu_percent(),
            "centre's KiB for each": (centre.memory() - before) // 1024 // len(names),
        }
        began = monotonic()
        await node.publish("config.a", 1)
        await asyncio.gather(*(reader.get(120) for reader in readers))
        outcome.figures["an event to all, ms"] = round(1000 * (monotonic() - began))
        answers = await asyncio.gather(*(node.request(f"{n}.cmd", 0, timeout=120) for n in names))
        outcome.require(answers == names, "a request reached the wrong leaf")
        await centre.kill()
        for name, stream in zip(names, streams, strict=True):
            await stream.append_many(f"{name}.readings", range(100))
        await centre.start()
        outcome.figures["all caught up after a kill, s"] = await _until(all_stored)
        await _until(all_up)
        found: dict[str, list[int]] = {name: [] for name in names}
        async for record in top.records(follow=False):
            found[record.origin.station].append(record.payload)
        outcome.require(all(each == [*range(100)] for each in found.values()), "records are wrong")
        centre.check_log(outcome)


async def long_backlog(plan: Plan, outcome: Outcome) -> None:
    """They go up, and come down again into a mirror. The payloads do not compress."""
    records, chance = plan.count(RECORDS), plan.chance(outcome.case)
    async with AsyncExitStack() as stack:
        centre, owner = await _centre(plan, stack)
        made = await owner.call(CreateKey("site", leaf=True))
        url = centre.url.replace(parse_url(centre.url).key, made.secret)
        leaf = await stack.enter_async_context(Host(plan.new_directory(), uplink=url))
        await centre.kill()
        site = await stack.enter_async_context(connect(leaf.url))
        own = await site.open_stream("own", forward=True)
        for start in range(0, records, 1000):
            numbers = range(start, min(start + 1000, records))
            await own.append_many("own.a", [n.to_bytes(8) + chance.randbytes(200) for n in numbers])
        await leaf.kill()
        for host in (leaf, centre):
            await host.start()
        before = [await host.ask("peak_memory") for host in (leaf, centre)]
        top = await (await stack.enter_async_context(connect(centre.url))).open_stream(
            "all", ["own.>"]
        )
        outcome.figures["records"] = records
        for way, stream in (("up", top), ("down", site.stream("all"))):

            async def whole(stream: object = stream) -> bool:
                return (await stream.info()).last_seq >= records

            if way == "down":
                await site.open_stream("all", mirror=True)
            outcome.figures[f"{way}, s"] = await _until(whole)
        for name, host, start in zip(("leaf", "centre"), (leaf, centre), before, strict=True):
            growth = await host.ask("peak_memory") - start
            outcome.figures[f"{name}'s growth, MiB"] = growth // MIB
            outcome.require(growth < _MOST_GROWTH, f"the {name} grew by {growth // MIB} MiB")
            host.check_log(outcome)
        seen = [int.from_bytes(each.payload[:8]) async for each in stream.records(follow=False)]
        outcome.require(seen == list(range(records)), "records were lost, doubled or reordered")
