"""Real processes for tests."""

import asyncio
import json
import signal
import sys
from contextlib import suppress

import psutil

PATIENCE = 60

_STATION = """
import asyncio, json, signal, sys
from broker import Limits, Station, system
from broker.transport.clock import new_loop

async def main(data_dir, limits, **options):
    stop = asyncio.Event()
    if not system.WINDOWS:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Station(data_dir, limits=Limits(**limits), **options) as station:
        print(json.dumps([station.url, station.owner_url, station.address[1]]), flush=True)
        await stop.wait()

with asyncio.Runner(loop_factory=new_loop) as runner:
    runner.run(main(**json.loads(sys.argv[1])))
"""


async def until(condition, timeout=30):
    """For state that nothing announces, such as another process's view of a link."""
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


class Child:
    """A Python process that talks in lines."""

    def __init__(self, *arguments):
        self.arguments = arguments

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.kill()

    async def start(self):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            sys.executable, "-u", *map(str, self.arguments), stdin=pipe, stdout=pipe
        )

    async def line(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), PATIENCE)
        assert line, "the process ended"
        return line.decode().strip()

    async def json(self):
        return json.loads(await self.line())

    def tell(self, line=""):
        self.process.stdin.write(f"{line}\n".encode())

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()

    async def terminate(self):
        self.process.terminate()
        await asyncio.wait_for(self.process.communicate(), PATIENCE)
        return self.process.returncode


class StationProcess(Child):
    """Takes `Station`'s options, with `limits` as a dict. It comes back on the same port."""

    def __init__(self, data_dir, limits=None, **options):
        self.data_dir = data_dir
        self.options = {"data_dir": str(data_dir), "port": 0, "limits": limits or {}, **options}

    async def start(self):
        self.arguments = ("-c", _STATION, json.dumps(self.options))
        await super().start()
        self.url, self.owner_url, self.options["port"] = await self.json()

    async def restart(self):
        await self.kill()
        await self.start()
