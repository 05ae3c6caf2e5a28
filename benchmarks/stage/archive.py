"""Filled rooms, kept from one run to the next because a long one takes minutes to write."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.job import Failed, Settings, Work
from benchmarks.stage.network import Network
from benchmarks.stage.process import CACHE, ROOT
from benchmarks.stage.servers import Servers

_KEPT = ("data-0", "home")
_FILL_SECONDS = 3600


def restore(servers: Servers, system: str, count: int) -> None:
    """Give `servers` a copy, so that no run sees what an earlier one sent."""
    kept = CACHE / f"room-{count}-{_recipe()}"
    if not kept.exists():
        for outdated in CACHE.glob(f"room-{count}-*"):
            shutil.rmtree(outdated)
        _fill(kept, system, count)
    for name in _KEPT:
        shutil.copytree(kept / name, servers.directory / name)
    os.sync()  # Or the copy would reach the disk during the measurement.


def _fill(kept: Path, system: str, count: int) -> None:
    print(f"filling a room with {count:,} messages; this is done once", file=sys.stderr)
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        draft = Path(scratch, "draft")
        with Servers(Network(), CACHE) as servers:
            # This runs after the station has stopped, and before its directory goes.
            servers.callback(_move, servers.directory, draft)
            servers.start(system)
            work = Work("fill", count=count)
            filled = servers.measure(system, work, Settings(), servers.addresses, _FILL_SECONDS)
        if filled["messages"] != count:
            raise Failed(f"the room holds {filled['messages']:,.0f} messages, not {count:,}")
        draft.rename(kept)


def _move(source: Path, target: Path) -> None:
    target.mkdir()
    for name in _KEPT:
        if (source / name).exists():
            (source / name).rename(target / name)


def _recipe() -> str:
    """Changes when what is stored, or how it is stored, may have."""
    files = [
        *sorted(ROOT.glob("broker/server/store/migrations/*.py")),
        ROOT / "benchmarks/loads/fill.py",
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
