"""Many connections, each with one subscription, that do nothing but keep alive."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter, resident_bytes
from broker import Limits, Node

_AT_ONCE = 50
_HEARTBEATS = 2


async def run(job: Job) -> Figures:
    count, [station] = job.work.count, job.site.pids
    heartbeat, numbers = Limits().heartbeat_seconds, iter(range(count))
    nodes: list[Node] = []
    cleanup = AsyncExitStack()
    lost: list[Callable[[], object]] = []

    async def connect(number: int) -> None:
        if job.system == "bare":
            # Only here, as another commit's source may lack its parts.
            from benchmarks.clients.bare import BareNode

            link = (await BareNode.dial(job)).link
            cleanup.callback(link.close)
            lost.append(lambda: link.closed)
        else:
            nodes.append(node := await dial(job))
            subscription = await node.subscribe(f"idle.{number}")
            lost.append(lambda: subscription.interruptions)

    async def connect_some() -> None:
        for number in numbers:
            await connect(number)

    async with cleanup:
        cleanup.push_async_callback(lambda: asyncio.gather(*(node.close() for node in nodes)))
        await connect(count)  # What the first makes the station load is no cost of each.
        before, dialling = resident_bytes(station), Meter([station])
        await asyncio.gather(*(connect_some() for _ in range(_AT_ONCE)))
        dialled = dialling.elapsed
        await asyncio.sleep(heartbeat)
        meter = Meter([station])
        await asyncio.sleep(_HEARTBEATS * heartbeat)
        if broken := sum(bool(each()) for each in lost):
            raise Failed(f"{broken:,} of {count:,} idle connections lost their link")
        return {
            "core_share": 100 * meter.server_cpu / meter.elapsed,
            "connection_kib": (resident_bytes(station) - before) / count / 1024,
            "connect_rate": count / dialled,
        }
