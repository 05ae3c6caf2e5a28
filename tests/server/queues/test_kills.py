"""Seeded kills of workers and stations, while jobs with keys and a schedule go on."""

import asyncio
import json
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from broker import RemoteError, Unavailable, Unreachable
from tests.processes import Child, StationProcess
from tests.server.streams.test_workers import both
from tests.servers import Nats

WORKER = """
import asyncio, json, os, sys, time, broker
journal = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(what, job):
    line = [what, job.id, job.key, job.payload, job.deliveries, os.getpid()]
    os.write(journal, json.dumps(line).encode() + b"\\n")
async def handle(job):
    note("begin", job)
    await asyncio.sleep(0.3 if job.seq % 10 == 0 else 0.005)
    if job.payload == "poison":
        await job.reject("poison")
    elif job.seq % 7 == 0 and job.deliveries == 1:
        await job.retry(0.01)
        return note("retry", job)
    note("end", job)
    return [job.payload, os.getpid()]
async def main():
    while True:
        try:
            node = await broker.connect(sys.argv[1], transport="tcp")
            worker = await node.queue("q").work(handle, concurrency=4)
            break
        except (broker.Unreachable, broker.Unavailable):
            await asyncio.sleep(0.1)
    print("working")
    await worker.wait()
asyncio.run(main())
"""


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("mesh", "seed"), [(False, 1), (True, 2)])
async def test_each_job_ends_once_and_each_key_keeps_its_order(
    mesh, seed, tmp_path, exits, join, request
):
    chance, shared, journal = random.Random(seed), {}, tmp_path / "journal"
    if mesh:
        store = request.getfixturevalue("postgres").new_database()
        shared = {"store": store, "backplane": exits.enter_context(Nats()).url}
    stations = [
        await exits.enter_async_context(StationProcess(tmp_path / name, **shared))
        for name in "ab"[: 1 + mesh]
    ]
    url = both(*stations) if mesh else stations[0].url
    queue = await (await join(url, transport="tcp")).open_queue("q", max_deliveries=20)
    workers = [await exits.enter_async_context(Child("-c", WORKER, url, journal)) for _ in range(2)]
    await queue.schedule("tick", "q.tick", "tick", every=0.5)
    tickets, killed, stop = {}, set(), asyncio.Event()

    async def submit():
        while not stop.is_set():
            number = len(tickets)
            job = ("q.a", "poison" if number % 50 == 49 else number)
            with suppress(Unreachable, Unavailable):
                key, once = f"k{number % 8}", str(number)
                tickets[number] = await queue.submit(*job, key=key, idempotency_key=once)
            await asyncio.sleep(0.02)

    for worker in workers:
        await worker.line()
    submitting = asyncio.create_task(submit())
    for victim in chance.sample([*workers, *workers, *(stations * 4)[:4]], 8):
        await asyncio.sleep(chance.uniform(0.2, 1))
        killed.add(victim.process.pid)
        await victim.kill()
        await victim.start()
        if victim in workers:
            await victim.line()
    stop.set()
    await submitting
    await queue.unschedule("tick")

    results = await asyncio.gather(
        *(each.result(120) for each in tickets.values()), return_exceptions=True
    )
    while (info := await queue.info()).waiting or info.running:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    runs, by_key = defaultdict(list), defaultdict(list)
    for what, id, key, _, _, process in map(json.loads, journal.read_text().splitlines()):
        runs[id].append((what, process))
        by_key[key].append(int(id.split("-")[0]))
    for (number, ticket), result in zip(tickets.items(), results, strict=True):
        if number % 50 == 49:
            assert isinstance(result, RemoteError)
        else:
            assert result == [number, runs[ticket.id][-1][1]] == await ticket.result(30)
    again = 0
    for id, steps in runs.items():
        for (what, process), (following, _) in zip(steps, steps[1:], strict=False):  # noqa: RUF007
            if following == "begin" and what != "retry":
                assert process in killed, f"{id} ran twice, though its worker lived"
                again += 1
    assert all(seqs == sorted(seqs) for key, seqs in by_key.items() if key)
    assert (info.done + info.failed, info.failed) == (len(runs), len(tickets) // 50)
    assert len(runs) > len(tickets) > 50
    print(f"{len(tickets)} jobs, {len(runs) - len(tickets)} ticks, {again} run again after a kill")
