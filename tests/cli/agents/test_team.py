"""`station team`, from its file to the digest."""

import asyncio
import sys

import psutil
import pytest

from broker import InvalidRequest
from broker.cli.agents import logs, team_file
from broker.cli.client import Client
from tests.processes import PATIENCE, until

FILE = """\
room = "team"

[agents.ada]
command = [
  "sh", "-c", "true",
]
role = "You write the code."
"""
WORKER = """
import re, sys
from broker.sync import connect
news = sys.stdin.read()
print(news)
with connect() as node:
    task = int(re.search("#([0-9]+)", news)[1])
    node.room("team").say("12/12", kind="result_reported", in_reply_to=task)
"""


def read(tmp_path, text):
    (tmp_path / "team.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return team_file.read(tmp_path / "team.toml")


def test_the_file_reads_as_people_save_and_type_it(tmp_path):
    clean = read(tmp_path, FILE + 'timeout = 1800\nfrom = ["bob", "cy"]\nenv = { N = "1" }')
    typed = FILE.replace('[\n  "sh", "-c", "true",\n]', '"sh -c true"')
    typed += 'timeout = "30m"\nfrom = "bob, cy"\nenv.N = 1\n'
    assert read(tmp_path, "\ufeff" + typed.replace("\n", "\r\n")) == clean
    assert (clean.agents[0].cwd, clean.agents[0].timeout) == (tmp_path, 1800)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FILE.replace("role", "roll"), "line 7: agents.ada.roll: it is unknown; use role"),
        (FILE.replace('"sh"', '"no-such"'), "line 4: agents.ada.command: there is no program"),
        (FILE.replace('"team"', '"a b"'), "line 1: room: "),
        (FILE.replace('"team"', "\u201cteam\u201d"), "line 1, column 8.*straight quotes"),
        (FILE + 'timeout = "soon"', "line 8: agents.ada.timeout: 'soon' is not a duration"),
        (FILE + "attempts = 0", "line 8: agents.ada.attempts: Expected `int` >= 1"),
        (FILE + 'cwd = "gone"', "line 8: agents.ada.cwd: there is no directory"),
        (FILE + "budget = 5", "line 8: agents.ada.budget: move it above"),
        (FILE + "\n[agents.bob]\n", "line 9: agents.bob: command is missing"),
        (FILE + '[agents.ADA]\ncommand = "sh"', "line 8: agents.ADA: another agent"),
        (FILE.replace("agents.", "agent."), "line 3: agent: it is unknown; use agents"),
        ((FILE + "# é").encode("cp1252"), "line 8: this is not UTF-8"),
        ("", "line 1: room is missing"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, words):
    with pytest.raises(InvalidRequest, match=words):
        read(tmp_path, text)


async def test_logs_are_bounded_in_size_and_number_and_keep_the_end(tmp_path):
    for size in [1] * logs.KEPT + [3 * logs.LOG_BYTES]:
        output = asyncio.StreamReader()
        output.feed_data(b"x" * size + b"the end")
        output.feed_eof()
        await logs.keep(output, tmp_path)
    assert len(logs.listed(tmp_path)) == logs.KEPT
    longest = max((log.read_bytes() for log in logs.listed(tmp_path)), key=len)
    assert (len(longest) <= logs.LOG_BYTES, longest[-7:]) == (True, b"the end")


@pytest.mark.long
async def test_a_team_starts_its_station_works_and_leaves_no_process(
    tmp_path, cli, monkeypatch, exits
):
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    (project / "ada.py").write_text(WORKER)
    (project / "team.toml").write_text(f"""
        room = "team"
        budget = 50
        agents.ada = {{ command = ["{sys.executable}", "ada.py"], role = "You write the code." }}
        agents.bob = {{ command = "sh -c 'echo no model; exit 3'", attempts = 1 }}
        agents.cy = {{ command = "sh -c 'setsid sleep 600 & sleep 600'" }}
    """)
    others = {*psutil.Process().children()}
    await cli("team", "up", "--detach")
    exits.push_async_callback(cli, "team", "down", project)
    (team,) = {*psutil.Process().children()} - others
    assert "is up" in (await cli("team", "up", code=8)).err

    for name in ("ada", "bob", "cy"):
        await cli("say", "team", f"@{name} fix it", "--kind", "task_handed_over")
    async with asyncio.timeout(PATIENCE), Client().connect() as node:
        while len((await node.pending()).mentions) < 2:  # The result, and the failure.
            await node.room("team").wait(
                0.1, mark=False, after_seq=(await node.rooms())[0].last_seq
            )
    await until(lambda: sum(p.name() == "sleep" for p in team.children(recursive=True)) == 2)
    digest = (await cli("digest")).out
    assert '"@bob fix it": bob\'s last run: sh ended with 3' in digest
    assert '"@cy fix it": cy is running' in digest
    assert 'by ada, "12/12" (unconfirmed)' in digest
    ada, bob, cy = (await cli("team", "status", "--json")).lines
    assert (bob["state"], cy["state"]) == ("failed", "running")
    with open(ada["log"]) as log:  # noqa: ASYNC230, PTH123
        assert log.readline() == "Your operator says: You write the code.\n"
    assert "paused" in (await cli("room", "pause", "team")).out
    assert "50 of 50" in (await cli("room", "resume", "team")).out

    started = team.children(recursive=True)
    await cli("team", "down")
    assert not any(each.is_running() for each in started)
    team.wait(PATIENCE)
    assert sorted(each.name for each in project.iterdir()) == ["ada.py", "team.toml"]
    await cli("team", "status", code=3)
