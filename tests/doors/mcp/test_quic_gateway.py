import shutil
from contextlib import aclosing

import pytest

from broker import Station
from broker.doors.mcp import quic_gateway
from broker.doors.mcp.quic_gateway import QuicGateway
from tests.doors.mcp.agents import Agent, over_quic, waits
from tests.processes import until


async def test_tools_give_up_on_a_lost_station_and_waits_outlast_it(tmp_path, join, monkeypatch):
    monkeypatch.setattr(quic_gateway, "_REDIAL_SECONDS", 0.1)
    station = Station(tmp_path / "data", port=0)
    async with station, Agent(over_quic(station.url, "ada")) as ada:
        port = station.address[1]
        asking = ada.start("mesh_say", room_topic="lobby", text="port?", wait_reply_seconds=3600)
        await until(lambda: waits(station) == 1)
        await station.close()
        error = await ada.refused("mesh_rooms")
        assert error["code"] == "unreachable"
        assert f"check the station at 127.0.0.1:{port}" in error["message"]

        async with Station(tmp_path / "data", port=port) as again:
            await (await join(again, "bob")).room("lobby").say("4433")
            asked = await asking
            assert (asked["message"]["seq"], asked["reply"]["text"]) == (1, "4433")
            assert not asked["duplicate"]
            assert (await ada("mesh_rooms"))["you"] == "ada"


async def test_a_silent_station_holds_no_call_for_long(process, monkeypatch):
    async with Agent(over_quic(process.url, "ada")) as ada:
        await ada("mesh_rooms")
        process.freeze()
        with monkeypatch.context() as patch:
            patch.setattr(quic_gateway, "_ANSWER_SECONDS", 0.1)
            error = await ada.refused("send_message", room="lobby", body="hi", idempotency_key="k")
        assert "may or may not have been made" in error["message"]
        process.thaw()
        sent = await ada("send_message", room="lobby", body="hi", idempotency_key="k")
        assert sent["message"]["seq"] == 1


async def test_a_cursor_from_before_a_restore_is_refused(home, tmp_path):
    async with Agent(over_quic(None, "ada")) as ada:
        async with Station(home / "data", port=0) as station:
            await ada("send_message", room="lobby", body="one")
            await station.backup(tmp_path / "backup")
        shutil.rmtree(home / "data")
        shutil.copytree(tmp_path / "backup", home / "data")
        async with Station(home / "data", port=0):
            error = await ada.refused("read_messages", room="lobby", after_seq=1)
            assert "restored" in error["message"]
            await ada("read_messages", room="lobby", after_seq=0)
            await ada("read_messages", room="lobby", after_seq=1)


@pytest.mark.parametrize("name", ["ada", "n" * 64])
async def test_a_name_that_is_bound_elsewhere_is_passed_over(station, name):
    await station.create_key(name)
    async with Agent(over_quic(station.url, name)) as agent:
        assert (await agent("mesh_rooms"))["you"] == f"{name[:62]}-2"


async def test_one_station_is_known_with_and_without_its_url(home):
    async with (
        Station(home / "data", port=0) as station,
        Agent(over_quic(None, "ada")) as first,
        Agent(over_quic(station.url.replace("127.0.0.1", "localhost"), "ADA")) as second,
        Station(home / "other", port=0) as other,
        Agent(over_quic(other.url, "ada")) as third,
    ):
        names = [(await each("mesh_rooms"))["you"] for each in (first, second, third)]
    assert names == ["ada", "ADA-2", "ada"]


async def test_agents_without_a_name_get_their_own_and_keep_it(station):
    async def names():
        async with (
            Agent(over_quic(station.url, None)) as a,
            Agent(over_quic(station.url, None)) as b,
        ):
            return [(await each("mesh_rooms"))["you"] for each in (a, b)]

    first, second = await names()
    assert first != second
    assert first.replace("-", "").isalpha()
    assert await names() == [first, second]


async def test_a_crash_releases_the_name(child):
    holder = await child(
        "from broker.doors.mcp.quic_gateway import QuicGateway\n"
        "gateway = QuicGateway(None, 'ada'); print(gateway.name); input()"
    )
    assert await holder.line() == "ada"
    async with aclosing(QuicGateway(None, "ada")) as gateway:
        assert gateway.name == "ada-2"
    await holder.kill()
    async with aclosing(QuicGateway(None, "ada")) as gateway:
        assert gateway.name == "ada"
