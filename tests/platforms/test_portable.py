"""What other systems, later Pythons and small devices ask of the source."""

import inspect
import re
from importlib.metadata import distribution, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import broker
from broker import sync
from tests.processes import Child

ROOT = Path(__file__).parents[2]

USE_EVERYTHING = """
async def use(url, transport):
    async with broker.connect(url, name=f"by-{transport}", transport=transport) as node:
        events = await node.subscribe("big", capacity=20)
        await node.publish_many("big", [bytes(1_000_000)] * 10)
        sizes = [len((await events.get()).payload) for _ in range(10)]
        await node.serve(transport, lambda event: asyncio.sleep(0, event.payload + 1))
        stream = await node.open_stream(f"s{transport}")
        await stream.append(f"s{transport}.a", "kept")
        ref = await node.put(b"file")
        said = await node.room("lobby").say("hello", refs=[ref])
        return [
            sum(sizes), await node.request(transport, 1, timeout=60),
            (await stream.last(f"s{transport}.a")).payload, said.message.files[0].size,
        ]
"""
USED = [10_000_000, 2, "kept", 4]

LIKE_MACOS = """
import asyncio, os, select, socket, ssl, sys
for module, names in [
    (os, "memfd_create eventfd pipe2 fdatasync posix_fallocate posix_fadvise"
        " pidfd_open O_TMPFILE"),
    (socket, "SO_PEERCRED SO_PASSCRED TCP_QUICKACK TCP_CORK TCP_KEEPIDLE TCP_USER_TIMEOUT"
        " TCP_NOTSENT_LOWAT IP_PKTINFO IPV6_RECVPKTINFO MSG_MORE MSG_CMSG_CLOEXEC"),
]:
    for name in names.split():
        vars(module).pop(name, None)

def no_proc(event, arguments):
    if event in ("open", "os.listdir") and str(arguments[0]).startswith("/proc"):
        raise FileNotFoundError(2, "there is no /proc")

import psutil
sys.addaudithook(no_proc)
sys.platform = "darwin"
import broker.system
sys.platform = "linux"
broker.system.TCP_NOTSENT_LOWAT = None
"""
LIKE_WINDOWS = """
import asyncio, time
fine = time.monotonic
time.monotonic = lambda: fine() // 0.0156 * 0.0156
def add_reader(*_):
    raise NotImplementedError
asyncio.SelectorEventLoop.add_reader = add_reader
import broker.transport.local
broker.transport.local.AVAILABLE = False
"""


@pytest.mark.parametrize(
    ("lacks", "transports"),
    [(LIKE_MACOS, ["quic", "tcp", "local"]), (LIKE_WINDOWS, ["quic", "tcp", "auto"])],
    ids=["what macOS lacks", "the coarse clock and the loop of Windows"],
)
async def test_a_station_and_its_clients_work_without(lacks, transports, child, tmp_path):
    source = f"""{lacks}
import json, sys, broker
{USE_EVERYTHING}
async def main():
    async with broker.Station(sys.argv[1], port=0, http="127.0.0.1:0") as station:
        print(json.dumps([await use(station.url, each) for each in {transports}]))
asyncio.run(main())
"""
    assert await (await child(source, tmp_path / "data")).json() == [USED] * 3


def _with_their_own(names):
    for name in names:
        yield canonicalize_name(name)
        needs = map(Requirement, requires(name) or ())
        yield from _with_their_own(
            each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})
        )


async def test_the_library_needs_only_what_the_manual_installs_on_a_small_device(station, tmp_path):
    manual = (ROOT / "docs/deployment.md").read_text("utf-8")
    (listed,) = re.findall(r"^pip install --no-deps .*\npip install (.*)", manual, re.MULTILINE)
    (packages := tmp_path / "packages").mkdir()
    for each in map(distribution, set(_with_their_own(listed.split()))):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(each.locate_file(top))
    source = f"""
import asyncio, json, sys
sys.path += {list(map(str, [packages, ROOT, ROOT / "protocol"]))}
sys.modules.update(dict.fromkeys(["sqlite3", "broker.server", "broker.doors", "broker.cli"]))
import broker
{USE_EVERYTHING}
broker.sync.connect(sys.argv[1]).close()
print(json.dumps([asyncio.run(use(sys.argv[1], each)) for each in ("quic", "tcp")]))
"""
    async with Child("-I", "-S", "-c", source, station.url) as device:
        assert await device.json() == [USED] * 2


def test_each_public_callable_has_a_signature():
    """From Python 3.14 on, that reads its annotations, in which a method can hide a module."""
    public = [getattr(module, name) for module in (broker, sync) for name in module.__all__]
    members = [
        getattr(member, "fget", member)
        for each in filter(inspect.isclass, public)
        for name, member in inspect.getmembers(each)
        if name == "__init__" or not name.startswith("_")
    ]
    signatures = list(map(inspect.signature, filter(inspect.isfunction, public + members)))
    assert len(signatures) > 200
