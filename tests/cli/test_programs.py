"""A program's whole process tree ends with it, and with the command that runs it."""

import asyncio
import signal
from asyncio.subprocess import PIPE

import psutil
import pytest

from broker import InvalidRequest
from broker.cli.programs import running
from tests.processes import until

# One child is deaf to SIGTERM, and one is an orphan in a session of its own.
TREE = "(trap '' TERM; exec sleep 60) & echo $!; (setsid sleep 60 & echo $!); echo $$; "
RUNNER = """
import asyncio, sys
from broker.cli.programs import running
async def main():
    async with running(["sh", "-c", sys.argv[1]]) as process:
        await process.wait()
asyncio.run(main())
"""


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("wait", -signal.SIGTERM)])
async def test_nothing_outlives_the_block(ending, status):
    async with running(["sh", "-c", TREE + ending], grace=0.1, stdout=PIPE) as process:
        pids = [int(await process.stdout.readline()) for _ in range(3)]
        if status > 0:
            await process.wait()
    assert process.returncode == status
    assert not any(map(psutil.pid_exists, pids))


async def test_nothing_outlives_a_killed_command(child):
    runner = await child(RUNNER, TREE + "wait")
    pids = [int(await runner.line()) for _ in range(3)]
    runner.process.kill()
    await until(lambda: not any(map(psutil.pid_exists, pids)))


async def test_a_program_gets_its_input_or_says_why_it_cannot_start(tmp_path):
    async with running(["sh", "-c", "cat; echo $A"], b"in ", {"A": "b"}, stdout=PIPE) as process:
        assert await asyncio.wait_for(process.stdout.read(), 30) == b"in b\n"
    (tmp_path / "text").touch(0o755)
    with pytest.raises(InvalidRequest, match="Exec format error"):
        async with running([str(tmp_path / "text")]):
            pass
