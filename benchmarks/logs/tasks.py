"""Many tasks that each make one call after another."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter


async def repeat_until(calls: Iterable[Callable[[], Awaitable[object]]], until: float) -> int:
    """How many calls were made in all."""

    async def repeat(call: Callable[[], Awaitable[object]]) -> int:
        made = 0
        while not made or perf_counter() < until:
            await call()
            made += 1
        return made

    return sum(await asyncio.gather(*map(repeat, calls)))
