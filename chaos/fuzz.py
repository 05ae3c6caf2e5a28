"""Atheris on each parser, a list of bombs, and a live station that is sent nonsense."""

import asyncio
import json
import re
import sys

from chaos.confusion import confuse
from chaos.invariants import INVARIANTS, corpus
from chaos.outcome import STATIONS, Outcome, Plan

RUNS = 150_000
BOMB_MS = 250
BOMB_MIB = 100

_DONE = re.compile(r"Done (\d+) runs")


async def run(plan: Plan) -> list[Outcome]:
    slots = asyncio.Semaphore(2)

    async def in_turn(parser: str) -> Outcome:
        async with slots:
            return await (defuse() if parser == "bombs" else fuzz(plan, parser))

    outcomes = await asyncio.gather(*map(in_turn, filter(plan.wants, [*INVARIANTS, "bombs"])))
    live = {f"live, on {link}": link for link in STATIONS}
    return outcomes + [await confuse(plan, case, live[case]) for case in filter(plan.wants, live)]


async def fuzz(plan: Plan, parser: str) -> Outcome:
    directory = plan.new_directory()
    for number, sample in enumerate(corpus(parser)):
        (directory / str(number)).write_bytes(sample)
    options = {"runs": plan.count(RUNS), "seed": plan.seed, "timeout": 10, "max_len": 1024}
    flags = [f"-{name}={value}" for name, value in options.items()]
    failed, output = await _fuzzer(parser, str(directory), f"-artifact_prefix={directory}/", *flags)
    done = _DONE.search(output)
    outcome = Outcome(parser, {"inputs": int(done[1]) if done else 0})
    inputs = [file.read_bytes() for file in directory.glob("*-*")]
    outcome.require(done and not failed, f"it failed on {inputs}:\n{output[-1200:]}")
    return outcome


async def defuse() -> Outcome:
    failed, output = await _fuzzer("bombs")
    if failed:
        return Outcome("bombs", broken=[output[-2500:]])
    outcome = Outcome("bombs", json.loads(output))
    outcome.require(outcome.figures["slowest, ms"] <= BOMB_MS, "one was not refused at once")
    outcome.require(outcome.figures["grew, MiB"] <= BOMB_MIB, "one took too much memory")
    return outcome


async def _fuzzer(*arguments: str) -> tuple[bool, str]:
    command = [sys.executable, "-m", "chaos.fuzzer", *arguments]
    pipes = asyncio.subprocess
    process = await asyncio.create_subprocess_exec(*command, stdout=pipes.PIPE, stderr=pipes.STDOUT)
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return bool(process.returncode), output.decode(errors="replace")
