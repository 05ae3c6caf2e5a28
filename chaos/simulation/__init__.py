"""A station and its clients on links in memory and a virtual clock, under seeded faults."""

import asyncio
from collections import Counter

from chaos.ledger import CLASSES
from chaos.outcome import Outcome, Plan
from chaos.simulation.world import simulate

WORLDS = 110
FAULTS = ("seen cuts", "silent cuts", "stalls", "outages", "restarts", "cancellations")


async def run(plan: Plan) -> list[Outcome]:
    outcome, figures = Outcome("in memory"), Counter[str]()
    for world in filter(plan.wants, (f"world {n:03}" for n in range(plan.count(WORLDS)))):
        books = await asyncio.to_thread(simulate, f"{plan.seed} {world}")
        figures.update(books.figures, worlds=1)
        if books.broken:
            replay = f'simulation --seed {plan.seed} --size {plan.size:g} --case "{world}"'
            outcome.broken += [f"replay with: {replay}", *books.broken[:5], *books.broken[5:][-1:]]
    events = [f"events {name}" for name in (*CLASSES, "dropped")]
    outcome.figures = {name: figures[name] for name in ("worlds", *FAULTS, *events)}
    outcome.figures["requests answered"] = figures["requests answered"]
    return [outcome] if figures else []
