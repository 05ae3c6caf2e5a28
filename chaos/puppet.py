"""A process that the harness commands, a line of JSON at a time. It ends when its stdin does.

`python -m chaos.puppet MODULE` runs the module's `play(**options)`, an async context manager that
yields an object. Each later line names a method of that object, and is answered with its result.
The option `transport` is for all the nodes of the process.
"""

import asyncio
import gc
import json
import logging
import os
import resource
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from broker.transport.clock import new_loop
from tests.processes import Child


class Puppet(Child):
    def __init__(self, module: str, **options: object) -> None:
        self.module, self.options = module, options

    async def start(self) -> None:
        self.arguments = ("-m", "chaos.puppet", self.module, json.dumps(self.options))
        await super().start()
        try:
            await self.answer()
        except BaseException:
            await self.kill()
            raise

    async def answer(self) -> Any:
        assert self.process.stdout is not None
        line = await asyncio.wait_for(self.process.stdout.readline(), 120)
        if not line:
            raise RuntimeError(f"the process of {self.module} ended by itself")
        return json.loads(line)

    async def ask(self, method: str, *arguments: object) -> Any:
        self.tell(json.dumps([method, *arguments]))
        return await self.answer()


def peak_memory() -> int:
    """From /proc, because `getrusage` would count the process that this one was forked from."""
    _, _, rest = Path("/proc/self/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) * 1024


def vitals() -> dict[str, int]:
    """What this process holds, once its garbage is gone."""
    gc.collect()
    process = psutil.Process()
    return {
        "memory": process.memory_info().rss,
        "objects": len(gc.get_objects()),
        "tasks": len(asyncio.all_tasks()),
        "descriptors": process.num_fds(),
    }


async def _obey(module: str, options: dict[str, Any]) -> None:
    os.environ["STATION_TRANSPORT"] = options.pop("transport", "auto")
    orders = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(orders)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with import_module(module).play(**options) as player:
        print("null")
        async for line in orders:
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(player, method)(*arguments)))
        os._exit(0)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(_obey(sys.argv[1], json.loads(sys.argv[2])))
