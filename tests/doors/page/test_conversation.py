"""Every kind of participant, in one room."""

import pytest
from playwright.async_api import expect

from broker import StationError
from tests.doors.http.clients import MESSAGES, refusal
from tests.doors.mcp.agents import Agent, over_http, over_stdio
from tests.doors.page.setups import shared_loop

pytestmark = [shared_loop, pytest.mark.long]


def rows(entries):
    return [
        (entry["seq"], entry["author"]["name"], entry["author"]["kind"], entry["text"])
        for entry in entries
        if entry.get("type", "message") == "message"
    ]


async def test_all_see_the_same_order_authors_and_refusals(station, join, script, tab, exits):
    room = await (await join("node")).open_room("demo")
    stdio = Agent(over_stdio("--url", station.url, "--name", "stdio"))
    remote = Agent(over_http(station.http_url, station.url, "remote"))
    agents = [await exits.enter_async_context(agent) for agent in (stdio, remote)]
    curl = await script("curl")
    await tab.place("demo").click()
    await tab.button("Join room").click()

    await room.say("from QUIC")
    await stdio("send_message", room="demo", body="from MCP on stdio")
    await remote("mesh_say", room_topic=room.topic, text="from MCP on HTTP")
    question = await curl.say("from HTTP: ship it, @operator?", kind="question_asked")
    await tab.button("Answer", tab.section("Open questions")).click()
    await tab.say("from the browser: yes")
    (answer,) = (await room.wait(after_seq=question["seq"])).messages
    assert (answer.kind, answer.in_reply_to) == ("answer_given", question["message_id"])

    entries = (await room.read(after_seq=0)).messages
    said = [(m.seq, m.author.name, m.author.kind, m.text) for m in entries if m.type == "message"]
    assert [(name, kind) for _, name, kind, _ in said] == [
        *((name, "agent") for name in ("node", "stdio", "remote", "curl")),
        ("operator", "human"),
    ]
    assert rows((await curl("GET", MESSAGES, after_seq=0))["messages"]) == said
    for agent in agents:
        assert rows((await agent("read_messages", room="demo", after_seq=0))["messages"]) == said
    await expect(tab.messages).to_have_count(5)
    assert await tab.shown() == said

    async def refusals(**options):
        with pytest.raises(StationError) as caught:
            await room.say("late", **options)
        errors = [
            await each.refused("send_message", room="demo", body="late", **options)
            for each in agents
        ]
        return [
            (caught.value.code, caught.value.message),
            *((error["code"], error["message"]) for error in errors),
            refusal(await curl.post(MESSAGES, json={"body": "late", **options}))[1:],
        ]

    stale = await refusals(after_seq=question["seq"], require_read=True)
    assert set(stale) == {("conflict", stale[0][1])}

    # The page would take the composer away on hearing of the closing, so it must not hear.
    await tab.page.route("**/api/v1/rooms", lambda route: route.abort())
    await tab.refresh()
    await room.close()
    ((code, message),) = set(await refusals())
    await tab.say("late")
    assert code == "closed"
    await expect(tab.page.locator(".pending")).to_contain_text(
        f"lateNot sent. {message}", ignore_case=True
    )
    assert (await room.info()).last_seq == answer.seq + 1
