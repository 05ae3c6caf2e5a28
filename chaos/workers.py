"""Jobs of ten minutes stay with their workers, beside idle rivals, while the stations restart."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Any

from broker import Node, connect
from chaos.host import Host
from chaos.journal import read_journals
from chaos.kills import stations, url_of_all
from chaos.outcome import TRANSPORTS, Outcome, Plan
from chaos.slow_worker import GROUP, WAYS
from tests.processes import Child

JOB_SECONDS, OUTAGE_SECONDS = 600, 80
_BRIEF_BELOW = 0.1
_BRIEF = {"heartbeat_seconds": 0.5, "silence_seconds": 4}
"""In a small run, so that a job still outlasts a lease."""
_PATIENCE = 90
_BUSY, _BUSY_JOBS = "busy", 60


async def run(plan: Plan) -> list[Outcome]:
    cases = {"alone": 1, "mesh of three": 3}
    return await asyncio.gather(
        *(_run(plan, case, size) for case, size in cases.items() if plan.wants(case))
    )


async def _run(plan: Plan, case: str, size: int) -> Outcome:
    outcome, journals, seconds = Outcome(case), plan.new_directory(), JOB_SECONDS * plan.size
    ways = {"-".join([*way.split(), on]): (way, on) for way, on in product(WAYS, TRANSPORTS)}
    async with AsyncExitStack() as stack:
        hosts, _ = await stations(stack, plan, size, _BRIEF if plan.size < _BRIEF_BELOW else {})
        node = await stack.enter_async_context(connect(url := url_of_all(hosts)))
        workers = {}
        for name, (way, transport) in ways.items():
            await (node.open_queue if name.startswith("queue") else node.open_stream)(name)
            worker = Child("-m", "chaos.slow_worker", way, url, transport, name, journals)
            workers[name] = await stack.enter_async_context(worker)
            await _submit(node, name, 0)
            await _until(lambda name=name: _is_done(node, name))
        workers[_BUSY] = await stack.enter_async_context(await _busy(node, url, journals, seconds))

        for name in ways:
            await _submit(node, name, seconds)
        await _until(lambda: _have_begun(journals, len(ways)))
        began, stolen = monotonic(), list[str]()
        for name in ways:
            stack.callback(asyncio.create_task(_rival(node, name, stolen)).cancel)
        await _restart(outcome, hosts, seconds, OUTAGE_SECONDS * plan.size)
        await asyncio.sleep(began + seconds - monotonic())

        for name, worker in workers.items():
            done = await _until(lambda name=name: _is_done(node, name))
            outcome.require(done, f"{name}: its job was never acknowledged")
            outcome.require(worker.process.returncode is None, f"{name}: the worker has exited")
            await worker.kill()
        outcome.require(not stolen, f"a rival was given the jobs of {stolen}")
        outcome.figures |= {"jobs": len(ways), "each took, s": round(seconds)}
        outcome.figures["given to a rival"] = len(stolen)
        _audit(outcome, journals)

        stolen.clear()
        for name in ways:
            await _submit(node, name, 0)
        awake = await _until(lambda: asyncio.sleep(0, len(stolen) == len(ways)))
        outcome.require(awake, "a rival was not asking for jobs, so nothing was tested")
        for host in hosts:
            host.check_log(outcome)
    return outcome


async def _busy(node: Node, url: str, directory: Path, seconds: float) -> Child:
    """A `--command` worker with short jobs, of which one ends while the station is away."""
    await (await node.open_stream(_BUSY)).append_many(f"{_BUSY}.job", range(_BUSY_JOBS))
    script = f'echo $STATION_SEQ >> "$0"; sleep {0.8 * seconds / _BUSY_JOBS}'
    command = shlex.join(["sh", "-c", script, str(directory / _BUSY)])
    words = ("streams", "consume", _BUSY, GROUP, "--url", url, "--command", command)
    return Child("-m", "broker", *words)


async def _restart(outcome: Outcome, hosts: list[Host], seconds: float, outage: float) -> None:
    """Each is killed in turn, and later all are stopped for a while."""
    for host in hosts:
        await asyncio.sleep(seconds / 3 / len(hosts))
        await host.kill()
        await host.start()
    await asyncio.sleep(seconds / 6)
    for host in hosts:
        await host.ask("stop")
        await host.kill()
    await asyncio.sleep(outage)
    for host in hosts:
        await host.start()
    outcome.figures |= {"station kills": len(hosts), "outage, s": round(outage)}


def _audit(outcome: Outcome, directory: Path) -> None:
    """Each worker had one job to warm up with, and then the long one."""
    for name, notes in read_journals(directory).items():
        once = notes == {"began": [[1], [1]], "ended": [[], []]}
        outcome.add("ran once", once)
        outcome.require(once, f"{name}: its job did not run exactly once: {dict(notes)}")
    ran = [int(seq) for seq in (directory / _BUSY).read_text().split()]
    outcome.require(ran == [*range(1, _BUSY_JOBS + 1)], f"the command ran for the jobs {ran}")


async def _submit(node: Node, name: str, seconds: float) -> None:
    submit = node.queue(name).submit if name.startswith("queue") else node.stream(name).append
    await submit(f"{name}.job", seconds)


async def _rival(node: Node, name: str, stolen: list[str]) -> None:
    async def steal(job: Any) -> None:
        stolen.append(name)

    if name.startswith("queue"):
        await (await node.queue(name).work(steal)).wait()
    else:
        async for job in node.stream(name).consume(GROUP):
            await steal(job)
            await job.ack()


async def _is_done(node: Node, name: str) -> bool:
    if name.startswith("queue"):
        info = await node.queue(name).info()
        return not (info.waiting or info.running or info.failed)
    groups = (await node.stream(name).info()).groups
    return [(group.lag, group.dead_letters) for group in groups] == [(0, 0)]


async def _have_begun(directory: Path, workers: int) -> bool:
    return sum(len(notes["began"]) for notes in read_journals(directory).values()) >= 2 * workers


async def _until(holds: Callable[..., Awaitable[bool]]) -> bool:
    deadline = monotonic() + _PATIENCE
    while not (held := await holds()) and monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return held
