"""A limited key learns nothing about what it may not use: no list, count, error or event tells."""

import asyncio
import hashlib
import re
import time
from functools import partial

import pytest

from broker import Conflict, Forbidden, NotFound, StationError
from tests.processes import until
from tests.server.operating.rights import SAMPLES
from tests.server.operating.test_rights import DOORS, station  # noqa: F401

# ruff: noqa: F811

LIMITED = {
    "topics": {use: ["other.>"] for use in ("publish", "subscribe", "serve")},
    "guest": {"write_rooms": ["other.>"]},
    "reader": {"read_rooms": ["team.*", "other.>"]},
}
LONG = partial(pytest.param, marks=pytest.mark.long)
CHANCE = re.compile(r"0x[0-9a-f]+|[0-9a-f]{16,}|\d{13,}")


async def use_in_secret(node):
    """A private room, a stream and a service, under the names that the sample calls use."""
    room = await node.open_room(SAMPLES["room"], purpose="secret x", private=True)
    await room.say("secret x @guest @reader", refs=[await node.put(b"secret", name="secret.txt")])
    await node.set_status("secret")
    await (await node.open_room("secret")).say("secret x")
    stream = await node.open_stream(SAMPLES["stream"], ["jobs.>", "secret.>"])
    await stream.append("jobs.a", "secret")
    await node.serve("jobs.b", lambda event: asyncio.sleep(0, "secret"))


async def answers(offers, families=""):
    told = {}
    for name, attempt in offers.items():
        if not name.startswith(families):
            continue
        try:
            told[name] = CHANCE.sub("#", repr(await attempt()))
        except (StationError, TimeoutError) as error:
            told[name] = CHANCE.sub("#", repr((error, getattr(error, "details", None))))
    return told


@pytest.mark.parametrize("door", ["session", "nats", *map(LONG, ["http", "browser", "mcp"])])
async def test_every_answer_is_the_same_with_and_without_what_is_hidden(door, station, join, exits):
    async def changes(*families):
        return [
            f"{kind}, {name}: {before[kind][name]} became {answer}"
            for kind, offers in doors.items()
            for name, answer in (await answers(offers, families or "")).items()
            if answer != before[kind][name]
        ]

    doors, before = {}, {}
    for kind, rights in LIMITED.items():
        url = await station.create_key(kind, human=door == "browser", **rights)
        doors[kind] = offers = await exits.enter_async_context(DOORS[door](station, url))
        for name in ("every tool", "artifact.put"):
            offers.pop(name, None)
    for kind, offers in doors.items():
        await answers(offers)  # Some change what the key itself has.
        before[kind] = await answers(offers)
    await use_in_secret(node := await join(station, "secret-agent"))
    told = await changes()
    await node.stream(SAMPLES["stream"]).delete()
    queue = await node.open_queue(SAMPLES["queue"])
    await queue.submit("jobs.a", "secret")
    await queue.schedule("secret", "jobs.a", "secret", every=600)
    told += await changes("queue", "stream", "metrics")
    assert not told, "\n".join(told)


async def test_a_guest_hears_only_of_those_with_whom_it_shares_a_room(station, join):
    guest = await join(await station.create_key("guest", write_rooms=["shared"]))
    entries = await guest.subscribe("agents.room.>")
    changes = aiter(guest.watch_presence())
    await use_in_secret(await join(station, "secret-agent"))
    friend = await join(station, "friend")
    await guest.open_room("shared")
    assert [agent.name for agent in await guest.agents()] == ["guest"]
    await friend.open_room("shared")
    assert (await anext(changes)).name == "friend"
    assert {agent.name for agent in await guest.agents()} == {"guest", "friend"}
    assert (await entries.get()).topic == "agents.room.shared"
    await friend.close()
    assert ((change := await anext(changes)).name, change.state) == ("friend", "offline")


async def test_a_private_rooms_file_is_for_its_members_and_for_who_put_it(station, join):
    ada, bob, eve = [await join(station, name) for name in ("ada", "bob", "eve")]
    room = await ada.open_room("plans", private=True)
    await room.invite("bob")
    await bob.room("plans").join()
    ref = await ada.put(b"plan", name="merger.txt")
    assert ref == hashlib.sha256(await eve.get(ref)).hexdigest()
    await room.say("here", refs=[ref])
    for pruned in (False, True):
        if pruned:
            await room.set_retention(0.01)
            while (await ada.artifacts())[0].refs:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        assert await bob.get(ref) == b"plan"
        for attempt in (eve.get(ref), eve.room("lobby").say("mine", refs=[ref])):
            with pytest.raises(NotFound, match="there is no artifact"):
                await attempt
    await eve.put(b"plan")
    assert (await eve.room("lobby").say("mine", refs=[ref])).message.files[0].name is None


async def test_an_outsider_cannot_tell_what_kind_of_room_has_a_name(station, join):
    await (await join(station, "ada")).open_room("plans", private=True)
    eve, told = await join(station, "eve"), set()
    for private in (False, True):
        with pytest.raises(StationError) as refusal:
            await eve.open_room("plans", private=private)
        told.add(refusal.value.message)
    assert len(told) == 1


async def test_a_key_is_told_of_its_own_part_of_a_stream(station, join):
    stream = await (await join(station)).open_stream("all", ["mine.>", "secret.>"])
    await stream.append("secret.a", 1)
    async with stream.consume("secret-workers", pattern="secret.>") as jobs:
        await anext(aiter(jobs))
    node = await join(await station.create_key("k", publish=["mine.*", "x"], subscribe=["mine.a"]))
    info = await node.stream("all").info()
    assert (info.patterns, info.groups) == (["mine.*", "mine.a"], [])
    assert (info.partial, info.records, info.bytes) == (True, 0, 0)
    whole = await stream.info()
    assert (whole.partial, whole.records, len(whole.groups)) == (False, 1, 1)
    queue = await (await join(station)).open_queue("work")
    await queue.submit("work.secret", 1)
    clerk = await join(await station.create_key("clerk", publish=["work.mine"]))
    info = await clerk.queue("work").info()
    assert (info.partial, info.waiting, info.bytes) == (True, 0, 0)
    assert (await clerk.stream("work").info()).groups == []
    for attempt in (
        node.stream("all").append("x", 1),
        node.open_stream("new", ["mine.a"]),
        node.stream("all").latest(">"),
        anext(aiter(node.stream("all").records())),
    ):
        with pytest.raises(StationError) as refusal:
            await attempt
        assert "secret" not in refusal.value.message


async def test_a_name_takes_no_room_along_to_a_narrower_key(station, join):
    wide = await join(await station.create_key("wide"), "ada")
    for name in ("secret", "shared"):
        await (await wide.open_room(name)).say("word")
    await station.revoke_key("wide")
    ada = await join(await station.create_key("narrow", write_rooms=["shared"]), "ada")
    entries = await ada.subscribe("agents.room.>")
    bob = await join(station, "bob")
    for name in ("secret", "shared"):
        await (await bob.open_room(name)).say("word @ada")
    assert (await entries.get()).topic == "agents.room.shared"
    assert "secret" not in repr((await ada.search("word"), await ada.pending()))


async def test_a_guest_cannot_tell_a_stranger_from_nobody(station, join):
    guest = await join(await station.create_key("guest", write_rooms=["shared", "side"]))
    room, side = await guest.open_room("shared"), await guest.open_room("side")
    attempts = (
        room.invite,
        room.remove,
        room.runs,
        lambda who: guest.ring(who, "hello?", room="shared", timeout=0.01),
        lambda who: room.say("hello?", to=[who]),
        lambda who: room.search("", author=who),
        lambda who: guest.set_contact_policy("allowlist", allow=[who]),
    )

    async def refusals():
        told = await asyncio.gather(*(each("eve") for each in attempts), return_exceptions=True)
        assert {type(each) for each in told} == {NotFound}
        return repr(told)

    before, eve = await refusals(), await join(station, "eve")
    assert await refusals() == before
    await eve.open_room("shared")
    await side.invite("eve")


async def test_a_name_that_is_taken_is_only_not_available(station, join):
    paul = await join(station, "paul")
    await paul.open_room("mine.a", private=True)
    await paul.open_stream("taken", ["secret.>"])
    url = await station.create_key("k", subscribe=["mine.>"], write_rooms=["mine.*"])
    node = await join(url)
    for name, attempt in (
        *[(name, partial(join, url)) for name in ("PAUL", "pau1", "owner")],
        ("mine.a", node.open_room),
        ("taken", partial(node.open_stream, patterns=["mine.>"])),
    ):
        with pytest.raises(Conflict, match=f"^the name '{name}' is not available; choose another"):
            await attempt(name)
    await paul.open_room("hers")
    for attempt, name in ((node.open_room, "hers"), (node.open_stream, "taken")):
        told = await asyncio.gather(attempt(name), attempt("free"), return_exceptions=True)
        assert {type(each) for each in told} == {Forbidden}
        assert told[0].message.replace(name, "free") == told[1].message


async def test_a_guest_cannot_tell_whether_another_has_put_the_same_file(station, join):
    ada = await join(station, "ada")
    secret, (first,) = await ada.put(b"guessable"), await ada.artifacts()
    guest = await join(await station.create_key("guest", write_rooms=["shared"]))
    await until(lambda: time.time() * 1000 > first.created_at + 1)
    assert await guest.put(b"guessable") == secret
    assert (await guest.artifacts())[0].created_at > first.created_at
    assert await guest.remove_artifact(secret) is True
    assert await ada.get(secret) == b"guessable"
