"""The demo, the bench, the doctor, and what moves on a terminal."""

import socket
import sys
from dataclasses import replace

import pytest

from station_protocol.urls import parse_url


@pytest.mark.parametrize("engine", ["qh3", "aioquic"])
async def test_the_demo(cli, monkeypatch, home, engine):
    pytest.importorskip(engine)
    monkeypatch.setenv("STATION_ENGINE", engine)
    monkeypatch.setenv("STATION_URL", "not a URL")
    shown = (await cli("demo")).out
    for part in (
        f"QUIC by {engine}",
        "received 1,000, dropped 0",
        "holds 256, dropped 744",
        'answers #4 "8080."',
        'retries #5 "Building the image."  (duplicate: True)',
        "refused, for 1 unseen entry: #6",
        'says #7 "Deploying on 9090."',
    ):
        assert part in shown
    assert not home.exists()


async def test_bench_counts_what_was_received(station, cli):
    result = (await cli("bench", "--count", 300, "--readers", 2, "--size", "16KiB", "--json")).json
    assert (result["published"], result["received"], result["dropped"]) == (300, 600, 0)
    assert result["events_per_second"] == pytest.approx(600 / result["seconds"])
    assert station.stats().published >= 300


async def test_bench_starts_a_station_if_none_runs(cli):
    outcome = await cli("bench", "--count", 10)
    assert "private" in outcome.err
    assert "10 by 1 reader" in outcome.out


async def test_the_doctor_names_the_step_that_fails(station, cli):
    async def statuses(url, code):
        outcome = await cli("doctor", "--json", "--url", url, code=code)
        return [(line["check"], line["status"]) for line in outcome.lines[2:]]

    def failing(step):
        steps = ["url", "udp", "tcp", "local", "pin", "key", "health"]
        at = steps.index(step) if step else len(steps)
        found = dict(zip(steps, ["ok"] * at + ["fail"] + ["skip"] * 6, strict=False))
        return found | {"udp": {"tcp": "fail"}, "pin": {"local": "skip"}}.get(step, {})

    url = parse_url(station.url)
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = unused.getsockname()
    assert dict(await statuses(station.url, 0)) == failing(None)
    assert dict(await statuses("quic:/x", 2)) == failing("url")
    assert dict(await statuses(replace(url, addresses=(nowhere,)).reveal(), 3)) == failing("udp")
    assert dict(await statuses(replace(url, pins=("0" * 64,)).reveal(), 4)) == failing("pin")
    assert dict(await statuses(replace(url, key="qsk_wrong").reveal(), 4)) == failing("key")
    mesh = replace(url, addresses=(nowhere, *url.addresses)).reveal()
    found = await statuses(mesh, 3)
    assert (found[1:3], dict(found)) == ([("udp", "fail"), ("tcp", "fail")], failing(None))
    station._state().server.quic.accepting = False
    assert dict(await statuses(station.url, 0)) == failing(None) | {"udp": "warn"}
    assert "qsk_" not in (await cli("doctor")).out


async def test_the_doctor_tells_which_part_is_down(station, cli):
    async def down():
        return False

    station._backend.checks["backplane"] = down
    assert "backplane is down" in (await cli("doctor", code=12)).out


async def test_a_terminal_gets_progress_and_a_live_view(station, cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    stored = await cli("put", "-", stdin=bytes(2048))
    assert "2.0/2.0 KiB" in stored.err
    assert len(stored.out) == 65
    live = (await cli("stats", "--watch", "--count", 2, "--interval", "50ms")).out
    erase_line = "\x1b[2K"
    assert "PER SECOND" in live.partition(erase_line)[2]
