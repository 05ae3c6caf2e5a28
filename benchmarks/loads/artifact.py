"""A large file up and down, while the same connection publishes to itself at a fixed rate."""

import asyncio
import os
from collections.abc import Coroutine
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from benchmarks.clients.station import StationClients
from benchmarks.job import Figures, Job
from benchmarks.loads.paced import after, offer
from benchmarks.meter import resident_bytes
from broker import Node

T = TypeVar("T")
MIB = 1024 * 1024


class _OneConnection(StationClients):
    only: Node | None = None

    async def node(self, address: str) -> Node:
        self.only = self.only or await super().node(address)
        return self.only


async def run(job: Job) -> Figures:
    source, copy = Path(job.site.directory, "source"), Path(job.site.directory, "copy")
    with source.open("wb") as file:  # noqa: ASYNC230
        for _ in range(job.work.count):
            file.write(os.urandom(MIB))
        os.fsync(file.fileno())
    clients = _OneConnection(job)
    pids = {"broker_growth": job.site.pids[0], "client_growth": os.getpid()}

    async def watch_memory() -> None:
        while True:
            for name, pid in pids.items():
                figures[name] = max(figures[name], (resident_bytes(pid) - before[name]) / MIB)
            await asyncio.sleep(0.05)

    async def beside_messages(prefix: str, transfer: Coroutine[Any, Any, T]) -> T:
        async def timed() -> T:
            start = perf_counter()
            result = await transfer
            figures[f"{prefix}rate"] = job.work.count / (perf_counter() - start)
            return result

        task = asyncio.create_task(timed())
        figures.update(await offer(clients, task.done, prefix))
        return await task

    async with clients.connected(step=1):
        node = await clients.node(job.site.addresses[0])
        await offer(clients, after(job.settings.warm_up))
        figures = await offer(clients, after(job.seconds / 2), "quiet_") | dict.fromkeys(pids, 0.0)
        before = {name: resident_bytes(pid) for name, pid in pids.items()}
        clients.spawn(watch_memory())
        artifact = await beside_messages("put_", node.put(source))
        await beside_messages("get_", node.get(artifact, to=copy))
    return figures
