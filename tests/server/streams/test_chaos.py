"""The short form of the scenario `streams`, and its judges."""

import sys

import pytest

from chaos import fsync_order, streams
from chaos.outcome import Plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="strace is Linux's")


@pytest.mark.long
async def test_kills_lose_nothing_and_the_ack_follows_the_fsync(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "TRANSPORTS", ("quic",))
    outcomes = await streams.run(Plan(tmp_path, size=0.01, cases=("alone", "fsync")))
    assert [outcome.broken for outcome in outcomes] == [[], []]


def test_the_judge_sees_each_broken_promise():
    journal = {
        "stored": [[1, "a"], [2, "b"], [None, "gone"]],
        "read": [[1, "a"], [4, "a"]],
        "got": [[1, 1], [1, 2]],
        "done": [[1]],
        "flushed": [[1, 1]],
    }
    counts = streams.judge({1: "a", 3: "c", 4: "a"}, {3}, [journal])
    assert [counts[fault] for fault in streams._FAULTS] == [2, 1, 1, 1, 1, 1]


def test_an_ack_before_the_end_of_its_fsync_is_seen():
    lines = [
        '7 pwrite64(4</d/streams.db-wal>, "marker-1.", 9, 0) = 9',
        "7 fdatasync(4</d/streams.db-wal> <unfinished ...>",
        '6 write(1</dev/null>, "promised-1", 10) = 10',
        "7 <... fdatasync resumed>) = 0 (DELAYED)",
        '6 write(1</dev/null>, "promised-1", 10) = 10',
    ]
    assert list(fsync_order.promises(lines)) == [False, True]
