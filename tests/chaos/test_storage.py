"""The short form of the simulated disk's faults, and that it can fail."""

from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import mkdtemp

import pytest

from broker import Damaged, Unavailable
from broker.server.rooms.log import entries
from broker.server.store.open import open_store
from broker.server.store.schema import set_meta
from broker.server.store.sqlite import connection
from broker.server.streams.sql import runs
from broker.server.verifying import verify_stopped
from chaos import storage
from chaos.outcome import Plan
from chaos.storage.disk import Disk
from chaos.storage.world import World
from station_protocol.operations.admin import Verify


async def test_some_hundred_faults_break_no_promise(tmp_path):
    (outcome,) = await storage.run(Plan(tmp_path, size=300 / storage.ALL_FAULTS))
    assert outcome.broken == []
    assert all(outcome.figures[name] for name in ("power cuts", "flipped bits", "writes acked"))


async def test_a_seed_replays_to_the_byte(tmp_path):
    worlds = [World(Path(mkdtemp(dir=tmp_path)), Random(2), "c16c88a") for _ in range(2)]
    for world in worlds:
        await world.run()
    assert worlds[0].figures["trace"]
    assert worlds[0].figures == worlds[1].figures


@pytest.mark.parametrize("writes_again", [True, False])
async def test_a_commit_whose_fsync_failed_is_on_disk_before_it_is_recovered(
    tmp_path, monkeypatch, writes_again
):
    """Otherwise a power cut during that recovery leaves some of its pages, and not the rest."""

    async def pages_left(disk, directory, steps):
        store = await open_store(directory)
        await store.write("s", lambda tx: set_meta(tx, "acked", "1"))
        disk.failing_syncs = 1
        with pytest.raises(Unavailable):
            await store.write("s", lambda tx: set_meta(tx, "in doubt", "x" * 50_000))
        for lasts in (-1, steps):
            disk.lasts = lasts
            with suppress(Unavailable):
                await (store if lasts < 0 else await open_store(directory)).close()
        disk.cut_power()
        disk.lasts = None
        return (await verify_stopped(directory, None, Verify())).damage

    if not writes_again:
        monkeypatch.setattr(Disk, "write_again", lambda *_: None)
    for seed in range(2 if writes_again else 20):
        (directory := tmp_path.resolve() / str(seed)).mkdir()
        with (disk := Disk(directory, Random(seed))).mounted():
            try:
                damage = await pages_left(disk, directory, 8)
            except Damaged as error:
                damage = [error]
        if damage:
            break
    assert bool(damage) != writes_again, damage


def without_the_fsync(patch):
    patch.setattr(connection, "_WRITER", (*connection._WRITER, "PRAGMA synchronous = NORMAL"))


def without_checksums(patch):
    for module in (runs, entries):
        patch.setattr(module, "checksum", lambda row: 0)


@pytest.mark.parametrize(
    ("fault", "words"),
    [(without_the_fsync, "no stored byte was harmed"), (without_checksums, "false value")],
)
@pytest.mark.long
async def test_a_planted_fault_is_caught(tmp_path, monkeypatch, fault, words):
    fault(monkeypatch)
    for seed in range(40):
        (directory := tmp_path / str(seed)).mkdir()
        world = World(directory, Random(seed))
        await world.run()
        if words in " ".join(world.broken):
            return
    pytest.fail("it went unnoticed")
