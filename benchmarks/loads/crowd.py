"""Holds subscriptions that are near the measured topics and match none, until it is stopped."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from broker import Subscription

_SHAPES = ("bench.load.x{}", "other.{}.state", "bench.*.x{}", "*.x{}.>")
_PER_CONNECTION = 10_000
_AT_ONCE = 500


async def run(job: Job) -> Figures:
    patterns = [_SHAPES[number % len(_SHAPES)].format(number) for number in range(job.work.count)]
    held: list[Subscription] = []
    async with AsyncExitStack() as nodes:
        for start in range(0, len(patterns), _AT_ONCE):
            if start % _PER_CONNECTION == 0:
                node = await nodes.enter_async_context(await dial(job))
            held += await asyncio.gather(*map(node.subscribe, patterns[start : start + _AT_ONCE]))
        print("ready", flush=True)
        # Ending is how the harness learns that the crowd was not there throughout.
        while not any(each.interruptions for each in held[::_PER_CONNECTION]):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    raise Failed("the unrelated subscriptions lost their link")
