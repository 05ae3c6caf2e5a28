"""Runs a program on the released source or on the present one, with this environment's libraries.

The release is kept as an archive, because a checkout may have no history. It was made by:

    git archive 0da2a50 broker protocol/station_protocol | xz -9 > tests/released/0da2a50.tar.xz

The programs in `programs/` are written against that release. Add to them, and never adapt them.
"""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

from tests.processes import Child

HERE = Path(__file__).parent
PRESENT = HERE.parents[1]


def unpack_release(to):
    shutil.unpack_archive(HERE / "0da2a50.tar.xz", to, filter="data")
    return to


class Python(Child):
    """A process that imports `broker` and `station_protocol` from `source`."""

    def __init__(self, source, *arguments):
        super().__init__(*arguments)
        self.source = source

    async def start(self):
        pipe = asyncio.subprocess.PIPE
        path = os.pathsep.join(map(str, (self.source, self.source / "protocol")))
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-u", *map(str, self.arguments)),
            stdin=pipe,
            stdout=pipe,
            cwd=self.source,
            env=os.environ | {"PYTHONPATH": path},
            limit=2**24,
        )


def program(source, name, *arguments):
    return Python(source, HERE / "programs" / f"{name}.py", *arguments)


class Serve(Python):
    """`station serve` without HTTP. It comes back on the same port."""

    def __init__(self, source, data_dir):
        super().__init__(source)
        self.data_dir, self.port = data_dir, 0

    async def start(self):
        options = ("--data", self.data_dir, "--listen", f"127.0.0.1:{self.port}", "--no-http")
        self.arguments = ("-m", "broker", "serve", *options)
        await super().start()
        self.port = re.match(r"station ready on quic://127.0.0.1:(\d+)", await self.line())[1]


def broken(before, after, path=""):
    """Where `after` is not `before` with more keys in its dicts, as readable lines."""
    if isinstance(before, dict) and isinstance(after, dict):
        pairs = [(key, value, after.get(key, "<missing>")) for key, value in before.items()]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        pairs = zip(range(len(before)), before, after, strict=True)
    else:
        return [] if before == after else [f"{path}: was {before!r}, is {after!r}"]
    return [line for key, was, now in pairs for line in broken(was, now, f"{path}/{key}")]
