"""A data directory that has lost its store, and one on a disk that fills."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from broker import Conflict, Station


@pytest.mark.parametrize("harm", ["empty", "missing"])
async def test_a_lost_store_is_refused_until_the_operator_says_so(harm, tmp_path):
    async with Station(tmp_path, port=0) as station:
        key = station.url.partition("@")[0]
    file = tmp_path / "station.db"
    file.write_bytes(b"") if harm == "empty" else file.unlink()
    with pytest.raises(Conflict, match=rf"station\.db is {harm}.*restore a backup.*delete .*/id$"):
        await station.start()
    (tmp_path / "id").unlink()
    async with station:
        assert station.url.startswith(key)


FILLS = """
import asyncio, contextlib, sys
from pathlib import Path
from broker import Station, Unavailable, connect

disk = Path(sys.argv[1])

def fill():
    with contextlib.suppress(OSError), (disk / "filler").open("ab", 0) as filler:
        while True:
            filler.write(bytes(4096))

async def send(room):
    sends = [room.say("x" * 16_000) for _ in range(8)]
    said = await asyncio.gather(*sends, return_exceptions=True)
    return sum(not isinstance(each, Unavailable) for each in said)

async def refused(room, times):
    for _ in range(500):
        times -= not await send(room)
        if not times:
            return True

async def main():
    async with Station(disk / "data", port=0) as station, connect(station.url) as node:
        port = station.address[1]
        assert await refused(await node.open_room("ops"), 3), "the disk never filled"
        assert not (await station._backend.health())["store"]
    fill()
    async with Station(disk / "data", port=port) as station, connect(station.url) as node:
        assert len((await node.room("ops").read(after_seq=0, limit=5, mark=False)).messages) == 5
    print("served reads", flush=True)
    async with Station(disk / "data", port=port, retention=0.2) as station:
        async with connect(station.url) as node, asyncio.timeout(40):
            stored = 0
            while stored < 8 * 2**20:
                count = await send(node.room("ops"))
                stored += count * 16_000
                await asyncio.sleep(0 if count else 0.05)
    print("stored more than the disk holds", flush=True)

asyncio.run(main())
"""


STREAM_FILLS = (
    FILLS.partition("async def send")[0]
    + """
import os, signal

async def grow(stream):
    for count in range(1000):
        try:
            await stream.append("s.a", os.urandom(40_000))
        except Unavailable as refusal:
            return count, refusal.message

async def main(step):
    station = Station(disk / "data", port=0)
    async with station, connect(station.url, timeout=0.5) as node:
        stream, store = node.stream("s"), station._backend.store
        if step == "fill":
            count, why = await grow(await node.open_stream("s"))
            assert count > 50 and "kept for rooms" in why, (count, why)
            assert not await store.healthy() and "streams are refused" in store.problems[0]
            room = await node.open_room("ops")
            for _ in range(30):
                await room.say("x" * 16_000)
            fill()
            assert await stream.purge(before_seq=3) == 2
            fill()
            assert await stream.purge(before_seq=5) == 2
            fill()
            os.kill(os.getpid(), signal.SIGKILL)
        assert (await stream.records().get()).seq == 5
        assert len((await node.room("ops").read(after_seq=0, mark=False)).messages) > 5
        fill()
        assert await stream.purge() > 40
        (disk / "filler").unlink()
        assert await store.healthy() and await stream.append("s.a", 0)
        print("started, read and deleted")

if not os.fork():
    asyncio.run(main("fill"))
assert os.wait()[1] == signal.SIGKILL
fill()
asyncio.run(main("again"))
"""
)


async def on_a_small_disk(program, directory, size):
    mount = f"mount -t tmpfs -o size={size} small {directory}"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.call([*private, mount]):  # noqa: ASYNC221
        pytest.skip("this account cannot mount a small disk in a namespace of its own")
    command = [*private, f'{mount} && exec "$0" -c "$1" "$2"', sys.executable, program, directory]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


async def test_on_a_full_disk_it_starts_and_serves_reads_and_pruning_frees_space(tmp_path):
    done = await on_a_small_disk(FILLS, tmp_path, "8m")
    assert done.stdout == "served reads\nstored more than the disk holds\n", done.stderr[-3000:]


async def test_streams_leave_room_and_can_be_purged_however_the_disk_is_filled(tmp_path):
    done = await on_a_small_disk(STREAM_FILLS, tmp_path, "16m")
    assert done.stdout == "started, read and deleted\n", done.stderr[-3000:]
