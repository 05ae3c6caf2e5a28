"""What an earlier release stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from broker import Station
from broker.store.migrate import migrate


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).parent.glob("version*.sql")), ids=lambda it: it.stem
)
async def test_a_released_store_opens_whole(dump, store_url, tmp_path, exits, join):
    with closing(sqlite3.connect(tmp_path / "station.db")) as database:
        database.executescript(dump.read_text("utf-8"))
    if store_url:
        await migrate(tmp_path, store_url, lambda *_: None)
    station = await exits.enter_async_context(Station(tmp_path, port=0, store=store_url))
    node = await join(station)
    room = node.room("demo")

    assert {(key.name, key.trusted, bool(key.revoked_at)) for key in await station.list_keys()} >= {
        ("ci", True, False),
        ("old", False, True),
    }
    assert [name.author.name for name in await station.list_names()] == ["ada"]
    info = await room.info()
    assert (info.purpose, info.private, info.head, info.read_seq) == ("ship it", True, "abc1234", 7)
    assert [item.preview for item in (await node.pending()).questions] == [
        "@local which port? ünïcödé"
    ]
    entries = (await room.read(after_seq=0)).messages
    assert [entry.seq for entry in entries] == list(range(1, 12))
    again = await room.say("anything", idempotency_key="once", after_seq=0)
    assert (again.duplicate, again.message) == (True, entries[4])
    assert await node.get(again.message.refs[0]) == b"the artifact"
    assert (await room.claim_status(again.message.message_id)).status == "corroborated"
    assert [(lane.lane, lane.holder.id) for lane in await room.lanes()] == [("src/api", node.id)]
    (finding,) = await room.findings()
    assert (finding.file, finding.line, finding.answers[0].text) == ("a.py", 3, "done")
    assert (await (await join(station.owner_url)).ring("local", "hello")).answer == "declined"
    sent = await room.say("onwards", after_seq=7)
    assert (sent.message.seq, sent.unseen_before_send) == (12, 2)
