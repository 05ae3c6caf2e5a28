import asyncio
import os
import subprocess
import sys

import pytest

from broker.server.access.service import Access
from broker.server.datadir import DataDir
from broker.server.store.open import open_store
from station_protocol.errors import Conflict, InvalidRequest, NotFound, Unavailable

HOLDER = """
import sys
from broker.server.datadir import DataDir
held = DataDir(sys.argv[1])
held.lock()
print("locked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def datadir(tmp_path):
    return DataDir(tmp_path / "data")


def test_a_second_station_is_refused_and_a_crash_frees_the_directory(datadir):
    command = [sys.executable, "-c", HOLDER, datadir.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"locked" + os.linesep.encode()
        with pytest.raises(Conflict, match="another station"):
            datadir.lock()
        first.kill()
    datadir.lock()
    with pytest.raises(Conflict):
        DataDir(datadir.path).lock()
    datadir.unlock()


def test_secrets_are_made_once_and_kept_from_other_accounts(datadir):
    secret = datadir.secret("local")
    datadir.certificate()
    datadir.write_address("quic://127.0.0.1:1")
    assert secret == datadir.secret("local") != datadir.secret("owner")
    assert datadir.path.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in datadir.path.iterdir()} == {0o600}
    (datadir.path / "local.key").write_text(f"\ufeff{secret} \r\n")
    assert datadir.secret("local") == secret
    (datadir.path / "local.key").write_text("")
    with pytest.raises(InvalidRequest, match="delete it"):
        datadir.secret("local")
    with pytest.raises(Unavailable, match="must be a directory"):
        DataDir(datadir.path / "address").lock()


def test_a_new_host_keeps_the_pin_and_a_rotation_changes_it_in_two_steps(datadir):
    first = datadir.certificate(["0.0.0.0"])
    assert datadir.certificate(["localhost"]) == first
    moved = datadir.certificate(["station.example"])
    assert (moved.pin, moved.hosts) == (first.pin, (*first.hosts, "station.example"))
    with pytest.raises(NotFound, match="rotate"):
        datadir.promote_certificate()
    staged = datadir.stage_certificate()
    assert staged.pin == datadir.stage_certificate().pin == datadir.next_pin() != first.pin
    assert (datadir.certificate(), staged.hosts) == (moved, moved.hosts)
    assert datadir.promote_certificate() == datadir.certificate() == staged
    assert datadir.next_pin() is None


async def test_a_backup_is_a_data_directory_that_the_same_url_opens(datadir, store, tmp_path):
    access = Access(store, print)
    await access.start(datadir)
    pin, ada = datadir.certificate().pin, await access.admit(datadir.secret("local"), "ada")
    copy = DataDir(tmp_path / "backups" / "monday")
    await datadir.backup(store, copy.path)
    with pytest.raises(Conflict, match="not an empty directory"):
        await datadir.backup(store, copy.path)
    await access.close()
    restored = await open_store(copy.path)
    access = Access(restored, print)
    await access.start(copy)
    assert await access.admit(datadir.secret("local"), "ada") == ada
    assert copy.certificate().pin == pin
    await access.close()
    await restored.close()


@pytest.mark.parametrize("existed", [False, True])
async def test_a_backup_that_is_cut_short_leaves_nothing(datadir, tmp_path, existed):
    store, target = await open_store(datadir.path), tmp_path / "copy"
    if existed:
        target.mkdir()
    backup = asyncio.create_task(datadir.backup(store, target))
    await asyncio.sleep(0)
    with pytest.raises(Conflict, match="not finished"):
        DataDir(target).lock()
    backup.cancel()
    await asyncio.wait([backup])
    await store.close()
    assert (target.exists(), list(target.glob("*"))) == (existed, [])
