"""`python -m chaos.slow_worker WAY URL TRANSPORT NAME DIRECTORY`: a job is seconds to spend."""

import asyncio
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import broker
from chaos.journal import Journal

GROUP = "workers"
WAYS = (
    "stream awaits",
    "stream blocks",
    "stream sync",
    "queue awaits",
    "queue blocks",
    "queue sync",
)


def _main(way: str, url: str, transport: str, name: str, directory: str) -> None:
    journal = Journal(Path(directory), name)

    def block(job: Any) -> None:
        journal.note("began", job.deliveries)
        time.sleep(job.payload)
        journal.note("ended")

    async def spend(job: Any) -> None:
        if way.endswith("blocks"):
            block(job)
        else:
            journal.note("began", job.deliveries)
            await asyncio.sleep(job.payload)
            journal.note("ended")

    async def work() -> None:
        async with broker.connect(url, transport=transport) as node:
            if way.startswith("queue"):
                await (await node.queue(name).work(spend)).wait()
            async for job in node.stream(name).consume(GROUP):
                await spend(job)
                await job.ack()

    threading.Thread(target=lambda: os._exit(len(sys.stdin.read())), daemon=True).start()
    if not way.endswith("sync"):
        asyncio.run(work())
    with broker.sync.connect(url, transport=transport) as node:
        if way.startswith("queue"):
            node.queue(name).work(block).wait()
        for job in node.stream(name).consume(GROUP):
            block(job)
            job.ack()


if __name__ == "__main__":
    _main(*sys.argv[1:])
