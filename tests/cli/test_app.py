import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from broker.cli import app, failures, quantities
from broker.cli.client import Client

NAMES = list(app._listed())
MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")


async def test_help_and_the_manual_list_every_command(cli):
    shown = (await cli()).out
    for name in NAMES:
        assert re.search(rf"^\W+{name} ", shown, re.MULTILINE), name
        assert re.search(rf"`{name}[ `]", MANUAL), name


async def test_version(cli):
    assert (await cli("--version")).out == f"quic-station {version('quic-station')}\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["pubb"], "'pub'"),
        (["pub"], "TOPIC"),
        (["pub", "t", "-3.5"], "put -- before"),
        (["say", "demo", "- a list"], "put -- before"),
        (["sub", "a", "--count", "0"], "--count"),
        (["sub", "a", "--timeout", "soon"], "like 500ms"),
        (["keys", "revok", "x"], "'revoke'"),
        (["reply", "a"], "--echo"),
        (["serve", "--no-http", "--http-tls"], "--no-http"),
        (["stats", "--url", "x", "--data", "y"], "give one"),
        (["pending", "--json", "--name"], "--name"),
        (["rooms", "--url", "http://x"], "quic://KEY@host"),
        (["rooms", "quic://qsk_0123456789abcdef@host:1"], "quic://***@host:1"),
        (["rooms", "\x1b[2J\nx"], "argument"),
    ],
)
async def test_a_mistake_is_one_line(cli, words, said):
    outcome = await cli(*words, code=2)
    assert said in outcome.err
    assert outcome.out == ""
    assert outcome.err.removesuffix("\n").isprintable()


async def test_with_no_station_it_says_how_to_start_one(cli):
    for words in (["pub", "a", "b"], ["url"], ["keys", "list"], ["stats"]):
        assert "station serve" in (await cli(*words, code=3)).err


async def test_shared_options_may_come_first(station, cli):
    sent = await cli("--name", "ada", "--json", f"--url={station.url}", "say", "lobby", "--", "-1")
    assert (sent.json["message"]["author"]["name"], sent.json["message"]["text"]) == ("ada", "-1")


def test_passwords_are_redacted():
    text = "postgresql://ada:p@ss@db/x nats://token@bus password=hunter2 qsl_0123456789"
    assert failures.redact(text) == "postgresql://***@db/x nats://***@bus password=*** ***"


def test_quantities():
    durations = {
        "90": 90,
        ".5": 0.5,
        "500ms": 0.5,
        "1h30m": 5400,
        "30d": 2_592_000,
        "2 w": 1_209_600,
    }
    assert {text: quantities.duration(text) for text in durations} == durations
    sizes = {"128": 128, "16KiB": 16_384, "1.5k": 1536, "10 GB": 10**10, "10GiB": 10 * 2**30}
    assert {text: quantities.size(text) for text in sizes} == sizes
    for text in ("", "-1", "nan", "inf", "1,5", "6 months", "1h30", "٣"):
        for parse in (quantities.duration, quantities.size):
            with pytest.raises(typer.BadParameter):
                parse(text)


def test_only_a_plain_hook_skips_the_parser():
    assert app._of_a_hook(["pending", "--name", "a", "--json"]) == Client(None, "a", json=True)
    for rest in ([], ["--json", "--help"], ["--json", "--limit", "1"], ["--name", "--json"]):
        assert app._of_a_hook(["pending", *rest]) is None


async def test_a_hook_loads_little(station, spawn, cli):
    source = "import json, sys, broker.cli; broker.cli.main(); print(json.dumps(list(sys.modules)))"
    hook = await spawn("pending", "--json", "--name", "ada", python=("-c", source))
    answer, loaded = (await hook.end()).out.splitlines()
    heavy = ("rich", "pydantic", "sqlite3", "psycopg", "nats", "mcp", "starlette", "uvicorn")
    ours = ("server", "doors", "cli.admin.serve")
    assert not {*heavy, *(f"broker.{name}" for name in ours)} & set(json.loads(loaded))
    assert json.loads(answer) == (await cli("pending", "--json", "--name=ada")).json
