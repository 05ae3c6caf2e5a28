"""The real store, with the rules of streams and rooms, on a disk that suffers seeded faults."""

import asyncio
import logging
import os
from collections import Counter, deque
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from broker.transport.clock import new_loop
from chaos.outcome import Outcome, Plan
from chaos.storage.world import FAULTS, RELEASES, World

ALL_FAULTS = 100_000
_MOST_WORLDS = 100_000
_IN_MEMORY = Path("/dev/shm")

Found = tuple[Counter[str], list[str]]


async def run(plan: Plan) -> list[Outcome]:
    outcome, figures = Outcome("SQLite"), Counter[str]()
    async with aclosing(_worlds(plan)) as worlds:
        async for counted, broken in worlds:
            figures.update(counted, worlds=1)
            outcome.broken += broken
            faults = sum(figures[name] for name in FAULTS)
            if faults >= plan.count(ALL_FAULTS) or len(outcome.broken) > 20:
                break
    names = ("worlds", *FAULTS, "writes acked", "losses reported", "repairs", "starts refused")
    outcome.figures = {name: figures[name] for name in names}
    return [outcome] if figures else []


async def _worlds(plan: Plan) -> AsyncIterator[Found]:
    """In order, whichever of the processes ran each."""
    processes = (os.cpu_count() or 1) if plan.count(ALL_FAULTS) > 1000 else 1
    pool = ProcessPoolExecutor(processes, get_context("spawn"))
    begun = deque[asyncio.Future[Found]]()
    try:
        for number in range(_MOST_WORLDS):
            if plan.wants(_name(number)):
                with patch.dict(os.environ, PYTHONHASHSEED="0"):  # It decides the order of sets.
                    begun.append(asyncio.wrap_future(pool.submit(simulate, plan, number)))
            if len(begun) > 3 * (processes - 1):
                yield await begun.popleft()
        while begun:
            yield await begun.popleft()
    finally:
        await asyncio.to_thread(pool.shutdown, cancel_futures=True)


def simulate(plan: Plan, number: int) -> Found:
    """Its figures, and the promises that it broke. It wants a process to itself."""
    logging.disable(logging.CRITICAL)  # The store rightly complains of each fault.
    parent = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else plan.directory
    with (
        TemporaryDirectory(prefix="station-chaos-", dir=parent) as directory,
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):
        release = RELEASES[number // 3 % len(RELEASES)] if number % 3 == 1 else None
        world = World(Path(directory), plan.chance(_name(number)), release)
        runner.run(world.run())
    replay = f'replay with: storage --seed {plan.seed} --case "{_name(number)}"'
    return world.figures, world.broken and [replay, *world.broken[:3]]


def _name(number: int) -> str:
    return f"world {number:05}"
