"""What a member's calls cost in a room that `fill` has filled."""

import random
import statistics
from collections.abc import Awaitable, Callable
from time import perf_counter

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from benchmarks.loads.fill import MEMBERS, ROOM
from broker import Conflict, Message

_CALLS = 200
_SENDS = 30
"""Few, because they lengthen the short room."""
_PAGE = 50


async def run(job: Job) -> Figures:
    chance = random.Random()
    async with await dial(job, name=MEMBERS[0]) as node:
        room = node.room(ROOM)
        claims: list[Message] = []

        async def read() -> None:
            page = await room.read(before_seq=chance.randint(_PAGE + 1, job.work.count))
            if len(page.messages) != _PAGE:
                raise Failed(f"a page held {len(page.messages)} messages, not {_PAGE}")
            claims.extend(m for m in page.messages if m.kind == "result_reported")

        async def claim_status() -> None:
            await room.claim_status(chance.choice(claims).message_id)

        async def search() -> None:
            commit = chance.choice(claims).text.split()[-1]
            if len(await room.search(commit)) != 2:
                raise Failed("a search did not find the result and the confirmation of a commit")

        async def count_unseen() -> None:
            try:
                await room.say("Too late.", after_seq=1, require_read=True)
            except Conflict:
                return
            raise Failed("a send that had the whole room unseen was accepted")

        return {
            "read": await cost(read, _CALLS),
            "unseen": await cost(count_unseen, _CALLS),
            "lanes": await cost(room.lanes, _CALLS),
            "pending": await cost(node.pending, _CALLS),
            "overview": await cost(room.overview, _CALLS),
            "claim_status": await cost(claim_status, _CALLS),
            "search": await cost(search, _CALLS),
            "say": await cost(lambda: room.say("x" * job.work.size), _SENDS),
        }


async def cost(call: Callable[[], Awaitable[object]], times: int) -> float:
    """The median in microseconds, after a tenth as many calls to warm up."""
    taken = []
    for _ in range(times + times // 10):
        start = perf_counter()
        await call()
        taken.append((perf_counter() - start) * 1e6)
    return statistics.median(taken[-times:])
