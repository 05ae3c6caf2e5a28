"""`python -m tests.server.store.stored.make` runs each release to make the stores in this folder.

Each archive has what a killed station left, without its keys and certificate, and what it served.
The nodes' identities are made from their names, so that a test can be those nodes again.
"""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx
import msgspec

from broker import Station, connect

HERE = Path(__file__).parent
RELEASES = ("0da2a50", "c16c88a")
FILE = bytes(range(256)) * 1100


def take_identities():
    folder = Path(os.environ["STATION_HOME"], "identities")
    folder.mkdir(parents=True)
    for name in (b"ada", b"bob"):
        made_up = hashlib.sha256(name).hexdigest()
        (folder / f"{made_up[:32]}.key").write_text(made_up)


async def http(station, method, path, name=None, **options):
    headers = {"Authorization": f"Bearer {urlsplit(station.url).username}"}
    headers |= {"Station-Name": name} if name else {}
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False) as client:
        return await client.request(method, station.http_url + path, timeout=60, **options)


async def survey(station, *, streams):
    """All that can be read and does not lapse with time, as plain values."""
    found = {
        "keys": {key.name: key for key in await station.list_keys()},
        "names": await station.list_names(),
    }
    for name in ("ada", "bob"):
        async with connect(station.url, name=name) as node:
            joined = [info for info in await node.rooms() if info.joined]
            found[name] = {info.name: await survey_room(node, info) for info in joined}
            if streams and name == "ada":
                found["streams"] = [
                    await survey_stream(node, each) for each in await node.streams()
                ]
                found["audit"] = {each.id: each for each in await station.audit()}
    reactions = await http(station, "GET", "/api/v1/rooms/demo/reactions", name="script")
    return msgspec.json.decode(msgspec.json.encode(found | {"reactions": reactions.json()}))


async def survey_room(node, info):
    room = node.room(info.topic)
    entries = (await room.read(before_seq=info.last_seq + 1)).messages
    results = [entry for entry in entries if entry.kind == "result_reported"]
    return {
        "info": (info.purpose, info.private, info.closed, info.head, info.read_seq),
        "entries": {entry.seq: entry for entry in entries},
        "members": [(each.id, each.name) for each in await room.members()],
        "findings": await room.findings(),
        "claims": [(await room.claim_status(entry.message_id)).status for entry in results],
    }


async def survey_stream(node, info):
    stream = node.stream(info.name)
    return {
        "info": (info.patterns, info.max_bytes, info.first_seq, info.records, info.bytes),
        "records": [record async for record in stream.records(follow=False)],
        "latest": await stream.latest(),
        "groups": [
            (group.name, group.max_deliveries, group.lag, await stream.dead_letters(group.name))
            for group in info.groups
        ],
    }


async def fill_streams(ada):
    jobs = await ada.open_stream("jobs", max_bytes=2**30)
    await jobs.append_many("jobs.a", range(70), idempotency_key="once")
    for number in range(70):
        await jobs.append("jobs.b", f"ünï \0 {number}", headers={"n": str(number)})
    await jobs.purge(before_seq=3)
    async with jobs.consume("workers", max_deliveries=7, prefetch=1) as consumer:
        await (await consumer.get()).ack()
        await (await consumer.get()).reject("why")
    state = await ada.open_stream("state", keep_last=True)
    for number in range(5):
        await state.append(f"state.{number % 2}", number)
    return (await jobs.info()).epoch


async def fill_demo(ada, bob, ci, human):
    hers = await ada.open_room("demo", purpose="ship it")
    his = await bob.open_room("demo")
    await hers.move_head("abc1234")
    await hers.say("@bob which port? ünïcödé \0 🙂", kind="question_asked")
    await his.read()
    await his.say("mine", kind="lane_claimed", lane="src/api", ttl=3000)
    await his.say("@ada write the docs", kind="task_handed_over")
    task = (await his.say("test it", kind="task_handed_over")).message.message_id

    async def report(text, **options):
        sent = await hers.say(text, kind="result_reported", in_reply_to=task, **options)
        return sent.message.message_id

    ref = await ada.put(FILE)
    verified = await report("283/283 pass", refs=[ref], idempotency_key="once")
    await ci.room("demo").say("283/283", kind="claim_confirmed", in_reply_to=verified)
    await his.say("no", kind="claim_disputed", in_reply_to=await report("it is fast"))
    await report("stale at abc1234")
    await hers.move_head("def5678")
    await his.react(verified, "👍")
    point = {"text": "leaks", "severity": "major", "file": "a.py", "line": 3}
    findings = (await his.submit_review("request_changes", [point, "a typo", "open"])).findings
    await hers.answer_finding(findings[0].id, "done")
    await his.resolve_finding(findings[1].id)
    await human.room("demo").say("Steady, all")


async def fill_the_rest(ada, bob, cy):
    await (await ada.open_room("secret", private=True)).invite("bob")
    closed = await bob.open_room("over")
    await cy.open_room("over")
    await closed.remove("cy")
    await closed.close()
    await (await ada.open_room()).say("unlisted")
    long = [await node.open_room("long") for node in (ada, bob)]
    await asyncio.gather(*(long[number % 2].say(f"{number}") for number in range(70)))
    await ada.room("lobby").say("anyone?", kind="help_requested")
    await bob.answer_ring((await ada.ring("bob", "answered")).id, True)
    await bob.ring("ada", "deferred")
    await bob.set_status("reviewing")
    await bob.set_contact_policy("allowlist", ["ada"])


async def fill(station, streams):
    ci_url = await station.create_key("ci", trusted=True, publish=["ci.>"], rooms=True)
    human_url = await station.create_key("grace", human=True)
    await station.create_key("old")
    await station.revoke_key("old")
    async with AsyncExitStack() as nodes:
        who = [(station.url, name) for name in ("ada", "bob", "cy")]
        ada, bob, cy, ci, human = [
            await nodes.enter_async_context(connect(url, name=name))
            for url, name in [*who, (ci_url, None), (human_url, None)]
        ]
        await fill_demo(ada, bob, ci, human)
        await fill_the_rest(ada, bob, cy)
        await http(station, "POST", "/api/v1/rooms/demo/join", name="script")
        sent = await ada.room("demo").say("last")
        cursors = {"demo": sent.epoch, "jobs": streams and await fill_streams(ada)}
    await station.release_name("cy")
    return cursors


async def serve(folder, streams, store=None):
    take_identities()
    async with Station(Path(folder, "data"), port=0, http="127.0.0.1:0", store=store) as station:
        epochs = await fill(station, streams)
        served = {"epochs": epochs, "survey": await survey(station, streams=streams)}
        Path(folder, "kept", "served.json").write_text(json.dumps(served))
        os._exit(0)


def make(release, postgres, folder):
    (kept := folder / "kept").mkdir()
    archive = subprocess.check_output(["git", "archive", release, "broker", "protocol"])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    url = [postgres.new_database()] if postgres else []
    place = {"PYTHONPATH": f"{folder}:{folder / 'protocol'}", "STATION_HOME": f"{folder}/home"}
    streams = "streams" * (release != RELEASES[0])
    command = [sys.executable, __file__, folder, streams, *url]
    subprocess.run(command, env=os.environ | place, check=True)
    if postgres:
        dump = [postgres.program("pg_dump"), "--inserts", "--no-owner", "-f", kept / "dump.sql"]
        subprocess.run([*dump, *url], check=True)
    for name in () if postgres else ("station.db", "station.db-wal"):
        shutil.copy(folder / "data" / name, kept)
    name = f"{release}-{'postgres' if postgres else 'sqlite'}"
    shutil.make_archive(HERE / name, "xztar", kept, owner="root", group="root")


if __name__ == "__main__" and sys.argv[1:]:
    asyncio.run(serve(*sys.argv[1:]))
elif __name__ == "__main__":
    from tests.servers import Postgres

    with Postgres() as server:
        for release, postgres in ((each, on) for each in RELEASES for on in (None, server)):
            with TemporaryDirectory() as temporary:
                make(release, postgres, Path(temporary))
