"""Search, pins and the purpose: how an agent with no context finds its way back in."""

import asyncio

import pytest

from broker.server.rooms import bounds
from broker.server.rooms.log import search, searching
from broker.server.rooms.runner import Settings
from station_protocol.errors import Forbidden, NotFound, TooMany
from station_protocol.operations.messages import ListPins, Pin, Search
from station_protocol.operations.rooms import Leave, OpenRoom, SetPurpose
from station_protocol.operations.work import GetOverview
from tests.server.rooms.harness import Site

TEXTS = [
    "We decided on `parse_url()` in src/auth.py.",
    "The AUTH of the py file is Straße",
    "我们决定使用数据库",
    "東京タワーへ行く",
    "库据数 " + "x" * 3000,
    'say "NOT a OR b*" -- \0 it\'s (so)',
]


async def found(person, text, **options):
    return [message.text for message in await person(Search(text, **options))]


async def test_a_search_finds_words_paths_and_scripts_without_spaces_and_has_no_syntax(site):
    (ada,) = await site.team("ada")
    for text in TEXTS:
        await ada.say(text)
    for query, places in {
        "auth.py": [0],
        "auth py": [1, 0],
        "PARSE_URL decided": [0],
        "strasse": [1],
        "数据库": [2],
        "决定 数据": [2],
        "タワー": [3],
        "decide": [],
        "auth OR 数据库": [],
        '"NOT a OR b*': [5],
        "it's | (so) & !b:*": [5],
        "* - \\": [],
        "_kremark_made": [],
    }.items():
        assert await found(ada, query) == [TEXTS[place] for place in places], query


async def test_a_phrase_is_found_however_often_its_words_came_before(site):
    (ada,) = await site.team("ada")
    common, long = "".join(f"tests/test_{n}.py\n" for n in range(300)), "a " * 8000
    hits = [f"{common}src/auth.py", f"{long}auth.py"]
    for text in (*hits, f"auth {common}", f"{long}py auth", f"auth, not {common}"):
        await ada.say(text)
    assert await found(ada, "auth.py", limit=2) == hits[::-1]


async def test_a_search_goes_by_author_and_kind_and_shows_only_your_rooms(site):
    ada, bob = await site.team("ada", "bob")
    await bob(OpenRoom("secret", private=True))
    for person, text, kind, room in [
        (ada, "port one", "question_asked", "demo"),
        (bob, "port two", "remark_made", "secret"),
        (bob, "port three", "remark_made", "demo"),
    ]:
        site.clock.seconds += 1
        await person.say(text, kind, room=room)
    assert await found(bob, "port", limit=2) == ["port three", "port two"]
    assert await found(bob, "port", room="secret") == ["port two"]
    assert await found(ada, "port") == ["port three", "port one"]
    assert await found(ada, "", author="BOB") == ["port three"]
    assert await found(ada, "port", kind="question_asked") == ["port one"]
    with pytest.raises(NotFound):
        await found(ada, "port", room="secret")
    await ada(Leave("demo"))
    assert await found(ada, "port") == []


async def test_the_index_follows_the_log_by_itself_and_forgets_what_is_pruned(store, monkeypatch):
    monkeypatch.setattr(searching, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(search, "_READ_AT_ONCE", 2)
    monkeypatch.setattr(search, "_BATCH_BYTES", {"sqlite": 1000, "postgres": 1000})
    async with Site(store, settings=Settings(retention_seconds=100)) as site:
        (ada,) = await site.team("ada")
        await asyncio.gather(*(ada.say("old word") for _ in range(10)))
        async with asyncio.timeout(30):
            while await store.read(search.behind):
                pass
        await site.pass_time(60)
        await ada.say("new word")
        assert len(await found(ada, "word")) == 11
        await site.pass_time(60)
        assert await found(ada, "word") == ["new word"]
        assert await store.read(lambda tx: tx.one("SELECT COUNT(*) FROM search_words")) == (1,)


async def test_a_rooms_state_leads_with_its_purpose_its_pins_and_what_people_said(
    site, monkeypatch
):
    ada, bob = await site.team("ada", "bob")
    grace = await site.joiner("grace", "human")
    decision = await bob.say("We use port 4433. " * 100)
    said = [await grace.say(f"rule {n}") for n in range(7)]
    for person, entry in [(bob, decision), (bob, decision), (grace, said[0])]:
        await person(Pin("demo", entry.seq))
    with pytest.raises(Forbidden, match="opener"):
        await bob(SetPurpose("demo", "sink it"))
    await ada(SetPurpose("demo", "ship it"))

    view = await bob(GetOverview("demo"))
    assert view.room.purpose == "ship it"
    assert [(len(pin.preview), pin.cut) for pin in view.pins] == [(1000, True), (6, False)]
    assert [item.seq for item in view.from_people] == [entry.seq for entry in said[2:]]
    with pytest.raises(Forbidden, match="a person pinned"):
        await bob(Pin("demo", said[0].seq, remove=True))
    monkeypatch.setattr(bounds, "PINS_PER_ROOM", 2)
    with pytest.raises(TooMany):
        await bob(Pin("demo", 1))
    await ada(Pin("demo", decision.message_id, remove=True))
    assert await ada(ListPins("demo")) == [said[0]]
