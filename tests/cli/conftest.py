import asyncio
import json
import sys
from contextlib import suppress
from typing import NamedTuple

import pytest

from broker import Station
from broker.cli import main
from tests.processes import PATIENCE


def _text(raw):
    return raw.decode().replace("\r\n", "\n")


class Outcome(NamedTuple):
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def lines(self):
        return [json.loads(line) for line in self.raw.splitlines()]

    @property
    def json(self):
        (only,) = self.lines
        return only


@pytest.fixture
async def station(home, exits):
    """In the default data directory, where commands find it with no option."""
    return await exits.enter_async_context(Station(home / "data", port=0))


@pytest.fixture
def cli(capfdbinary, monkeypatch, tmp_path):
    """`await cli(*words)` runs a command in this process, and checks its exit code."""

    async def cli(*words, stdin=b"", code=0):
        (tmp_path / "stdin").write_bytes(stdin)
        capfdbinary.readouterr()
        with (tmp_path / "stdin").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            returned = await asyncio.to_thread(main, [str(word) for word in words])
        raw, err = capfdbinary.readouterr()
        outcome = Outcome(returned, raw, _text(err))
        assert returned == code, outcome
        assert "qsk_" not in outcome.err
        if code:
            assert outcome.err.splitlines()[-1].startswith("station: "), outcome
        return outcome

    return cli


class Command:
    def __init__(self, process):
        self.process = process

    async def out(self):
        return _text(await asyncio.wait_for(self.process.stdout.readline(), PATIENCE))

    async def err(self, containing=""):
        while True:
            line = _text(await asyncio.wait_for(self.process.stderr.readline(), PATIENCE))
            assert line, f"it ended without saying {containing!r}"
            if containing in line:
                return line

    async def end(self, signal=None):
        if signal is not None:
            self.process.send_signal(signal)
        raw, err = await asyncio.wait_for(self.process.communicate(), PATIENCE)
        return Outcome(self.process.returncode, raw or b"", _text(err))

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()


@pytest.fixture
def spawn(exits):
    """`await spawn(*words)` starts a command in a process that ends with the test."""

    async def spawn(*words, python=("-m", "broker"), **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        words = (sys.executable, *python, *map(str, words))
        command = Command(await asyncio.create_subprocess_exec(*words, **pipes | streams))
        exits.push_async_callback(command.kill)
        return command

    return spawn
