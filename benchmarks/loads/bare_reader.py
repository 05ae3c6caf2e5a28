"""The reader of `bare_loop`. Told a number on stdin, it answers once it has parsed that many."""

import sys

from benchmarks.clients import clients_for
from benchmarks.job import Figures, Job
from benchmarks.loads.bare_loop import STEP


async def run(job: Job) -> Figures:
    clients = clients_for(job)
    async with clients.reading(STEP, clients.add_parser):
        while True:
            print("ready", flush=True)
            await clients.readable(sys.stdin.fileno())
            if not (told := sys.stdin.buffer.readline().strip()):
                return {"messages": clients.sent}
            clients.sent = int(told)
            await clients.received(clients.sent)
