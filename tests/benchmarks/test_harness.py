"""Real servers and clients, for a moment each. Nothing here depends on how fast they are."""

import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest

from benchmarks.clients.station import StationClients, check_transport
from benchmarks.job import Failed, Job, Settings, Site, Work
from benchmarks.results import Results
from benchmarks.stage.commits import features_of
from benchmarks.stage.network import Network
from benchmarks.stage.process import ROOT
from benchmarks.stage.servers import Servers


def bench(out, options):
    command = [sys.executable, "-m", "benchmarks", "--out", out, *options.split()]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("row", "cases"),
    [
        ("topics", {"station", "nats", "zenoh"}),
        ("request", {"station", "nats", "zenoh"}),
        ("serve", {"station", "nats"}),
        ("blocking", {"station"}),
        ("batch", {"station"}),
        ("local-bare-loop", {"station", "zenoh"}),
        ("local-durable", {"redis"}),
        ("latency", {"bare"}),
        ("local-1m", {"bare"}),
        ("local-stream-64", {"bare"}),
    ],
)
@pytest.mark.long
def test_a_run_measures_each_system_and_leaves_only_its_results(tmp_path, row, cases):
    brief = "--seconds 0.02 --warm-up 0.01 --repeats 1 --window-messages 64 --no-plot"
    done = bench(tmp_path, f"--only {row} --systems {','.join(cases)} {brief}")

    assert done.returncode == 0, done.stderr
    kept, table = sorted(tmp_path.iterdir())
    cells = msgspec.json.decode(kept.read_bytes(), type=Results).rows[row].cells
    assert {name for name, cell in cells.items() if cell.samples[0]["messages"] > 0} == cases
    assert table.read_text("utf-8").strip() == done.stdout.strip()
    commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(tmp_path) in command]


def test_an_unknown_row_is_refused_with_the_choices(tmp_path):
    done = bench(tmp_path, "--only 129")
    assert done.returncode == 2
    assert "no '129'; choose from loopback, 128" in done.stderr


@pytest.mark.parametrize(("claimed", "said"), [(4, "got 3 of 4"), (2, "3 messages, of 2 sent")])
async def test_a_message_too_few_or_too_many_fails_the_sample(station, claimed, said):
    job = Job("station", Work("latency"), Site([station.url], [], "", ""), Settings())
    clients = StationClients(job)
    with pytest.raises(Failed, match=said):
        async with clients.connected(step=1):
            await clients.publish(3)
            await clients.received(3)
            clients.sent = claimed
            clients.job = msgspec.structs.replace(job, settings=Settings(patience=0))


async def test_a_node_on_another_transport_fails_the_sample(station, join):
    job = Job("station", Work("latency"), Site([station.url], [], "", "", "tcp"), Settings())
    with pytest.raises(Failed, match="transport tcp, and a node took quic"):
        check_transport(job, await join(station, transport="quic"))


@pytest.mark.long
def test_the_station_and_the_clients_of_another_commit_run_its_source(tmp_path):
    source = tmp_path / "source"
    for package in ("broker", "protocol"):
        shutil.copytree(Path(__file__).parents[2] / package, source / package)
    assert {"engine", "publish"} < features_of(source)
    with (source / "broker/__init__.py").open("a") as file:
        file.write(f"import os; open({str(tmp_path)!r} + f'/ran-{{os.getpid()}}', 'w').close()")
    with Servers(Network(), tmp_path, source=source) as servers:
        servers.start("station")
        brief = Settings(seconds=0.01, warm_up=0.01)
        assert servers.measure("station", Work("latency"), brief, servers.addresses, 60)["p50"] > 0
    assert len(list(tmp_path.glob("ran-*"))) == 2


def test_an_unknown_commit_is_refused(tmp_path):
    done = bench(tmp_path, "--against no-such-commit")
    assert done.returncode == 2
    assert "--against takes a commit of this project" in done.stderr
