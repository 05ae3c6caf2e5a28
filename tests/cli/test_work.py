import hashlib
import json

import pytest


@pytest.fixture
async def bob(station, join, cli, monkeypatch):
    """Bob's node. He shares the room `demo` with ada, as whom commands speak."""
    node = await join(station, "bob")
    await node.open_room("demo")
    monkeypatch.setenv("STATION_NAME", "ada")
    await cli("room", "join", "demo")
    return node


async def test_lanes(bob, cli):
    assert (
        "claimed src/api #3" in (await cli("lane", "claim", "demo", "src/api/", "--ttl", "1h")).out
    )
    assert "renewed src/api #3" in (await cli("lane", "claim", "demo", "src/api")).out
    taken = await cli("lane", "claim", "demo", "src", "--name", "bob", code=8)
    assert "ada holds" in taken.err
    assert (await cli("lanes", "--json")).json["holder"]["name"] == "ada"
    assert "src/api" in (await cli("lanes", "demo")).out
    await cli("lane", "release", "demo", "./src/api")
    await cli("lane", "release", "demo", "src/api", code=6)
    assert await bob.room("demo").lanes() == []


async def test_a_task_from_pending_to_verified(station, bob, cli, monkeypatch):
    await bob.room("demo").say("@ada run\nthe tests", kind="task_handed_over")
    assert "Open tasks\n  demo #3 bob\n    │ @ada run" in (await cli("pending")).out
    assert (await cli("wait-any")).out == "demo 2 unread after #0\n"
    await cli("wait-any", "--after", "demo=3", "--timeout", "10ms", code=124)
    await cli("say", "demo", "283/283 pass", "-k", "result_reported", "-r", 3)
    assert (await cli("pending", "--json")).json["tasks"] == []
    assert "unconfirmed" in (await cli("claim-status", "demo", 4)).out
    ci = ("--url", await station.create_key("ci", trusted=True), "--name", "runner")
    await cli("room", "join", "demo", *ci)
    await cli("say", "demo", "283/283 here too", "-k", "claim_confirmed", "-r", 4, *ci)
    assert (await cli("claim-status", "demo", 4, "--json")).json["status"] == "verified"


async def test_presence_and_rings(bob, cli):
    await cli("status", "on [bold]it")
    assert "ada (you) agent online on [bold]it" in " ".join((await cli("agents")).out.split())
    assert (await cli("ring", "bob", "pair up")).out == "deferred\n"
    (ring,) = await bob.rings()
    assert ring.id in (await cli("rings", "--name", "bob")).out
    assert ring.id in (await cli("pending", "--name", "bob")).out
    accepted = await cli("rings", "accept", ring.id, "--name", "bob", "--json")
    assert len(await bob.room(accepted.json["room_topic"]).members()) == 2
    assert ring.id in (await cli("wait-any", "--timeout", "0")).out
    assert ring.id not in (await cli("pending")).out
    await cli("rings", "decline", ring.id, "--name", "bob", code=8)
    await cli("rings", "policy", "allowlist", "ada", "--name", "bob")
    assert (await cli("ring", "bob", "x", "--room", "demo")).out == "accepted agents.room.demo\n"
    await cli("rings", "policy", "closed", "--name", "bob")
    assert (await cli("ring", "bob", "x", code=5)).out == "declined\n"
    await bob.close()
    assert (await cli("ring", "bob", "x", code=3)).out == "unreachable\n"


def _fields(outcome):
    found = outcome.json["findings"]
    return [tuple(each[key] for key in ("text", "severity", "file", "line")) for each in found]


async def test_a_review(bob, cli):
    await cli("head", "demo", code=6)
    await cli("head", "demo", "abc1234")
    assert (await cli("head", "demo")).out == "abc1234\n"
    short = ["a.py:12: Major: leaks", "nit: typo", "note: 12:30: late", "12:30: late"]
    review = await cli("review", "demo", "comment", *(f"-f{each}" for each in short), "--json")
    assert _fields(review) == [
        ("leaks", "major", "a.py", 12),
        ("typo", "nit", None, None),
        ("note: 12:30: late", "minor", None, None),
        ("12:30: late", "minor", None, None),
    ]
    await cli("finding", "answer", "demo", "4.1", "--name", "bob", stdin=b"fixed\n")
    await cli("finding", "resolve", "demo", "4.1", "--name", "bob", code=5)
    resolved = await cli("finding", "resolve", "demo", "4.1")
    assert resolved.out == "4.1 ada resolved\n  + major a.py:12\n  │ leaks\n  bob\n    │ fixed\n"
    assert len((await cli("findings", "demo", "--unresolved", "--json")).lines) == 3


async def test_findings_from_a_file(bob, cli, tmp_path):
    file, review = tmp_path / "findings.json", ("review", "demo", "comment", "--json", "--findings")
    given = [{"text": "é", "file": "a.py", "line": "3"}, {"text": "b", "severity": None}]
    array, lines = json.dumps(given, indent=1), "\n\n".join(map(json.dumps, given))
    for data in (array.replace("\n", "\r\n").encode("utf-16"), lines.encode("utf-8-sig")):
        file.write_bytes(data)
        expected = [("é", "minor", "a.py", 3), ("b", "minor", None, None)]
        assert _fields(await cli(*review, file)) == expected
    refusals = {b"": "empty", b'[{"text": "a"},\n]': "line 2", b'{"text": "a", "lin": 1}': "`lin`"}
    for data, said in refusals.items():
        assert said in (await cli(*review, "-", stdin=data, code=2)).err
    assert len(await bob.room("demo").findings()) == 4
    typed = await cli(*review, "-", stdin=b'{"text": "a", "severity": " blocker "}')
    assert _fields(typed) == [("a", "blocker", None, None)]


async def test_artifacts(bob, cli, tmp_path):
    content, file = bytes(range(256)) * 1000, tmp_path / "file"
    artifact = hashlib.sha256(content).hexdigest()
    assert (await cli("put", "-", stdin=content)).out == f"{artifact}\n"
    assert (await cli("get", artifact)).raw == content
    file.write_text("mine")
    await cli("get", artifact, file, code=2)
    await cli("get", "0" * 64, file, "--force", code=6)
    assert file.read_text() == "mine"
    await cli("get", artifact, file, "--force")
    assert (await cli("put", file, "--json")).json == {"id": artifact, "size": len(content)}
    await cli("put", tmp_path / "missing", code=6)
    await cli("say", "demo", "the log", "--ref", artifact)
    assert f"  + ref {artifact}\n" in (await cli("read", "demo")).out
