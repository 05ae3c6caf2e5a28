"""`python -m chaos [SCENARIO…]` prints each case's figures, and fails on a broken promise."""

import argparse
import asyncio
import logging
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from broker.transport.clock import new_loop
from chaos import report
from chaos.outcome import Plan

SCENARIOS = (
    "simulation",
    "storage",
    "kills",
    "streams",
    "workers",
    "network",
    "storm",
    "fuzz",
    "abuse",
    "nats",
    "uplinks",
    "soak",
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}; by default all but soak")
    add("--seed", type=int, default=1)
    add("--size", type=float, default=1.0, help="a factor on each count and duration")
    add("--case", action="append", default=[], help="run only the cases whose name holds this")
    add("--results", type=Path, default=Path("build/chaos.json"), help="runs are merged into it")
    add("--publish", action="store_true", help="rewrite the docs' tables; alone, it runs nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()!r}; choose from {', '.join(SCENARIOS)}")
    if not arguments.size > 0:
        parser.error("--size must be above 0")
    if not (arguments.scenarios or arguments.publish):
        arguments.scenarios = SCENARIOS[:-1]
    return arguments


def _holds(scenario: str, plan: Plan, results: Path) -> bool:
    began = monotonic()
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            outcomes = runner.run(import_module(f"chaos.{scenario}").run(plan))
    except Exception:
        print(f"BROKEN {scenario} did not finish:\n{traceback.format_exc()}")
        return False
    for outcome in outcomes:
        report.show(scenario, outcome)
    print(f"{scenario}: {len(outcomes)} cases in {monotonic() - began:.0f} s\n", flush=True)
    report.save(results, scenario, outcomes, plan)
    return not any(outcome.broken for outcome in outcomes)


def main() -> int:
    arguments = _arguments()
    logging.basicConfig(level=logging.ERROR)
    with TemporaryDirectory(prefix="station-chaos-") as directory:
        os.environ["STATION_HOME"] = str(Path(directory, "home"))
        for name in ("STATION_NAME", "STATION_TRANSPORT"):
            os.environ.pop(name, None)
        plan = Plan(Path(directory), arguments.seed, arguments.size, tuple(arguments.case))
        held = [_holds(scenario, plan, arguments.results) for scenario in arguments.scenarios]
    if arguments.publish:
        report.publish(report.load(arguments.results))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
