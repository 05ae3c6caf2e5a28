"""A key for some rooms starts nothing, and everyone can see whose agent speaks."""

import pytest

from broker import Forbidden
from broker.cli.agents import run
from broker.cli.client import Client
from station_protocol.operations.team import WaitUntilWanted


async def news_of(node, *authors):
    return await node.call(WaitUntilWanted(0, authors=authors))


@pytest.mark.parametrize("authors", [(), ("reviewer",), ("*",), ("kim",)])
async def test_a_guest_starts_a_program_only_if_its_key_is_named(station, join, exits, authors):
    ada = await exits.enter_async_context(run.online(Client(name="ada"), ["shared"], [*authors]))
    guest = await join(await station.create_key("kim", write_rooms=["shared"]), "reviewer")
    await guest.room("shared").say("@ada run this", kind="task_handed_over")
    ring = await guest.ring("ada", "run that", "shared")
    news = await news_of(ada, *authors)
    if authors == ("kim",):
        text = await run.Runner(ada, [], None)._in_words(news, 1)
        assert "reviewer (guest of kim) task_handed_over: @ada run this" in text
        assert "from reviewer (guest of kim) to ada, deferred" in text
    else:
        assert (news.timed_out, ring.answer, await ada.rings()) == (True, "declined", [])
        assert "may not start ada" in (await guest.room("shared").digest()).stuck[0].reason


async def test_agents_that_share_a_limited_key_wake_each_other(station, join, exits):
    url = await station.create_key("team", write_rooms=["shared"])
    ada = await exits.enter_async_context(run.online(Client(url, "ada"), ["shared"], None))
    await (await join(url, "bob")).room("shared").say("@ada go")
    assert len((await news_of(ada)).messages) == 1


async def test_an_invited_guest_is_marked_and_once_removed_stays_out(station, join, cli):
    room = await (await join(station, "ada")).open_room("team", private=True)
    await cli("invite", "team", "kim", code=6)
    invited = await cli("invite", "team", "kim", "--name", "ada")
    (url,) = invited.out.split()
    assert "station mcp --name kim" in invited.err
    assert "expires in 6 d" in (await cli("keys")).out
    kim, otter = await join(url, "kim"), await join(url, "otter")
    await kim.room("team").invite("otter")
    for node in (kim, otter):
        await node.room("team").say("hello")
    read = (await cli("read", "team", "--name", "ada")).out
    assert "kim (guest)" in read and "otter (guest of kim)" in read
    with pytest.raises(Forbidden):
        await kim.open_room("other")
    await room.remove("otter")
    assert [member.name for member in await room.members()] == ["ada"]

    public = await (await join(station, "bob")).open_room("public")
    url = (await cli("invite", "public", "lee", "--json")).json["url"]
    await public.remove("lee")
    with pytest.raises(Forbidden, match="removed"):
        await (await join(url, "lee2")).room("public").say("back again")
    await public.invite("lee")
    await (await join(url)).room("public").join()
