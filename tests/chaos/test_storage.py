"""The short form of the simulated disk's faults, and that it can fail."""

from random import Random

import pytest

from broker.server.rooms.log.sql import entries
from broker.server.store.sqlite import connection
from broker.server.streams.sql import runs
from chaos import storage
from chaos.outcome import Plan
from chaos.storage.world import World


async def test_some_hundred_faults_break_no_promise(tmp_path):
    (outcome,) = await storage.run(Plan(tmp_path, size=300 / storage.ALL_FAULTS))
    assert outcome.broken == []
    assert all(outcome.figures[name] for name in ("power cuts", "flipped bits", "writes acked"))


def without_the_fsync(patch):
    patch.setattr(connection, "_WRITER", (*connection._WRITER, "PRAGMA synchronous = NORMAL"))


def without_checksums(patch):
    for module in (runs, entries):
        patch.setattr(module, "checksum", lambda row: 0)


@pytest.mark.parametrize(
    ("fault", "words"),
    [(without_the_fsync, "no stored byte was harmed"), (without_checksums, "false value")],
)
async def test_a_planted_fault_is_caught(tmp_path, monkeypatch, fault, words):
    fault(monkeypatch)
    for seed in range(40):
        (directory := tmp_path / str(seed)).mkdir()
        world = World(directory, Random(seed), upgraded=False)
        await world.run()
        if words in " ".join(world.broken):
            return
    pytest.fail("it went unnoticed")
