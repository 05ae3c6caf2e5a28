import shlex
import sys

WORKER = """
import os, sys
job = sys.stdin.read()
print(job, os.environ["STATION_SEQ"], os.environ["STATION_DELIVERIES"])
sys.exit({"fine": 0, "flaky": 1, "wrong": 65}[job])
"""


async def test_a_stream_from_opening_to_deleting(station, cli):
    opened = await cli(
        "streams", "open", "log", "a.>", "b.*", "--max-age", "3d", "--max-bytes", "1MiB"
    )
    assert "a.> b.*" in opened.out
    assert "3 d" in opened.out
    for _ in range(2):
        assert (await cli("streams", "append", "log", "b.x", "one", "--key", "k")).out == "1\n"
    lines = b"".join(b'{"n": %d}\r\n' % n for n in range(2000)) + b"{oops\n"
    failed = await cli("streams", "append", "log", "a.x", "-l", "--as", "json", stdin=lines, code=2)
    assert "line 2001" in failed.err
    assert "2,000 records had been stored" in failed.err
    await cli("streams", "append", "log", "b.x", "\x1b[2J", "--expect-seq", "0", code=8)
    await cli("streams", "append", "log", "b.x", "\x1b[2J", "--expect-seq", "1")

    tail = await cli("streams", "tail", "log", "-p", "a.*", "--no-follow", "--json")
    assert [each["payload"]["n"] for each in tail.lines] == list(range(2000))
    assert (await cli("streams", "tail", "log", "--after", "2001", "-c", "1")).out.endswith(
        "b.x \\x1b[2J\n"
    )
    assert len((await cli("streams", "latest", "log", "--json")).lines) == 2
    done = await cli("streams", "consume", "log", "g", "-c", "300", "--raw")
    assert done.out.splitlines()[::299] == ["one", '{"n":298}']
    assert "g 1,702" in (await cli("streams")).out
    assert (await cli("streams", "purge", "log", "--before", "11", "--json")).json["removed"] == 10
    await cli("--name", "other", "streams", "delete", "log", code=5)
    await cli("streams", "delete", "log")
    await cli("streams", "info", "log", code=6)


async def test_a_command_does_the_jobs(station, cli):
    await cli("streams", "open", "jobs")
    await cli("streams", "append", "jobs", "jobs.a", "--lines", stdin=b"fine\nwrong\nflaky\n")
    command = shlex.join([sys.executable, "-S", "-c", WORKER])
    options = ("--command", command, "--max-deliveries", 2, "--retry-delay", 0, "--count", 4)
    worked = await cli("streams", "consume", "jobs", "workers", *options)
    assert worked.out.splitlines() == ["fine 1 1", "wrong 2 1", "flaky 3 1", "flaky 3 2"]
    letters = (await cli("streams", "dead-letters", "jobs", "workers", "--json")).lines
    assert [(each["payload"], each["reason"]) for each in letters] == [
        ("wrong", "the command exited with 65"),
        ("flaky", "the command exited with 1"),
    ]
    assert "1 dead letter" in (await cli("streams", "discard", "jobs", "workers", 2)).err
    assert "1 dead letter" in (await cli("streams", "redrive", "jobs", "workers")).err
    again = await cli("streams", "consume", "jobs", "workers", "--raw", "--timeout", 30, "-c", 1)
    assert again.out == "flaky\n"
