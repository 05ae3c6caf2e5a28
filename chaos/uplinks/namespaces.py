"""The story with `station serve` in three network namespaces, joined only to each other.

The plant's link loses 2% of its packets. The clients come by each station's Unix socket.
"""

import asyncio
import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks.stage.process import python, running
from broker import Node
from broker.client.connection.connection import Connection
from broker.client.home import local_url
from chaos.outcome import Outcome, Plan
from chaos.uplinks.story import LEVELS, Story

ROUNDS = 3
_ABOVE = {"region": "centre", "plant": "region", "centre": "plant"}
"""The centre's own way up is only for the cycle."""


class _Stage(ExitStack):
    longest_cut = 20.0
    """Past the silence after which a link is given up."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._processes: dict[str, asyncio.subprocess.Process] = {}
        self._hosts = {name: count(2) for name in LEVELS}

    def lay_out(self) -> None:
        for name in LEVELS:
            subprocess.run(["ip", "netns", "add", _namespace(name)], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", _namespace(name)], check=True)
            _ip(name, "link set lo up")
        for name, above in _ABOVE.items():
            if name == "plant":
                wire = python("benchmarks.stage.wire", "uplink", "leaf", 0.02, 0.01)
                self.enter_context(running([*_inside(name), *wire], "ready", dict(os.environ)))
                _ip(name, f"link set leaf netns {_namespace(above)}")
            else:
                _ip(name, f"link add uplink type veth peer name leaf netns {_namespace(above)}")
            _ip(above, f"address add {_network(name)}.1/24 dev leaf", "link set leaf up")
            _ip(name, "link set uplink up")
            self._readdress(name)

    async def start(self, name: str, above: str | None, secret: str | None) -> None:
        env = {key: value for key, value in os.environ.items() if key != "STATION_UPLINK"}
        if above and secret:
            url = replace(local_url(self.directory / above), key=secret)
            env["STATION_UPLINK"] = replace(
                url, addresses=((f"{_network(name)}.1", 4433),)
            ).reveal()
        words = ("serve", "--no-http", "--listen", "0.0.0.0:4433", "--data", self.directory / name)
        with (self.directory / f"{name}.log").open("a") as log:
            process = self._processes[name] = await asyncio.create_subprocess_exec(
                *_inside(name),
                *python("broker", *words),
                env=env,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        if b"ready" not in await asyncio.wait_for(process.stdout.readline(), 120):
            raise RuntimeError((self.directory / f"{name}.log").read_text()[-2000:])

    async def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        await process.communicate()

    async def connect(self, name: str) -> Node:
        data = self.directory / name
        url = local_url(data, "owner").reveal()
        return Node(await Connection.open(url, transport="local", data_dir=data))

    async def partition(self, leaf: str, seconds: float) -> None:
        """At the far end, so that the leaf hears nothing of it."""
        _ip(_ABOVE[leaf], "link set leaf down")
        await asyncio.sleep(seconds)
        _ip(_ABOVE[leaf], "link set leaf up")

    async def move(self, leaf: str) -> None:
        self._readdress(leaf)

    def _readdress(self, name: str) -> None:
        address = f"{_network(name)}.{next(self._hosts[name])}/24"
        _ip(name, "address flush dev uplink", f"address add {address} dev uplink")


async def play(plan: Plan, outcome: Outcome) -> None:
    if os.geteuid() != 0:
        outcome.figures["skipped, as it needs root"] = 1
        return
    with _Stage(plan.new_directory()) as stage:
        stage.lay_out()
        stage.longest_cut *= min(plan.size, 1)
        await Story(stage, plan.chance(outcome.case), outcome).play(max(ROUNDS, plan.count(ROUNDS)))
    for name in LEVELS:
        log = (stage.directory / f"{name}.log").read_text()
        outcome.require("Traceback" not in log, f"the {name} logged an error:\n{log[-2000:]}")


def _namespace(name: str) -> str:
    return f"station-chaos-{os.getpid()}-{name}"


def _network(leaf: str) -> str:
    return f"10.78.{LEVELS.index(leaf)}"


def _inside(name: str) -> list[str]:
    return ["ip", "netns", "exec", _namespace(name)]


def _ip(name: str, *commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", "-n", _namespace(name), *command.split()], check=True)
