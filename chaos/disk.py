"""A steady load of messages, artifacts and records. With retention, the disk's use levels off."""

import asyncio
from contextlib import suppress
from pathlib import Path
from time import monotonic

from broker import connect
from chaos.host import MIB, Host
from chaos.outcome import Outcome, Plan

LONGEST_KEEP_SECONDS = 10
SHORTEST_SECONDS = 30
"""In less, the store has not reached its level by half time."""
SLACK = 1.25
"""SQLite's log and the station's reserve of space come and go."""

_TURNS_A_SECOND = 10


async def level_off(plan: Plan, seconds: float) -> Outcome:
    """All is kept for a tenth of the time at most, so the second half must need no more space."""
    keep, directory = min(LONGEST_KEEP_SECONDS, seconds / 10), plan.new_directory()
    chance, outcome = plan.chance("disk"), Outcome("disk")
    sizes, written = [], 0
    async with Host(directory, retention=keep) as host, connect(host.url, name="load") as node:
        room = await node.open_room("steady")
        stream = await node.open_stream("steady", ["steady.>"], max_age=keep)
        began = monotonic()
        while (elapsed := monotonic() - began) < seconds:
            content, text = chance.randbytes(100_000), chance.randbytes(4000).hex()
            artifact = await node.put(content, ttl=keep)
            await asyncio.gather(
                *(room.say(text, refs=[artifact]) for _ in range(5)),
                stream.append_many("steady.load", [content[:1000]] * 100),
            )
            written += 2 * len(content) + 5 * len(text)
            sizes.append((elapsed, _size(directory / "data")))
            await asyncio.sleep(began + len(sizes) / _TURNS_A_SECOND - monotonic())
        host.check_log(outcome)
    early = max(size for at, size in sizes if at < seconds / 2)
    late = max(size for at, size in sizes if at >= seconds / 2)
    outcome.figures |= {
        "minutes": round(seconds / 60, 1),
        "written, MiB": written // MIB,
        "peak of the first half, MiB": round(early / MIB, 1),
        "peak of the second half, MiB": round(late / MIB, 1),
    }
    outcome.require(late <= early * SLACK, f"it grew from {early:,} to {late:,} bytes")
    return outcome


def _size(directory: Path) -> int:
    total = 0
    for file in directory.iterdir():
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
