import base64
import hashlib

import pytest

from broker.doors.mcp.call import INLINE_BYTES, RESULT_BYTES, fields, fitted, size
from broker.doors.mcp.server import instructions
from broker.doors.mcp.tools import TOOLS

SAY = "room_topic text kind in_reply_to refs wait_reply_seconds"
RELEASED = {
    "send_message": "room body idempotency_key reply_to after_seq require_read",
    "mesh_say": f"{SAY} idempotency_key after_seq require_read lane ttl",
    "read_messages": "room after_seq before_seq limit",
    "wait_for_messages": "room after_seq timeout_seconds",
    "mesh_rooms": "",
    "mesh_open_room": "name purpose private",
    "mesh_join_room": "room",
    "mesh_leave_room": "room",
    "mesh_invite": "room who",
    "mesh_close_room": "room",
    "mesh_agents": "",
    "mesh_set_status": "text contact_policy allow",
    "mesh_ring": "who purpose room timeout",
    "mesh_answer_ring": "id accept",
    "mesh_put": "content encoding path",
    "mesh_get": "id to offset",
    "mesh_pending": "",
    "mesh_room_state": "room",
    "mesh_claim_status": "room message_id",
    "mesh_move_head": "room commit",
    "mesh_review": "room verdict findings",
    "mesh_finding": "room id answer resolve",
}


@pytest.mark.parametrize("door", ["http", "legacy"])
async def test_an_agent_is_told_its_name_and_the_released_tools(agent):
    client = (await agent("ada")).client
    assert client.instructions.startswith("You are ada ")
    assert max(len(instructions("n" * 64, form)) for form in ("full", "brief")) < 2048
    tools = (await client.list_tools()).tools
    arguments = {t.name: " ".join(t.input_schema["properties"]) for t in tools}
    assert all(arguments[tool].startswith(released) for tool, released in RELEASED.items())
    assert all(t.description for t in tools)
    assert not any(word in str(tools) for word in ("$ref", "anyOf"))
    assert {t.name for t in tools if t.annotations.read_only_hint} == {
        *("read_messages", "wait_for_messages", "mesh_rooms", "mesh_agents"),
        *("mesh_pending", "mesh_room_state", "mesh_claim_status", "mesh_search"),
    }


async def test_a_send_tells_what_was_missed(agent, station, join):
    ada, room = await agent("ada"), await (await join(station, "bob")).open_room("demo")
    assert (await ada("mesh_join_room", room="demo"))["topic"] == "agents.room.demo"
    cursor = (await ada("read_messages", room="demo"))["next_after_seq"]
    news = (await room.say("I took the parser")).message

    error = await ada.refused("send_message", room="demo", body="all free", require_read=True)
    assert (error["code"], error["unseen"]) == ("conflict", 1)
    assert [(m["seq"], m["preview"]) for m in error["missed"]] == [(news.seq, news.text)]

    sent = await ada(
        "send_message", room="demo", body="@bob @bbo", after_seq=cursor, reply_to=news.message_id
    )
    assert (sent["unseen_before_send"], sent["unresolved_mentions"]) == (1, ["@bbo"])
    assert (sent["message"]["mentions"], sent["you"]) == ([news.sender], "ada")
    assert sent["message"] == fields((await room.read()).messages[-1])
    assert sent["message"]["in_reply_to"] == news.message_id
    assert (await ada("send_message", room="demo", body="hi"))["unseen_before_send"] is None


async def test_strings_that_look_like_json_stay_strings(agent):
    ada = await agent("ada")
    for text in ('{"a":1}', "null", "[1, 2]", "1.0", "true", '"x"'):
        first = await ada("send_message", room="lobby", body=text, idempotency_key=text)
        again = await ada("mesh_say", room_topic="agents.lobby", text="x", idempotency_key=text)
        assert (first["duplicate"], again["duplicate"]) == (False, True)
        assert first["message"]["text"] == again["message"]["text"] == text
    assert (await ada("mesh_open_room", name="null"))["name"] == "null"


async def test_bad_arguments_are_refused_by_name_and_use_nothing_up(agent):
    ada = await agent("ada")
    send = {"room": "lobby", "body": "hi", "idempotency_key": "k"}
    say = {"room_topic": "lobby", "text": "hi", "idempotency_key": "k"}
    for tool, arguments, words in [
        (
            "send_message",
            send | {"after_sequence": 1},
            "'after_sequence'; did you mean 'after_seq'",
        ),
        ("send_message", send | {"after_seq": 2**63}, "after_seq"),
        ("send_message", send | {"after_seq": 10**30}, "after_seq"),
        ("send_message", send | {"body": {"a": 1}}, "body"),
        ("send_message", send | {"body": "é" * 8193}, "16384 bytes"),
        ("send_message", {"room": "lobby"}, "body"),
        ("mesh_say", say | {"wait_reply_seconds": 3601}, "wait_reply_seconds"),
        ("mesh_say", say | {"kind": "room_closed"}, "use one of"),
        ("mesh_say", say | {"refs": ["x"]}, "that mesh_put returned"),
        ("read_messages", {"room": "lobby", "after_seq": 2**63}, "after_seq"),
        ("read_messages", {"room": "lobby", "limit": 201}, "limit"),
        ("wait_for_messages", {"after_seq": 1}, "give room"),
        ("wait_for_messages", {"timeout_seconds": "nan"}, "timeout"),
        ("mesh_rooms", {"all": None}, "'all'"),
        ("mesh_review", {"room": "lobby", "verdict": "ok", "findings": [{"txt": ""}]}, "txt"),
        ("mesh_set_status", {}, "give text"),
        ("mesh_put", {}, "either"),
        ("mesh_put", {"content": "é", "encoding": "base64"}, "base64"),
        ("mesh_get", {"id": "x"}, "64 hex"),
    ]:
        error = await ada.refused(tool, **arguments)
        assert error["code"] in ("invalid_request", "too_large")
        assert words in error["message"]
    sent = await ada("send_message", **send)
    assert (sent["message"]["seq"], sent["duplicate"]) == (1, False)


def test_what_hosts_do_to_arguments_is_undone():
    given = {"room_topic": "a", "text": "7", "after_seq": "7", "require_read": None}
    say = TOOLS["mesh_say"].parse(given | {"refs": '["b"]'})
    assert (
        say.items() >= {"text": "7", "after_seq": 7, "require_read": False, "refs": ("b",)}.items()
    )
    assert TOOLS["mesh_say"].parse(given | {"refs": "12"})["refs"] == ("12",)


async def test_pages_fit_a_host_and_skip_nothing(agent, station, join):
    ada, room = await agent("ada"), (await join(station, "bob")).room("lobby")
    texts = [f"{n} " + ("é" * 8000, '"\n' * 3000, "short")[n % 3] for n in range(12)]
    for text in texts:
        await room.say(text)
    seen, pages, more = [], 0, True
    while more:
        page = await ada(("read_messages", "wait_for_messages")[pages % 2], room="lobby")
        assert size(page) <= RESULT_BYTES
        assert page["read_seq"] == page["next_after_seq"] == page["messages"][-1]["seq"]
        seen += [message["text"] for message in page["messages"]]
        pages, more = pages + 1, page["has_more"]
    assert seen == texts
    assert pages > 2


def test_a_list_that_is_cut_says_by_how_much():
    whole = {"few": [1, 2], "many": ["x" * 100] * 1000, "left_out": {"many": 5}}
    cut = fitted(whole)
    assert RESULT_BYTES - 2000 < size(cut) <= RESULT_BYTES
    assert cut["few"] == [1, 2]
    assert len(cut["many"]) + cut["left_out"]["many"] == 1005


async def test_artifacts_come_back_whole_in_pieces(agent):
    ada = await agent("ada")
    text, binary = "né\x01😀\n" * 6000, bytes(range(256)) * 100
    for content, encoding, raw in [
        (text, "text", text.encode()),
        ("", "text", b""),
        (base64.b64encode(binary).decode(), "base64", binary),
    ]:
        put = await ada("mesh_put", content=content, encoding=encoding)
        assert put["id"] == hashlib.sha256(raw).hexdigest()
        pieces, offset = [], 0
        while offset is not None:
            got = await ada("mesh_get", id=put["id"], offset=offset)
            assert (got["encoding"], got["size"]) == (encoding, len(raw))
            assert size(got) <= RESULT_BYTES
            pieces.append(got["content"])
            offset = got.get("next_offset")
        assert "".join(pieces) == content
    sent = await ada("mesh_say", room_topic="lobby", text="the log", refs=[put["id"]])
    assert sent["message"]["refs"] == [put["id"]]


async def test_files_move_only_beside_the_agent(agent, door, station, join, tmp_path):
    ada, source, copy = await agent("ada"), tmp_path / "large", tmp_path / "copy"
    source.write_bytes(bytes(INLINE_BYTES + 1))
    artifact = await (await join(station)).put(source)
    assert (await ada.refused("mesh_get", id=artifact))["code"] == "too_large"
    assert (await ada.refused("mesh_put", content="x" * (INLINE_BYTES + 1)))["code"] == "too_large"
    put = await ada.call("mesh_put", path=str(source))
    got = await ada.call("mesh_get", id=artifact, to=str(copy))
    if door == "http":
        assert all("only with `station mcp`" in each["error"]["message"] for each in (put, got))
        assert not copy.exists()
    else:
        assert (put["id"], got["path"]) == (artifact, str(copy))
        assert copy.read_bytes() == source.read_bytes()
        for path in ("a\0b", "x" * 5000, str(tmp_path), str(tmp_path / "no" / "such")):
            for error in (
                await ada.refused("mesh_put", path=path),
                await ada.refused("mesh_get", id=artifact, to=path),
            ):
                assert error["code"] in ("invalid_request", "not_found")


async def test_two_agents_share_out_work_and_review_it(agent):
    ada, bob = await agent("ada"), await agent("bob")
    await ada("mesh_open_room", name="demo", purpose="ship it")
    await bob("mesh_join_room", room="demo")

    async def say(who, kind, text, **more):
        return (await who("mesh_say", room_topic="demo", kind=kind, text=text, **more))["message"]

    task = await say(ada, "task_handed_over", "@bob the parser")
    assert [item["seq"] for item in (await bob("mesh_pending"))["tasks"]] == [task["seq"]]
    await say(bob, "lane_claimed", "mine", lane="src/parser", ttl=600)
    taken = await ada.refused(
        "mesh_say", room_topic="demo", kind="lane_claimed", text="mine", lane="src"
    )
    assert (taken["code"], taken["holder"]["name"]) == ("conflict", "bob")
    await bob("mesh_move_head", room="demo", commit="abc1234")
    claim = (await say(bob, "result_reported", "done", in_reply_to=task["message_id"]))[
        "message_id"
    ]
    await say(ada, "claim_disputed", "it fails", in_reply_to=claim)
    assert (await bob("mesh_claim_status", room="demo", message_id=claim))["status"] == "disputed"

    review = await ada("mesh_review", room="demo", verdict="no", findings=[{"text": "off by one"}])
    finding = {"room": "demo", "id": review["findings"][0]["id"]}
    state = await bob("mesh_room_state", room="demo")
    assert state["room"]["head"] == "abc1234"
    assert [lane["lane"] for lane in state["lanes"]] == ["src/parser"]
    assert [each["id"] for each in state["findings"]] == [finding["id"]]
    half = await bob.refused("mesh_finding", **finding, answer="mended", resolve=True)
    assert half["message"].startswith("answered, but not resolved")
    assert (await ada("mesh_finding", **finding))["answers"][0]["text"] == "mended"
    assert (await ada("mesh_finding", **finding, resolve=True))["status"] == "resolved"

    await bob("mesh_leave_room", room="demo")
    assert (await ada("mesh_room_state", room="demo"))["lanes"] == []
    await ada("mesh_close_room", room="demo")
    assert (await ada.refused("send_message", room="demo", body="late"))["code"] == "closed"


async def test_the_transcript_is_a_resource_that_leaves_a_room_unread(agent, station, join):
    ada, room = await agent("ada"), await (await join(station, "bob")).open_room("café")
    await ada("mesh_join_room", room="café")
    await room.say("hello")
    listed = {each.name: each.uri for each in (await ada.client.list_resources()).resources}
    (template,) = (await ada.client.list_resource_templates()).resource_templates
    for uri in (listed["café"], template.uri_template.format(room="agents.room.café")):
        assert (await ada.client.read_resource(uri)).contents[0].text == await room.transcript()
    rooms = {each["name"]: each for each in (await ada("mesh_rooms"))["rooms"]}
    assert (rooms["café"]["joined"], rooms["café"]["read_seq"]) == (True, 0)
