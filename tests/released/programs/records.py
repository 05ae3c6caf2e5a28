"""`DATA_DIR [STORE_URL]`: stores every kind of record, prints what it holds, and waits."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import httpx
import msgspec

from broker import Station, connect


async def http(station, method, path, name=None, **options):
    headers = {"Authorization": f"Bearer {urlsplit(station.url).username}"}
    headers |= {"Station-Name": name} if name else {}
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False) as client:
        return await client.request(method, station.http_url + path, timeout=60, **options)


async def survey(station):
    """All that can be read, as plain values. It changes nothing."""
    found = {"keys": await station.list_keys(), "names": await station.list_names()}
    for name in ("ada", "bob"):
        async with connect(station.url, name=name) as node:
            found[name] = {"pending": await node.pending(), "rings": await node.rings()}
            found[name]["statuses"] = {each.name: each.status for each in await node.agents()}
            for info in await node.rooms():
                found[name][info.name] = await survey_room(node, info)
    reactions = await http(station, "GET", "/api/v1/rooms/demo/reactions", name="script")
    return msgspec.json.decode(msgspec.json.encode(found | {"reactions": reactions.json()}))


async def survey_room(node, info):
    if not info.joined:
        return {"info": info}
    room = node.room(info.topic)
    entries = (await room.read(before_seq=info.last_seq + 1)).messages
    results = [entry for entry in entries if entry.kind == "result_reported"]
    return {
        "info": info,
        "entries": entries,
        "members": await room.members(),
        "lanes": await room.lanes(),
        "findings": await room.findings(),
        "claims": [await room.claim_status(entry.message_id) for entry in results],
    }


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

    ref = await ada.put(bytes(range(256)) * 5000)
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
    await asyncio.gather(*(long[number % 2].say(f"{number}") for number in range(300)))
    await ada.room("lobby").say("anyone?", kind="help_requested")
    await bob.answer_ring((await ada.ring("bob", "answered")).id, True)
    await bob.ring("ada", "deferred")
    await bob.set_status("reviewing")
    await bob.set_contact_policy("allowlist", ["ada"])


async def fill(station):
    ci_url = await station.create_key("ci", trusted=True, publish=["ci.>"], rooms=True)
    human_url = await station.create_key("grace", human=True)
    revoked_url = await station.create_key("old")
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
        unseen = (await ada.room("demo").say("last", after_seq=0)).unseen_before_send
    await station.release_name("cy")
    return {
        "address": "{}:{}".format(*station.address),
        "url": station.url,
        "owner_url": station.owner_url,
        "ci_url": ci_url,
        "revoked_url": revoked_url,
        "script": (await http(station, "GET", "/api/v1/me", name="script")).json(),
        "unseen": unseen,
    }


async def main(data_dir, store=None):
    # Only the release runs this, so its private parts will do.
    from broker.store.schema import table_names

    from station_protocol.operations.admin import CreateSignIn

    def empty_tables(tx):
        return [table for table in table_names() if not tx.one(f"SELECT 1 FROM {table} LIMIT 1")]

    async with Station(data_dir, port=0, http="127.0.0.1:0", store=store) as station:
        written = await fill(station)
        written["sign_in"] = await station._manage(CreateSignIn("visitor"))
        written["survey"] = await survey(station)
        written["empty tables"] = await station._hub.store.read(empty_tables)
        print(json.dumps(written))
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
