"""A night's work by scripted agents that go wrong in every way, while their hosts are killed."""

import asyncio
import os
import random
import sys
from dataclasses import replace

import pytest

from broker.cli.agents.waking import patiently
from broker.cli.client import Client
from station_protocol.operations.admin import CreateKey
from station_protocol.operations.team import GetDigest, ListRuns, WaitUntilWanted
from station_protocol.urls import parse_url

AGENT = """
import random, re, sys, time
from broker import Conflict, StationError
from broker.sync import connect

seed, habit = sys.argv[1:]
news = sys.stdin.read()
with connect() as node:
    room = node.room("team")
    room.read(limit=200)  # Which a failed run must not use up.
    with open(f"{node.name}.runs", "a") as runs:
        print(*re.findall(r"^#(\\d+) ", news, re.M), file=runs)
        dice = random.Random(f"{seed} {node.name} {runs.tell()}")
    act = dice.choice(habit.split())
    try:
        if act != "silent":
            room.say("mine", kind="lane_claimed", lane=node.name)
        if act == "crash":
            sys.exit(1)
        if act == "hang":
            time.sleep(600)
        if act == "loop":
            for _ in range(4):
                room.say("@ping @pong thanks")
        if act == "work":
            for task in node.pending().tasks:
                room.say("1/1", kind="result_reported", in_reply_to=task.seq)
        room.say("free", kind="lane_released", lane=node.name)
    except StationError:
        pass
"""
HABITS = {
    "steady": "work",
    "moody": "work work crash hang silent",
    "broken": "crash",
    "mute": "silent",
    "ping": "loop",
    "pong": "loop",
}
BUDGET, ATTEMPTS, TASKS, KILLS = 40, 2, 18, 4


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1 2").split())
async def test_by_morning_each_task_is_done_or_in_the_digest(seed, process, spawn, exits, tmp_path):
    dice, url = random.Random(seed), process.url
    (tmp_path / "agent.py").write_text(AGENT)
    lines = ['room = "team"']
    for name, habit in HABITS.items():
        command = [sys.executable, "agent.py", seed, habit]
        lines += [f"[agents.{name}]", f"command = {command}", "timeout = 12"]
        lines += [f"attempts = {ATTEMPTS}", "per_hour = 1000"]
    (tmp_path / "team.toml").write_text("\n".join(lines))

    async def team_up():
        team = await spawn("team", "up", tmp_path, "--url", url)
        await team.err("Online")
        return team

    team = await team_up()
    key = await Client(process.owner_url).call(CreateKey("grace", human=True))
    grace = Client(replace(parse_url(url), key=key.secret).reveal())
    grace = await exits.enter_async_context(grace.connect())
    room = await grace.open_room("team")
    await room.set_budget(BUDGET)
    kills = dict(zip(dice.sample(range(2, TASKS), KILLS), ["station", "team"] * 2, strict=True))
    given, names = {}, [*dice.choices([*HABITS][:4], k=TASKS - len(HABITS)), *HABITS]
    for number in range(TASKS):
        name = names[number]
        given[(await room.say(f"@{name} do it", kind="task_handed_over")).message.seq] = name
        await asyncio.sleep(dice.uniform(0, 1.5))
        if kills.get(number) == "station":
            await process.restart()
        elif number in kills:
            await team.kill()
            team = await team_up()

    async def morning():
        """Once no run has started or been under way for longer than the pause before a retry."""
        before = None
        while (runs := await patiently(grace, ListRuns(limit=200))) != before or any(
            run.outcome == "running" for run in runs
        ):
            before = runs
            await asyncio.sleep(4)
        return runs, (await grace.call(GetDigest("team")))[0]

    _, digest = await morning()
    assert digest.brake.left == 0
    await room.remove("pong")
    await room.set_budget(500)
    await room.resume()
    runs, digest = await morning()

    done = {each.task.seq for each in digest.finished}
    stuck = {each.item.seq: each.reason for each in digest.stuck}
    stuck |= {each.seq: "it is back with its author" for each in digest.waiting if each.state}
    assert done | stuck.keys() == given.keys()
    assert {seq for seq, name in given.items() if name == "steady"} <= done
    reasons = {"broken": "ended with 1", "mute": "unfinished", "moody": "moody's last run"}
    assert all(reasons.get(given[seq], "") in reason for seq, reason in stuck.items()), stuck
    for name in HABITS.keys() - {"pong"}:
        shown = {int(seq) for seq in (tmp_path / f"{name}.runs").read_text().split()}
        assert {seq for seq, whose in given.items() if whose == name} <= shown | done
        if name not in ("broken", "moody"):
            assert (await Client(url, name).call(WaitUntilWanted(0))).timed_out
    assert not await room.lanes()
    # Each task or restart allows so many attempts, and each run of the loop spends the budget.
    assert len(runs) <= (TASKS + KILLS * len(HABITS)) * ATTEMPTS + BUDGET // 2
    print(f"{len(runs)} runs, {len(done)} done, {len(stuck)} stuck")
