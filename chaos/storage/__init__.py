"""The real store, with the rules of streams and rooms, on a disk that suffers seeded faults."""

import logging
import shutil
from collections import Counter

from chaos.outcome import Outcome, Plan
from chaos.storage.world import FAULTS, World

ALL_FAULTS = 100_000


async def run(plan: Plan) -> list[Outcome]:
    outcome, figures = Outcome("SQLite"), Counter[str]()
    logging.disable(logging.CRITICAL)  # The store rightly complains of each fault.
    try:
        for number in range(plan.count(ALL_FAULTS)):
            if sum(figures[name] for name in FAULTS) >= plan.count(ALL_FAULTS):
                break
            if len(outcome.broken) > 10:
                break
            if plan.wants(name := f"world {number:05}"):
                directory = plan.new_directory()
                world = World(directory, plan.chance(name), upgraded=number % 3 == 1)
                await world.run()
                shutil.rmtree(directory)
                figures.update(world.figures, worlds=1)
                if world.broken:
                    replay = f'storage --seed {plan.seed} --case "{name}"'
                    outcome.broken += [f"replay with: {replay}", *world.broken[:3]]
    finally:
        logging.disable(logging.NOTSET)
    names = ("worlds", *FAULTS, "writes acked", "losses reported", "repairs", "starts refused")
    outcome.figures = {name: figures[name] for name in names}
    return [outcome] if figures else []
