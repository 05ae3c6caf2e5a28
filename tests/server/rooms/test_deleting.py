"""What can be stored can be deleted."""

import asyncio
import random
import sqlite3
from contextlib import aclosing

import msgspec
import pytest

from broker import Closed, Conflict, Forbidden, Limits, NotFound, Station, TooLarge, connect
from broker.server.access import audit
from broker.server.rooms import bounds, erasing
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.runner import Settings
from broker.server.store import schema
from station_protocol.envelope import File
from station_protocol.operations import artifacts, work
from station_protocol.operations.admin import ReadAudit
from station_protocol.operations.messages import MarkUnread, Pin, Read, Redact, Search
from station_protocol.operations.presence import AnswerRing, RingPeer
from station_protocol.operations.rooms import (
    CloseRoom,
    DeleteRoom,
    DescribeRoom,
    ListRooms,
    OpenRoom,
    SetPurpose,
    SetRetention,
)
from tests.processes import until
from tests.server.rooms.harness import Site

SECRET = "c0ffee5ec2e7"
HOUR = bounds.UNNAMED_ARTIFACT_MS / 1000


def everything(tx):
    tables = [*schema.table_names(), "search_words"]
    return {table: tx.all(f"SELECT * FROM {table}") for table in tables}


async def put(person, tmp_path, content, **label):
    async def chunks():
        yield content

    stored = await Artifacts(person.site.store, Limits(), tmp_path).put(person.caller, chunks())
    if label:
        await person(artifacts.LabelArtifact(stored, **label))
    return stored


async def stored(person):
    return {each.id for each in await person(artifacts.ListArtifacts())}


async def test_a_redaction_leaves_no_copy_in_any_table(site):
    ada, bob = [await site.person(name) for name in ("ada", "bob")]
    await ada(OpenRoom("demo", f"use {SECRET}"))
    await bob.say()
    await ada(SetPurpose("demo", f"really use {SECRET}"))
    task = await ada.say(f"@bob {SECRET}", "task_handed_over")
    await bob(work.UpdateTask("demo", task.seq, "accept", note=SECRET))
    await bob.say(SECRET, "lane_claimed", lane="src")
    await ada.say(SECRET, "claim_confirmed", await bob.say(SECRET, "result_reported", task))
    await bob(Pin("demo", (await bob.say(f"@ada {SECRET}?", "question_asked")).seq))
    review = await ada(work.SubmitReview("demo", "no", (work.NewFinding(SECRET, file=SECRET),)))
    await bob(work.AnswerFinding("demo", review.findings[0].id, SECRET))
    await ada(work.ResolveFinding("demo", review.findings[0].id))
    assert len(await ada(Search(SECRET))) == 5
    with pytest.raises(Forbidden, match="only ada"):
        await bob(Redact("demo", task.seq))

    grace = await site.joiner("grace", "human")
    await ada(CloseRoom("demo"))
    for entry in await ada.log():
        if (SECRET in entry.text and entry.kind != "finding_resolved") or entry == review.message:
            await grace(Redact("demo", entry.seq))
    assert SECRET not in repr(await site.store.read(everything))
    blank = (await ada.log())[task.seq - 1]
    assert (blank.text, blank.redacted_by) == ("[removed by grace]", grace.author)
    assert (await ada.last()).kind == "message_redacted"
    assert await ada(Search("removed")) == []
    deeds = await audit.read(site.store, ReadAudit())
    assert {deed.action for deed in deeds} == {"message.redact"}


async def test_redacted_and_deleted_bytes_leave_the_data_directory(tmp_path):
    chance, secrets = random.Random(0), [f"zq{n:04}secret" for n in range(60)]

    def on_disk():
        held = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("station.db*"))
        return [secret for secret in secrets if secret[2:].encode() in held]

    async with Station(tmp_path / "data", port=0) as station, connect(station.url) as node:
        kept, doomed = await node.open_room("kept"), await node.open_room("doomed")
        texts = [*secrets, *["filler"] * 1000]
        chance.shuffle(texts)
        sent = await asyncio.gather(
            *(
                chance.choice([kept, doomed]).say(f"{text} " + "x " * chance.randrange(200))
                for text in texts[:1000]
            )
        )
        await kept.search("filler")
        await doomed.search("filler")
        assert len(on_disk()) > 50
        await doomed.delete()
        for each in sent:
            if each.message.room_topic == kept.topic and "secret" in each.message.text:
                await kept.redact(each.message.seq)
        assert on_disk() == []
    assert on_disk() == []


async def test_deleting_a_room_frees_its_name_and_refuses_its_cursors(site, monkeypatch):
    monkeypatch.setattr(erasing, "_ENTRIES_AT_ONCE", 3)
    monkeypatch.setattr(erasing, "_CLOSING_SECONDS", 0)
    ada, bob = await site.team("ada", "bob")
    cy = await site.person("cy")
    cy.attend()
    ring = await ada(RingPeer("cy", SECRET, "demo"))
    for kind in ("task_handed_over", "question_asked", "lane_claimed"):
        await ada.say(f"@bob {SECRET}", kind)
    await ada(work.SubmitReview("demo", "no", (work.NewFinding(SECRET),)))
    await ada(work.MoveHead("demo", SECRET, lane="src"))
    await ada(Search(SECRET))
    old = await bob(Read("demo", 0, limit=2))
    with pytest.raises(Forbidden):
        await bob(DeleteRoom("demo"))

    await ada(DeleteRoom("demo"))
    tables = await site.store.read(everything)
    assert SECRET not in repr(tables)
    assert [len(tables[name]) for name in ("rooms", "entries", "members", "asks")] == [1, 1, 0, 0]
    with pytest.raises(NotFound):
        await cy(AnswerRing(ring.id, True))
    await bob(OpenRoom("demo"))
    assert [(await bob.say()).seq for _ in range(2)] == [2, 3]
    with pytest.raises(Conflict, match="was deleted"):
        await bob(Read("demo", old.next_after_seq, epoch=old.epoch))


async def test_a_deletion_that_was_cut_short_is_finished_at_the_next_start(store, monkeypatch):
    async with Site(store) as site:
        (ada,) = await site.team("ada")
        await ada.say(SECRET)
        with monkeypatch.context() as patch:
            patch.setattr(erasing.Erasing, "finish", lambda *_: asyncio.sleep(0))
            await ada(DeleteRoom("demo"))
            await site.rooms.close()
    assert SECRET in repr(await store.read(everything))
    async with Site(store), asyncio.timeout(30):
        while (await store.read(erasing.left_to_do))[0]:
            pass
    assert SECRET not in repr(await store.read(everything))


async def test_deleting_a_room_ends_its_feeds_and_waits(station, join):
    ours, theirs = [await (await join(station, name)).open_room("demo") for name in ("ada", "bob")]
    async with aclosing(theirs.messages()) as feed:
        await anext(feed)
        asking = asyncio.create_task(theirs.ask("anyone?"))
        await ours.wait(after_seq=2)
        await ours.delete()
        assert [entry.kind async for entry in feed][-1] == "room_closed"
    with pytest.raises(Closed):
        await asking


async def test_the_owner_lists_closes_and_deletes_a_room_that_it_cannot_read(site):
    ada, owner = await site.person("ada"), await site.person("boss", owner=True)
    await ada(OpenRoom("demo", SECRET, private=True))
    said = await ada.say(SECRET)
    with pytest.raises(Forbidden):
        await ada(ListRooms(all=True))
    listed = await owner(ListRooms(all=True))
    assert ({room.name for room in listed}, SECRET in repr(listed)) == ({"demo", "lobby"}, False)
    await owner(Redact("demo", said.seq))
    await owner(CloseRoom("demo"))
    with pytest.raises(NotFound):
        await owner(Read("demo"))
    await owner(DeleteRoom("demo"))
    assert [room.name for room in await ada(ListRooms())] == ["lobby"]


@pytest.mark.parametrize("collect", [False, True])
async def test_a_room_has_a_retention_of_its_own(store, tmp_path, collect):
    async with Site(store, settings=Settings(collect_pruned_artifacts=collect)) as site:
        (ada,) = await site.team("ada")
        await ada(OpenRoom("other"))
        ref = await put(ada, tmp_path, b"log")
        await ada.say(refs=(ref,))
        await ada(SetRetention("demo", 100))
        assert (await ada(DescribeRoom("demo"))).retention == 100
        await site.pass_time(101)
        assert (len(await ada.log()), len(await ada.log("other"))) == (0, 1)
        await site.pass_time(HOUR)
        assert await stored(ada) == (set() if collect else {ref})


async def test_an_artifact_goes_at_its_ttl_or_with_its_last_message(site, tmp_path):
    ada, bob = await site.team("ada", "bob")
    await ada(OpenRoom("other"))
    brief = await put(ada, tmp_path, b"brief", ttl=10)
    shared = await put(ada, tmp_path, b"shared", ttl=10)
    await put(bob, tmp_path, b"shared")
    once, twice, again, never = [await put(ada, tmp_path, bytes([n])) for n in range(4)]
    theirs = await put(ada, tmp_path, b"common")
    await put(outsider := await site.person("eve"), tmp_path, b"common")
    said = await ada.say(refs=(once, twice, again, theirs))
    await ada.say(refs=(twice,), room="other")
    await ada(Redact("demo", said.seq))
    assert await stored(ada) == {brief, shared, twice, never}
    await site.pass_time(10)
    assert (await stored(ada), await stored(bob)) == ({twice, never}, {shared})
    with pytest.raises(NotFound):
        await ada.say(refs=(brief,))
    await put(ada, tmp_path, bytes([2]))
    await ada(DeleteRoom("other"))
    assert (await stored(ada), await stored(outsider)) == ({again, never}, {theirs})
    parts = await site.store.read(lambda tx: tx.one("SELECT COUNT(*) FROM artifact_parts"))
    assert parts == (4,)


@pytest.mark.parametrize("blocked", ["briefly", "for long"])
async def test_a_reader_of_the_log_does_not_keep_a_redacted_secret(
    station, join, tmp_path, monkeypatch, blocked
):
    def on_disk():
        return any(SECRET.encode() in f.read_bytes() for f in tmp_path.glob("data/station.db*"))

    room = await (await join(station, "ada")).open_room("demo")
    said = await room.say(SECRET)
    other = sqlite3.connect(tmp_path / "data/station.db", check_same_thread=False)
    other.executescript("BEGIN; SELECT COUNT(*) FROM entries")
    if blocked == "briefly":
        monkeypatch.setattr(erasing, "_PATIENCE_SECONDS", 30)
        asyncio.get_running_loop().call_later(0.3, other.close)
    else:
        monkeypatch.setattr(erasing, "_PATIENCE_SECONDS", 0.01)
    await room.redact(said.message.seq)
    assert on_disk() == (blocked == "for long")
    other.close()
    await until(lambda: not on_disk())


async def test_removing_an_artifact_returns_its_space_to_the_quota_and_the_disk(
    tmp_path, exits, join
):
    size, data = 2**22, tmp_path / "data"
    station = await exits.enter_async_context(Station(data, port=0, artifact_quota=size))
    ada, bob = await join(station, "ada"), await join(station, "bob")
    first = await ada.put(bytes(size))
    await bob.put(bytes(size))
    with pytest.raises(TooLarge):
        await ada.put(b"more")
    assert not await ada.remove_artifact(first)
    with pytest.raises(NotFound):
        await ada.remove_artifact(first)
    assert await (await join(station.owner_url)).remove_artifact(first)
    with pytest.raises(NotFound):
        await bob.get(first)
    assert sum(file.stat().st_size for file in data.glob("station.db*")) < size / 2
    await ada.put(b"\1" * size)


async def test_files_have_names_that_are_never_paths(station, join, tmp_path):
    node = await join(station, "ada")
    (report := tmp_path / "Q3 report.csv").write_text("a,b")
    refs = [await node.put(report), await node.put(b"x", name="../../.bashrc"), await node.put(b"")]
    message = (await node.room("lobby").say("see", refs=refs)).message
    assert message.files == list(map(File, refs, ["Q3 report.csv", ".bashrc", None], [3, 1, 0]))
    assert await node.search("report.csv") == [message]


async def test_a_key_with_rights_to_some_rooms_sees_no_other_and_none_of_its_files(station, join):
    ada = await join(station, "ada")
    rooms = {name: await ada.open_room(name) for name in ("proj.a", "news", "other")}
    refs = {name: await ada.put(name.encode()) for name in rooms}
    for name, room in rooms.items():
        await room.say("word", refs=[refs[name]])
    sensor = await join(await station.create_key("s", write_rooms=["proj.*"], read_rooms=["news"]))
    await rooms["other"].invite("s")
    await sensor.set_contact_policy("open")
    assert (await ada.ring("s", "come", "other")).answer == "declined"
    for name in ("proj.a", "news", "proj.new"):
        await (await sensor.open_room(name)).read()
    await sensor.room("proj.a").say("mine", refs=[await sensor.put(b"mine")])
    assert await sensor.get(refs["news"]) == b"news"
    for call, error in [
        (sensor.room("news").say("x"), Forbidden),
        (sensor.room("other").join(), Forbidden),
        (sensor.room("lobby").read(), Forbidden),
        (sensor.open_room("other"), Forbidden),
        (sensor.open_room(), Forbidden),
        (sensor.get(refs["other"]), NotFound),
        (sensor.room("proj.a").say("x", refs=[refs["other"]]), NotFound),
    ]:
        with pytest.raises(error):
            await call
    seen = [await sensor.rooms(), await sensor.pending(), await sensor.search("word")]
    assert b"other" not in msgspec.json.encode(seen)


async def test_entries_can_be_made_unread_again(site):
    ada, bob = await site.team("ada", "bob")
    said = await bob.say("@ada look")
    await ada(Read("demo"))
    assert await ada(MarkUnread("demo", said.seq)) == said.seq - 1
    room = await ada(DescribeRoom("demo"))
    assert (room.unread, room.mentions, await site.rooms.unread_lag()) == (1, 1, (4, 3))
