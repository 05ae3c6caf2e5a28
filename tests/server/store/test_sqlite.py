"""Durability, seen from outside a real process."""

import json
import re
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from broker.server.store.open import open_store
from broker.server.store.schema import MIGRATIONS
from broker.server.store.sqlite.database import FILE_NAME
from station_protocol.errors import Conflict, Damaged
from tests.servers import find_program

PROGRAM = """
import asyncio, json, os, resource, sys
from broker.server.store.open import open_store
from broker.server.store.schema import set_meta
from station_protocol.errors import Unavailable

async def main():
    store = await open_store(sys.argv[1])
    def put(name, value="x"):
        return store.write("s", lambda tx: set_meta(tx, name, value))
{}
asyncio.run(main())
"""


def run(body, data_dir, *wrapper):
    program = PROGRAM.format(textwrap.indent(textwrap.dedent(body), "    "))
    command = [*wrapper, sys.executable, "-c", program, data_dir]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


def files(directory):
    # The -shm file is an index of the log that any reader rebuilds.
    return {path.name: path.read_bytes() for path in directory.iterdir() if "-shm" not in path.name}


@pytest.mark.skipif(sys.platform != "linux", reason="strace is Linux's")
def test_the_ack_follows_the_fsync(tmp_path):
    body = """
        for n in range(5):
            await put(f"marker-{n}")
            os.write(1, f"ack-{n}".encode())
    """
    strace = [find_program("strace", "strace"), "-fy", "-s5000", "-o", tmp_path / "trace"]
    # Slowed down, an fsync would still be under way at an ack that did not wait for it.
    calls = ["-etrace=write,pwrite64,fsync,fdatasync", "-einject=fsync,fdatasync:delay_enter=10000"]
    run(body, tmp_path / "data", *strace, *calls)
    written, synced, acks = set(), set(), 0
    for line in (tmp_path / "trace").read_text().splitlines():
        if "pwrite64(" in line and "station.db-wal>" in line:
            written.update(re.findall(r"marker-(\d)", line))
        elif re.search(r"sync\(\d+<.*station\.db-wal>\) += 0", line):
            synced |= written
        elif ack := re.search(r'write\(1<.*"ack-(\d)"', line):
            assert ack[1] in synced
            acks += 1
    assert acks == 5


async def test_a_disk_that_takes_no_more_refuses_clearly_loses_nothing_and_recovers(tmp_path):
    body = """
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, unlimited[1]))
        seen = dict(acked=[], refusals=[])
        for n in range(12):
            try:
                await put(f"n{n:02}", "x" * 50_000)
                seen["acked"].append(f"n{n:02}")
            except Unavailable as error:
                seen["refusals"].append(str(error))
        seen["read"] = await store.read(lambda tx: tx.all("SELECT 1 FROM meta WHERE name = 'n00'"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
        await store.write("s", lambda tx: None)
        seen["health"] = [await store.healthy()]
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        seen["health"].append(await store.healthy())
        await put("n99")
        print(json.dumps(seen), flush=True)
        os._exit(0)
    """
    seen = json.loads(run(body, tmp_path))
    assert seen["refusals"]
    assert all("free space" in refusal for refusal in seen["refusals"])
    assert (seen["read"], seen["health"]) == ([[1]], [False, True])
    store = await open_store(tmp_path)
    kept = await store.read(lambda tx: tx.all("SELECT name FROM meta WHERE name LIKE 'n%'"))
    await store.close()
    assert sorted(name for (name,) in kept) == [*seen["acked"], "n99"]


@pytest.mark.parametrize("ending", ["await store.close()", "os._exit(0)"])
async def test_a_newer_store_is_refused_untouched(tmp_path, ending):
    run(f"await put('version', '999'); {ending}", tmp_path)
    before = files(tmp_path)
    with pytest.raises(Conflict, match="version 999"):
        await open_store(tmp_path)
    assert files(tmp_path) == before


async def test_another_programs_file_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.execute("CREATE TABLE recipes (name)")
    before = files(tmp_path)
    with pytest.raises(Conflict, match="not a station's store"):
        await open_store(tmp_path)
    assert files(tmp_path) == before
    (tmp_path / FILE_NAME).write_text("not a database\n" * 100)
    with pytest.raises(Damaged, match="restore a backup"):
        await open_store(tmp_path)


async def test_any_directory_name_works_and_the_files_are_private(tmp_path):
    place = tmp_path / "a b?c#d%20é"
    store = await open_store(place)
    await store.write("s", lambda tx: tx.change("INSERT INTO meta VALUES ('a', 'b')"))
    modes = {path.name: path.stat().st_mode & 0o777 for path in place.iterdir()}
    await store.close()
    names = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm", "reserve")
    assert set(names) < modes.keys()
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize("released", [False, True])
async def test_the_file_gives_freed_space_back(tmp_path, released):
    if released:
        with closing(sqlite3.connect(tmp_path / "station.db")) as database:
            version = "INSERT INTO meta VALUES ('version', '1')"
            database.executescript(";".join(["BEGIN", *MIGRATIONS[0], version, "COMMIT"]))

    def size():
        return sum(file.stat().st_size for file in tmp_path.glob("station.db*"))

    store = await open_store(tmp_path)
    try:
        add = "INSERT INTO artifact_parts VALUES ('big', 0, ?, 0)"
        await store.write("s", lambda tx: tx.change(add, bytes(12 << 20)))
        await store.write("s", lambda tx: tx.change("DELETE FROM artifact_parts"))
        await store.shrink(spare_bytes=6 << 20)
        assert 5 << 20 < size() < 7 << 20
        await store.shrink()
        assert max(size(), (tmp_path / "reserve").stat().st_size) < 1 << 20
    finally:
        await store.close()
