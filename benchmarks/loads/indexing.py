"""Room sends, timed until the search index holds the last of them."""

import asyncio
import random
import secrets
from time import perf_counter

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter

_WORDS = [secrets.token_hex(3) for _ in range(5000)]


async def run(job: Job) -> Figures:
    words = job.work.size // (len(_WORDS[0]) + 1)
    texts = [" ".join(random.choices(_WORDS, k=words)) for _ in range(10_000)]
    async with await dial(job, name="sender") as node:
        room = await node.open_room(f"bench-{secrets.token_hex(4)}")

        async def send(seconds: float) -> Figures:
            meter, end, sent = Meter(job.site.pids), perf_counter() + seconds, 0

            async def sender() -> None:
                nonlocal sent
                while perf_counter() < end:
                    sent += 1
                    await room.say(texts[sent % len(texts)])

            await asyncio.gather(*(sender() for _ in range(job.work.count)))
            last = (await room.say(secrets.token_hex(8))).message
            found = await room.search(last.text)  # A search first has the index catch up.
            if len(found) != (job.system == "station"):
                raise Failed(f"a search for the last message found {len(found)}")
            return meter.per_message(sent + 1)

        await send(job.settings.warm_up)
        return await send(job.seconds)
