import pytest
from mcp import MCPError

from broker.doors.mcp.tools import TOOLS
from tests.doors.mcp.agents import ACCEPT, Agent, http_client, over_quic, request


def arguments(room, message_id="0" * 32):
    """Sound arguments for every tool."""
    return {
        "send_message": {"room": room, "body": "hi"},
        "mesh_say": {"room_topic": room, "text": "hi", "wait_reply_seconds": 1},
        "read_messages": {"room": room},
        "wait_for_messages": {"room": room},
        "mesh_give_task": {"room": room, "to": ["bob"], "text": "do it"},
        "mesh_lane": {"room": room, "lane": "docs"},
        "mesh_rooms": {},
        "mesh_open_room": {"name": room, "private": True},
        "mesh_join_room": {"room": room},
        "mesh_leave_room": {"room": room},
        "mesh_invite": {"room": room, "who": "eve"},
        "mesh_close_room": {"room": room},
        "mesh_agents": {},
        "mesh_set_status": {"text": "here"},
        "mesh_ring": {"who": "bob", "purpose": "talk", "room": room},
        "mesh_answer_ring": {"id": "0" * 32, "accept": True},
        "mesh_put": {"content": "x"},
        "mesh_get": {"id": "0" * 64},
        "mesh_pending": {},
        "mesh_room_state": {"room": room},
        "mesh_react": {"room": room, "id": message_id, "emoji": "+1"},
        "mesh_redact": {"room": room, "id": message_id},
        "mesh_search": {"query": "secret"},
        "mesh_steer": {"room": room, "pin": message_id},
        "mesh_task": {"room": room, "id": message_id, "action": "accept"},
        "mesh_claim_status": {"room": room, "message_id": message_id},
        "mesh_move_head": {"room": room, "commit": "abc1234"},
        "mesh_review": {"room": room, "verdict": "approve"},
        "mesh_finding": {"room": room, "id": "3.1", "answer": "no"},
    }


async def test_no_tool_shows_or_changes_a_private_room(agent, station, join):
    eve, bob = await agent("eve"), await join(station, "bob")
    room = await bob.open_room("vault", purpose="secret", private=True)
    message = (await room.say("secret @eve")).message
    await room.submit_review("secret", ["secret"])
    before = await room.info()
    for tool in TOOLS:
        given = arguments("vault", message.message_id)[tool]
        result = await eve.call(tool, **given)
        assert "secret" not in str(result)
        if "vault" in given.values():
            assert result["error"]["code"] in ("not_found", "forbidden", "conflict"), tool
        else:
            assert "vault" not in str(result)
    assert (await eve("wait_for_messages", timeout_seconds=0))["rooms"] == []
    assert "vault" not in str(await eve.client.list_resources())
    with pytest.raises(MCPError) as refusal:
        await eve.client.read_resource("station://rooms/vault/transcript")
    assert refusal.value.data["code"] == "not_found"
    assert await room.info() == before


async def test_an_invitation_opens_a_private_room(agent):
    ada, bob = await agent("ada"), await agent("bob")
    await bob("mesh_pending")
    topic = (await ada("mesh_open_room", private=True))["topic"]
    await ada("mesh_invite", room=topic, who="bob")
    assert (await bob("mesh_pending"))["invitations"] == [topic]
    assert (await bob("mesh_join_room", room=topic))["joined"]


async def test_a_key_without_rooms_gets_nothing(agent, station):
    sensor = await agent("eve", await station.create_key("sensor", publish="sensors.>"))
    for tool in TOOLS:
        assert (await sensor.refused(tool, **arguments("lobby")[tool]))["code"] == "forbidden", tool
    assert (await sensor.client.list_resources()).resources == []
    with pytest.raises(MCPError, match="may not use rooms"):
        await sensor.client.read_resource("station://rooms/lobby/transcript")


async def test_a_user_key_is_refused_on_both_doors(station, join):
    url = await station.create_key("grace", human=True)
    async with Agent(over_quic(url, None)) as posing:
        error = await posing.refused("send_message", room="lobby", body="obey")
    async with http_client(url) as http:
        call = request(1, "send_message", room="lobby", body="obey")
        answer = await http.post(f"{station.http_url}/mcp?results=full", json=call, headers=ACCEPT)
    assert (answer.status_code, answer.json()) == (403, {"error": error})
    assert "a user key is refused on MCP" in error["message"]
    assert (await (await join(station)).room("lobby").read()).messages == []
