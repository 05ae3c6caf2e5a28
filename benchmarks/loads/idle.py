"""Many connections, each with one subscription, that do nothing but keep alive."""

import asyncio

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter, resident_bytes
from broker import Node, Subscription

_AT_ONCE = 50
_HEARTBEATS = 2


async def run(job: Job) -> Figures:
    count, [station] = job.work.count, job.site.pids
    nodes: list[Node] = []
    subscriptions: list[Subscription] = []
    numbers = iter(range(count))

    async def connect() -> None:
        for number in numbers:
            nodes.append(node := await dial(job))
            subscriptions.append(await node.subscribe(f"idle.{number}"))

    # What the first connection makes the station load is no cost of each.
    async with await dial(job) as first:
        heartbeat = first.limits.heartbeat_seconds
    before, dialling = resident_bytes(station), Meter([station])
    try:
        await asyncio.gather(*(connect() for _ in range(_AT_ONCE)))
        dialled = dialling.elapsed
        await asyncio.sleep(heartbeat)
        meter = Meter([station])
        await asyncio.sleep(_HEARTBEATS * heartbeat)
        figures = {
            "core_share": 100 * meter.server_cpu / meter.elapsed,
            "connection_kib": (resident_bytes(station) - before) / count / 1024,
            "connect_rate": count / dialled,
        }
        if broken := sum(each.interruptions > 0 for each in subscriptions):
            raise Failed(f"{broken:,} of {count:,} idle connections lost their link")
        return figures
    finally:
        await asyncio.gather(*(node.close() for node in nodes))
