import asyncio
import hashlib
import random
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from broker.server.core.caller import Caller
from broker.server.rooms.artifacts.artifacts import LEASE_SECONDS, PART_BYTES, Artifacts
from broker.server.store.open import open_store
from station_protocol.errors import Forbidden, InvalidRequest, NotFound, TooLarge
from station_protocol.grants import Grants
from station_protocol.limits import MIB, Limits
from station_protocol.participants import Author

ADA = Caller(Author("a" * 64, "ada", "agent"), "key", Grants())
LIMITS = Limits(artifact_bytes=2 * MIB, artifact_quota=3 * MIB)
CONTENT = random.Random(1).randbytes(2 * MIB)


@pytest.fixture
async def artifacts(store, tmp_path):
    service = Artifacts(store, LIMITS, tmp_path / "spool")
    await service.start()
    yield service
    await service.close()


async def chunks(content, then=None):
    for start in range(0, len(content), 100_000):
        yield content[start : start + 100_000]
    if then is not None:
        await then()


async def fetch(artifacts, artifact_id):
    size, parts = await artifacts.open(ADA, artifact_id)
    content = b"".join([part async for part in parts])
    assert size == len(content)
    return content


def rows(tx):
    tables = ("artifacts", "artifact_uploads", "artifact_parts")
    return [tx.one(f"SELECT COUNT(*) FROM {table}")[0] for table in tables]


async def test_content_comes_back_by_its_hash_and_is_in_backups(artifacts, store, tmp_path):
    contents = [CONTENT[:size] for size in (0, 1, PART_BYTES, PART_BYTES + 1, 2 * MIB)]
    ids = [await artifacts.put(ADA, chunks(content)) for content in contents]
    assert ids == [hashlib.sha256(content).hexdigest() for content in contents]
    assert [await fetch(artifacts, each.upper()) for each in ids] == contents
    await store.backup(tmp_path / "copy")
    restored = await open_store(tmp_path / "copy")
    assert await fetch(Artifacts(restored, LIMITS, tmp_path), ids[-1]) == CONTENT
    await restored.close()


async def test_equal_uploads_at_once_are_stored_once(artifacts, store):
    ids = await asyncio.gather(*(artifacts.put(ADA, chunks(CONTENT[:MIB])) for _ in range(3)))
    assert await store.read(rows) == [1, 0, MIB // PART_BYTES]
    assert await fetch(artifacts, ids[2]) == CONTENT[:MIB]


async def test_refused_and_broken_uploads_leave_nothing(artifacts, store, tmp_path):
    async def lose_link():
        raise ConnectionResetError

    outsider = replace(ADA, grants=Grants(rooms=False))
    for error, cause, call in [
        (TooLarge, "limit", artifacts.put(ADA, chunks(CONTENT + b"!"))),
        (TooLarge, "limit", artifacts.put(ADA, chunks(b""), size=2**63)),
        (InvalidRequest, "ended at 3 of 4", artifacts.put(ADA, chunks(b"abc"), size=4)),
        (InvalidRequest, "longer", artifacts.put(ADA, chunks(b"abc"), size=2)),
        (InvalidRequest, "cannot be -1", artifacts.put(ADA, chunks(b""), size=-1)),
        (InvalidRequest, "SHA-256 is", artifacts.put(ADA, chunks(CONTENT), sha256="0" * 64)),
        (ConnectionResetError, None, artifacts.put(ADA, chunks(CONTENT, lose_link))),
        (Forbidden, "--rooms", artifacts.put(outsider, chunks(b"abc"))),
        (Forbidden, "--rooms", artifacts.open(outsider, "0" * 64)),
        (NotFound, "no artifact", artifacts.open(ADA, "0" * 64)),
        (InvalidRequest, "64 hex", artifacts.open(ADA, "report.pdf")),
    ]:
        with pytest.raises(error, match=cause):
            await call
        assert await store.read(rows) == [0, 0, 0]
    assert not list((tmp_path / "spool").iterdir())


@pytest.mark.parametrize("size", [None, 2 * MIB])
async def test_the_quota_counts_uploads_under_way(artifacts, store, size):
    sent = asyncio.Event()

    async def stall():
        sent.set()
        await asyncio.Future()

    stalled = asyncio.create_task(artifacts.put(ADA, chunks(CONTENT, stall), size=size))
    await sent.wait()
    with pytest.raises(TooLarge, match="quota"):
        await artifacts.put(ADA, chunks(CONTENT[::-1]), size=size)
    stalled.cancel()
    await asyncio.wait([stalled])
    assert await store.read(rows) == [0, 0, 0]
    first = await artifacts.put(ADA, chunks(CONTENT), size=size)
    await artifacts.put(ADA, chunks(CONTENT[:MIB]))
    with pytest.raises(TooLarge, match="has too little left"):
        await artifacts.put(ADA, chunks(b"!"))
    assert await artifacts.put(ADA, chunks(CONTENT), sha256=first) == first


UPLOADER = """
import asyncio, os, resource, sys
from pathlib import Path
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.core.caller import Caller
from broker.server.store.open import open_store
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.participants import Author

def peak():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // unit

async def main(data, url, mebibytes, last_commit):
    async def chunks():
        for n in range(16 * int(mebibytes)):
            yield n.to_bytes(4) * 16_384

    store = await open_store(Path(data), url or None)
    commits = iter(range(1, 10**6))
    store.on_commit = lambda seconds: next(commits) == int(last_commit) and os._exit(0)
    artifacts = Artifacts(store, Limits(), Path(data, "spool"))
    await artifacts.start()
    caller, before = Caller(Author("a" * 64, "ada", "agent"), "key", Grants()), peak()
    _, parts = await artifacts.open(caller, await artifacts.put(caller, chunks()))
    print(sum([len(part) async for part in parts]), peak() - before)

asyncio.run(main(*sys.argv[1:]))
"""


def upload_elsewhere(data, url, mebibytes, last_commit=0):
    # The shell forks, so the child does not inherit this process's peak of memory.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", UPLOADER]
    return subprocess.check_output([*command, data, url or "", str(mebibytes), str(last_commit)])


async def test_what_a_crash_leaves_is_swept(tmp_path, store_url):
    upload_elsewhere(tmp_path, store_url, 16, last_commit=12)
    store = await open_store(tmp_path, store_url)
    left = await store.read(rows)
    assert left[:2] == [0, 1]
    assert left[2] > 16
    # On a shared database it may be another station's upload, until its lease is over.
    for later, expected in [(0, left if store.shared else [0] * 3), (LEASE_SECONDS + 1, [0] * 3)]:
        artifacts = Artifacts(store, LIMITS, tmp_path / "spool", lambda s=later: time.time() + s)
        await artifacts.start()
        await artifacts.close()
        assert await store.read(rows) == expected
    await store.close()
    assert not list((tmp_path / "spool").iterdir())


@pytest.mark.long
def test_memory_does_not_grow_with_the_artifact(tmp_path):
    size, growth = map(int, upload_elsewhere(tmp_path, None, 64).split())
    assert size == 64 * MIB
    assert growth < 32
