import asyncio
import signal

import pytest

TASKS = """
import os, pathlib, time
def handle(job):
    if job.payload == "slow":
        print("begun", flush=True)
        while not pathlib.Path("go").exists():
            time.sleep(0.01)
    return {"half": job.payload["n"] // 2} if job.topic == "q.half" else os.getpid()
"""


async def test_a_queue_from_opening_to_deleting(station, cli, join):
    assert (
        "2 a second" in (await cli("queues", "open", "q", "--rate", 2, "--max-deliveries", 1)).out
    )
    await cli("queues", "open", "q", "--rate", 3, code=8)
    assert (await cli("queues", "update", "q", "--rate", "none", "--json")).json["rate"] is None
    late = (await cli("queues", "submit", "q", "q.a", "\x1b[2J", "--delay", "1h")).out.strip()
    assert "\\x1b[2J" in (await cli("queues", "jobs", "q")).out
    await cli("queues", "cancel", "q", late)
    await cli("queues", "result", "q", late, code=14)

    await (await join(station)).queue("q").work(lambda job: 6 // job.payload)
    assert (await cli("queues", "submit", "q", "q.a", 2, "--as", "json", "--wait")).out == "3\n"
    bad = (await cli("queues", "submit", "q", "q.a", 0, "--as", "json", "--json")).json["id"]
    assert "Traceback" in (await cli("queues", "status", "q", bad, "--follow")).out
    assert "by zero" in (await cli("queues", "result", "q", bad, code=13)).err
    assert (await cli("queues", "dead-letters", "q", "--json")).json["id"] == bad
    assert "1 dead letter" in (await cli("queues", "discard", "q", bad)).err
    await cli("queues", "status", "q", "17", code=2)

    await cli("queues", "schedule", "q", "nightly", "q.a", "--cron", "0 3 29 2 *")
    assert "0 3 29 2 * (UTC)" in (await cli("queues", "schedules", "q")).out
    await cli("queues", "unschedule", "q", "nightly")
    await cli("queues", "unschedule", "q", "nightly", code=6)
    assert (await cli("queues", "--json")).json["done"] == 1
    await cli("queues", "delete", "q")
    await cli("queues", "info", "q", code=6)


async def test_workers_finish_their_jobs_when_told_to_stop(station, join, spawn, tmp_path):
    queue = await (await join(station)).open_queue("q")
    (tmp_path / "tasks.py").write_text(TASKS)
    missing = await spawn("work", "q", "tasks:nothing", cwd=tmp_path)
    workers = await spawn("work", "q", "tasks:handle", cwd=tmp_path)
    assert await (await queue.submit("q.half", {"n": 8})).result(60) == {"half": 4}
    slow = await queue.submit("q.a", "slow")
    assert await workers.out() == "begun\n"
    workers.process.terminate()
    await workers.err("finishing")
    (tmp_path / "go").touch()
    assert (await workers.end()).code == 0
    assert ((status := await slow.status()).state, status.deliveries) == ("done", 1)
    refused = await missing.end()
    assert (refused.code, "cannot import 'tasks:nothing'" in refused.err) == (2, True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("signals", "deliveries"), [([signal.SIGINT] * 2, 0), ([signal.SIGKILL], 1)]
)
async def test_workers_hand_their_jobs_back_when_stopped_hard(
    signals, deliveries, station, join, spawn, tmp_path
):
    queue = await (await join(station)).open_queue("q")
    (tmp_path / "tasks.py").write_text(TASKS)
    workers = await spawn("work", "q", "tasks:handle", "--processes", 2, cwd=tmp_path)
    await workers.err("working on q")
    slow = await queue.submit("q.a", "slow")
    await workers.out()
    for number in signals:
        await asyncio.sleep(0.5)
        workers.process.send_signal(number)
    await workers.end()
    async for status in slow.updates():
        if status.state == "waiting":
            break
    assert status.deliveries == deliveries
