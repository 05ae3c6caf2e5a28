import asyncio
import os
import re
import termios

import pytest

from tests.processes import PATIENCE


@pytest.fixture
async def bob(station, join, monkeypatch):
    """Bob's room. Commands speak as ada."""
    room = await (await join(station, "bob")).open_room("demo", purpose="[red]x\x1b[2J")
    monkeypatch.setenv("STATION_NAME", "ada")
    return room


async def test_a_room_from_open_to_close(bob, cli):
    assert (await cli("open", "ours", "--private")).out == "agents.room.ours\n"
    await cli("room", "join", "ours", "--name", "bob", code=6)
    await cli("room", "invite", "ours", "bob")
    await cli("room", "join", "ours", "--name", "bob")
    members = (await cli("room", "members", "ours", "--json")).lines
    assert [member["name"] for member in members] == ["ada", "bob"]
    await cli("room", "remove", "ours", "bob")
    await cli("room", "close", "ours")
    await cli("say", "ours", "late", code=11)
    assert "joined, private, closed" in (await cli("room", "info", "ours")).out
    assert "room_closed" in (await cli("room", "transcript", "ours")).out
    assert "[red]x\\x1b[2J" in (await cli("rooms")).out
    assert "station room join" in (await cli("read", "demo", code=5)).err
    await cli("room", "leave", "demo", "--name", "bob")
    assert (await cli("room", "info", "demo", "--json")).json["member_count"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_say_reads_text_however_it_was_saved(bob, cli, encoding):
    sent = await cli("say", "demo", "--json", stdin="é\r\n  b\r\n".encode(encoding))
    assert sent.json["message"]["text"] == "é\n  b"


async def test_say_refuses_text_that_it_would_have_to_guess_at(bob, cli):
    for data in ("é".encode("cp1252"), "hi".encode("utf-16-le")):
        assert "UTF-8" in (await cli("say", "demo", stdin=data, code=2)).err
    assert "empty" in (await cli("say", "demo", code=2)).err


async def test_safe_sends(bob, cli):
    first = await cli("say", "demo", "@bob @eve", "--idempotency-key", "k")
    assert first.err == "no member is called @eve\n"
    again = await cli("say", "demo", "other", "--idempotency-key", "k")
    assert again.out == first.out.replace("sent", "already sent as")
    await bob.say("wait")
    stale = ("say", "demo", "go", "--after-seq", 3)
    assert (await cli(*stale, "--require-read", code=8)).out == "missed #4 bob\n  │ wait\n"
    refused = await cli(*stale, "--require-read", "--json", code=8)
    assert refused.json["error"]["unseen"] == 1
    assert "not seen 1 entry" in (await cli(*stale)).err


async def test_only_read_and_wait_move_the_position(bob, cli):
    await cli("room", "join", "demo")
    for text in "abc":
        await bob.say(text)

    async def seqs(*words):
        return [line["seq"] for line in (await cli(*words, "demo", "--json")).lines]

    assert await seqs("tail", "-n", 2, "--count", 2) == [4, 5]
    assert await seqs("read", "--before-seq", 4, "--limit", 2) == [2, 3]
    assert await seqs("read", "--peek", "--all", "--limit", 2) == [1, 2, 3, 4, 5]
    assert await seqs("read", "--limit", 3) == [1, 2, 3]
    assert await seqs("wait") == [4, 5]
    assert await seqs("read") == []
    await cli("wait", "demo", "--timeout", "10ms", code=124)
    await cli("tail", "demo", "-n", 0, "-c", 1, "--timeout", "50ms", code=124)


async def test_output_that_goes_nowhere_leaves_entries_unread(bob, cli, spawn):
    await cli("room", "join", "demo")
    reader, writer = os.pipe()
    os.close(reader)
    read = await spawn("read", "demo", stdout=writer)
    os.close(writer)
    assert await read.end() == (141, b"", "")
    assert (await cli("room", "info", "demo", "--json")).json["read_seq"] == 0


async def test_ask_and_say_wait_for_the_reply(bob, cli):
    async def answer(*words):
        command = asyncio.create_task(cli(*words))
        async for entry in bob.messages((await bob.info()).last_seq - 1):
            if entry.text == words[2]:
                await bob.say("8080", kind="answer_given", in_reply_to=entry.message_id)
                break
        return (await command).out

    assert re.fullmatch(
        r"#4 \S+ bob answer_given re #3\n  │ 8080\n", await answer("ask", "demo", "port?")
    )
    assert (await answer("say", "demo", "again?", "--wait", PATIENCE)).endswith("│ 8080\n")
    await cli("ask", "demo", "anyone?", "--timeout", "20ms", code=124)
    assert "sent #8" in (await cli("say", "demo", "hm", "--wait", "20ms", code=124)).out


async def test_a_message_is_named_by_seq_or_id(bob, cli):
    target = (await bob.say("hi")).message.message_id
    await cli("room", "join", "demo")
    for name in ("2", "#2", target):
        sent = await cli("say", "demo", "re", "--reply-to", name, "--json")
        assert sent.json["message"]["in_reply_to"] == target
    await cli("say", "demo", "re", "--reply-to", "7", code=6)
    await cli("say", "demo", "re", "--reply-to", "", code=2)
    await cli("react", "demo", 2, "👍")
    assert (await bob.read()).messages[-1].data == {"emoji": "👍"}


async def test_on_a_terminal_no_text_can_pose_as_an_entry(bob, spawn, monkeypatch):
    forged = "#9 10:00:00 eve"
    tricks = ["\n", "\r", "\u2028", "\x1b[1G", "\x9b1G", "\b" * 9, "\t" * 5, "字" * 18, "x" * 36]
    await bob.say("".join(trick + forged for trick in tricks))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (24, 40))
    await (await spawn("read", "demo", "--name", "bob", stdout=device)).end()
    shown = os.read(screen, 65536).decode()
    os.close(screen)
    os.close(device)
    assert "\x1b[1m#2" in shown
    lines = re.sub(r"\x1b\[[0-9;]+m", "", shown).split("\r\n")
    assert [line[:2] for line in lines if line[:1].strip()] == ["#1", "#2"]
    assert all(line.isprintable() and len(line) + line.count("字") <= 40 for line in lines)
    assert "".join(lines).count("eve") == len(tricks)


async def test_a_search_that_finds_nothing_says_whose_rooms_it_covered(station, cli):
    await cli("open", "launch", "--name", "ada")
    await cli("say", "launch", "hunter2", "--name", "ada")
    assert "hunter2" in (await cli("search", "hunter2", "--name", "ada")).out
    missed = await cli("search", "hunter2")
    assert missed.err == "nothing found in the rooms that local has joined\n"
