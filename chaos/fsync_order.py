"""Shows with strace that each promise of a stream is made only after its write was synced.

As a program it is what gets traced: a station and its client, which says when it was promised.
"""

import asyncio
import os
import re
import sys
from collections.abc import Iterable

from broker import Station, connect
from chaos.outcome import Outcome, Plan
from tests.servers import find_program

_ROUNDS = 5
_PROMISES = 3


async def trace(plan: Plan, case: str) -> Outcome:
    outcome, directory = Outcome(case), plan.new_directory()
    process = await asyncio.create_subprocess_exec(
        *(find_program("strace", "strace"), "-fy", "-s5000", "--seccomp-bpf"),
        *("-o", directory / "trace", "-etrace=write,pwrite64,fsync,fdatasync"),
        # Slowed down, an fsync would still be under way at an ack that did not wait for it.
        "-einject=fsync,fdatasync:delay_enter=10000",
        *(sys.executable, "-m", __name__, directory / "data"),
        stdout=asyncio.subprocess.DEVNULL,
    )
    outcome.require(await process.wait() == 0, "the traced program failed")
    synced = list(promises((directory / "trace").read_text().splitlines()))
    outcome.add("acks after their fsync", sum(synced))
    outcome.require(synced == [True] * _ROUNDS * _PROMISES, f"synced before each ack: {synced}")
    return outcome


def promises(lines: Iterable[str]) -> Iterable[bool]:
    """For each promise in a trace, whether its marker had been written to the log and synced."""
    written: set[str] = set()
    synced: set[str] = set()
    syncing = None
    for line in lines:
        thread = line.split()[0]
        if "pwrite64(" in line and "streams.db-wal>" in line:
            written.update(re.findall(r"marker-(\d+)\.", line))
        elif re.search(r"sync\(\d+<.*streams\.db-wal>", line):
            syncing = thread
        elif promise := re.search(r'write\(1<.*"promised-(\d+)"', line):
            yield promise[1] in synced
        if thread == syncing and re.search(r"sync.* = 0", line):
            synced, syncing = synced | written, None


async def _promise(data_dir: str) -> None:
    async with Station(data_dir, port=0) as station, connect(station.url) as node:
        stream = await node.open_stream("s")
        consumer = stream.consume("workers", prefetch=1, pattern="s.a")
        for first in range(0, _ROUNDS * _PROMISES, _PROMISES):
            await stream.append("s.a", f"marker-{first}.")
            os.write(1, b"promised-%d" % first)
            # A reason is the one verdict that leaves text in the store.
            await (await consumer.get()).reject(f"marker-{first + 1}.")
            await node.flush()
            os.write(1, b"promised-%d" % (first + 1))
            await node.publish("s.b", f"marker-{first + 2}.")
            await node.flush()
            os.write(1, b"promised-%d" % (first + 2))


if __name__ == "__main__":
    asyncio.run(_promise(sys.argv[1]))
