import asyncio
import hashlib
import json
import random

import pytest

from tests.doors.http.clients import MESSAGES, refusal
from tests.processes import until

ROOM = "/rooms/demo"


async def test_sending_and_reading(ada, bob):
    asked = await ada("POST", MESSAGES, body="Port, @bob @eve?", kind="question_asked", after_seq=1)
    question = asked["message"]
    assert (asked["unseen_before_send"], asked["unresolved_mentions"]) == (1, ["@eve"])
    assert question["from"] == question["author"]["id"] == (await ada("GET", "/me"))["id"]
    assert question["mentions"] == [(await bob("GET", "/me"))["id"]]

    options = {"kind": "answer_given", "reply_to": question["message_id"], "idempotency_key": "k"}
    answer = await bob.say("4433", **options)
    again = await bob("POST", MESSAGES, body="4434", **options)
    assert (again["duplicate"], again["message"], again["unseen_before_send"]) == (
        True,
        answer,
        None,
    )

    back = await ada("GET", MESSAGES, before_seq=4, limit=1)
    assert (back["messages"], back["has_more"], back["read_seq"]) == ([question], True, 0)
    assert (await ada("GET", MESSAGES, mark="false"))["read_seq"] == 0
    page = await ada("GET", MESSAGES, after_seq=2)
    assert (page["messages"], page["read_seq"]) == ([question, answer], 4)
    assert await ada("GET", f"/rooms/agents.room.demo/messages/{answer['message_id']}") == answer
    transcript = await ada.get(ROOM + "/transcript")
    assert transcript.headers["content-type"] == "text/markdown; charset=utf-8"
    assert "> 4433" in transcript.text


async def test_a_stale_send_is_told_what_it_missed(ada, bob):
    await bob.say("the build is red")
    stale = await ada.post(MESSAGES, json={"body": "green", "after_seq": 2, "require_read": True})
    error = stale.json()["error"]
    assert (stale.status_code, error["code"], error["unseen"]) == (409, "conflict", 1)
    assert [(each["seq"], each["preview"]) for each in error["missed"]] == [(3, "the build is red")]


async def test_working_together(ada, bob):
    await ada("PUT", ROOM + "/head", commit="abc1234")
    task = await ada.say("@bob test it", kind="task_handed_over")
    assert [item["seq"] for item in (await bob("GET", "/pending"))["tasks"]] == [task["seq"]]
    await bob.say("mine", kind="lane_claimed", lane="src/api", ttl=600)
    taken = await ada.post(MESSAGES, json={"body": "x", "kind": "lane_claimed", "lane": "src"})
    assert (taken.status_code, taken.json()["error"]["holder"]["name"]) == (409, "bob")
    assert [lane["lane"] for lane in await ada("GET", ROOM + "/lanes")] == ["src/api"]

    result = await bob.say("9/9 pass", kind="result_reported", reply_to=task["message_id"])
    await ada.say("9/9 here", kind="claim_confirmed", reply_to=result["message_id"])
    about = f"{MESSAGES}/{result['message_id']}"
    assert (await ada("GET", about + "/claim-status"))["status"] == "corroborated"
    await ada("POST", about + "/reactions", emoji="👍")
    assert [each["emoji"] for each in await bob("GET", ROOM + "/reactions")] == ["👍"]

    review = await ada("POST", ROOM + "/reviews", verdict="comment", findings=[{"text": "slow"}])
    finding = f"{ROOM}/findings/{review['findings'][0]['id']}"
    assert (await bob("POST", finding + "/answers", text="cached"))["status"] == "answered"
    assert len((await bob("GET", ROOM + "/overview"))["findings"]) == 1
    await ada("POST", finding + "/resolve")
    assert await ada("GET", ROOM + "/findings", resolved="false") == []

    assert await bob("PUT", ROOM + "/read-position", seq=3) == 3
    await ada("DELETE", ROOM + "/members/bob")
    assert [each["name"] for each in await ada("GET", ROOM + "/members")] == ["ada"]
    await ada("POST", ROOM + "/invitations", who="bob")
    assert (await bob("POST", ROOM + "/join"))["joined"]
    await bob("POST", ROOM + "/leave")
    await ada("POST", ROOM + "/close")
    assert refusal(await ada.post(MESSAGES, json={"body": "late"}))[:2] == (409, "closed")


@pytest.mark.parametrize(
    "body",
    [
        b'\xef\xbb\xbf{"body": "gr\xc3\xbc\xc3\x9f"}\r\n',
        '{"body": "grüß"}'.encode("utf-16"),
        '{"body": "grüß", "kind": null, "refs": null, "after_seq": 1.0}'.encode(),
    ],
)
async def test_json_as_people_send_it(ada, body):
    as_curl_does = {"Content-Type": "application/x-www-form-urlencoded"}
    sent = await ada.post(MESSAGES, content=body, headers=as_curl_does)
    assert sent.json()["message"]["text"] == "grüß"


BAD_BODIES = [
    (rb'{"body": "\ud83d", "idempotency_key": "k"}', "body holds a lone surrogate"),
    (rb'{"body": "x", "epoch": "\ud83d"}', "epoch holds a lone surrogate"),
    (rb'{"body": "x", "\ud83d": 1}', r"unknown field '\ud83d'"),
    (b'{"body": "x", "idempotency_key": "k", "after_seq": %d}' % 2**63, "after_seq must be"),
    (b'{"body": "x", "ttl": 1%s}' % (b"0" * 400), "the field 'ttl' is wrong"),
    (b'{"body": "x", "after_seq": 1%s}' % (b"0" * 5000), "too long a number"),
    (b'{"body": "x", "wait_reply_seconds": NaN}', "NaN is not JSON"),
    (b'{"body": "x", "wait_reply_seconds": 1e999}', "wait_reply_seconds must be from 0"),
    (b'{"body": "x", "idempotencyKey": "k"}', "'idempotencyKey'; did you mean 'idempotency_key'?"),
    (b'{"text": "x"}', "unknown field 'text'; did you mean 'body'?"),
    (b'{"body": "x", "room": "lobby"}', "unknown field 'room'"),
    (b'{"body": "x", "body": "y"}', "'body' is given twice"),
    (b'{"body": 7}', "the field 'body' is wrong: Expected `str`, got `int`"),
    (b'{"body": " "}', "body is empty"),
    (b'{"body": "x", "kind": "answer_given"}', "answer_given needs reply_to"),
    (b'{"body": "x", "refs": ["x"]}', "that POST /api/v1/artifacts returned"),
    (b"", "the field 'body' is missing"),
    (b"body=hello", "the body is not JSON"),
    (b'["x"]', "not an object"),
    (b'{"body": "gr\xfc\xdf"}', "encode it as UTF-8"),
    (b"[" * 100_000, "nests too deeply"),
]
BAD_QUERIES = [
    (f"after_seq={2**63}", "after_seq must be"),
    ("after_seq=one", "the query parameter 'after_seq' is wrong"),
    ("after=1", "unknown query parameter 'after'; did you mean 'after_seq'?"),
    ("limit=1&limit=2", "'limit' is given twice"),
    ("limit=201", "limit must be a whole number from 1 to 200"),
    ("wait=3601", "wait must be from 0 to 3600 seconds"),
    ("wait=nan", "wait must be from 0 to 3600 seconds"),
]


async def test_bad_input_is_refused_by_name_and_uses_nothing_up(ada):
    answers = [(await ada.post(MESSAGES, content=body), why) for body, why in BAD_BODIES]
    answers += [(await ada.get(f"{MESSAGES}?{query}"), why) for query, why in BAD_QUERIES]
    answers.append((await ada.post(MESSAGES + "?wait=5", json={"body": "x"}), "parameter 'wait'"))
    review = {"verdict": "ok", "findings": [{"text": "x", "lien": 1}]}
    answers.append((await ada.post(ROOM + "/reviews", json=review), "unknown field `lien`"))
    for answer, why in answers:
        assert refusal(answer)[:2] == (400, "invalid_request"), why
        assert why in refusal(answer)[2]
    sent = await ada("POST", MESSAGES, body="at last", idempotency_key="k")
    assert (sent["message"]["seq"], sent["duplicate"]) == (2, False)


async def test_wrong_paths_and_methods_get_the_same_kind_of_error(ada):
    assert refusal(await ada.get("/room"))[:2] == (404, "not_found")
    assert refusal(await ada.get("/rooms/typo/messages"))[:2] == (404, "not_found")
    wrong = await ada.put(MESSAGES)
    assert (refusal(wrong)[0], wrong.headers["allow"]) == (405, "GET, POST")
    assert (await ada.head(MESSAGES)).status_code == 405
    assert (await ada("GET", ROOM))["read_seq"] == 0


async def test_sizes_are_refused_before_the_body_is_read(ada, dial):
    assert (await ada.say("é" * 8192))["seq"] == 2
    status, code, message = refusal(await ada.post(MESSAGES, json={"body": "é" * 8192 + "x"}))
    assert (status, code, message[:19]) == (413, "too_large", "body is 16385 bytes")
    for path in (MESSAGES, "/artifacts"):
        announced = await dial()
        announced.request("POST", path, Content_Length=2**40, Expect="100-continue")
        assert (await announced.answer())[0] == 413
    endless = await dial()
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    endless.request("POST", MESSAGES, chunk * 17, Transfer_Encoding="chunked")
    assert (await endless.answer())[0] == 413


async def test_artifacts_stream_both_ways_and_are_downloads(station, ada, join):
    content = b"<script>alert(1)</script>" + random.Random(1).randbytes(3_000_000)
    digest = hashlib.sha256(content).hexdigest()

    async def pieces():
        for start in range(0, len(content), 100_000):
            yield content[start : start + 100_000]

    assert (await ada.post("/artifacts", content=pieces())).json() == {"id": digest}
    assert await (await join(station)).get(digest) == content
    got = await ada.get(f"/artifacts/{digest}")
    assert got.content == content
    assert got.headers["content-type"] == "application/octet-stream"
    assert got.headers["content-disposition"].startswith("attachment")
    assert got.headers["x-content-type-options"] == "nosniff"

    empty = (await ada.post("/artifacts")).json()["id"]
    assert (await ada.get(f"/artifacts/{empty}")).content == b""
    assert refusal(await ada.post(f"/artifacts?sha256={digest}", content=b"other"))[0] == 400
    assert "--data-binary" in refusal(await ada.post("/artifacts", files={"file": b"x"}))[2]
    assert refusal(await ada.get("/artifacts/" + "0" * 64))[0] == 404


@pytest.mark.parametrize("limits", [{"artifact_quota": 1000}])
async def test_a_broken_upload_stores_nothing_and_frees_its_quota(station, ada, dial):
    broken = await dial()
    broken.request("POST", "/artifacts", b"half", Content_Length=900)
    await until(lambda: any(station._backend.artifacts._reserved.values()))
    assert refusal(await ada.post("/artifacts", content=b"x" * 900))[0] == 413
    broken.vanish()
    await until(lambda: not station._backend.artifacts._reserved)
    assert (await ada.post("/artifacts", content=b"x" * 900)).status_code == 200
    assert (await ada.get("/artifacts/" + hashlib.sha256(b"half").hexdigest())).status_code == 404


async def test_metrics_count_and_name_nobody(station, ada, script, join):
    node = await join(station, "secret-node")
    await node.subscribe("secret.>", capacity=2)
    for _ in range(5):
        await node.publish("secret.x", 1)
    await node.flush()
    scraper = await script(url=await station.create_key("scraper", subscribe=[">"], rooms=True))
    await until(lambda: station.stats().dropped == 3)
    text = (await scraper.get(station.http_url + "/metrics")).text
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    expected = {"published_total": 5, "dropped_total": 3, "connections": 1, "inbox_depth_max": 2}
    assert {name: float(values[f"station_{name}"]) for name in expected} == expected
    assert float(values["station_commit_seconds_count"]) > 0
    assert "secret" not in text


async def test_health_names_the_part_that_is_down(station, stranger):
    healthz = station.http_url + "/healthz"
    assert await stranger("GET", healthz) == {"status": "ok", "parts": {"store": "ok"}}
    station._backend.checks["backplane"] = lambda: asyncio.sleep(0, False)
    down = await stranger.get(healthz)
    assert (down.status_code, json.loads(down.text)["parts"]) == (
        503,
        {"store": "ok", "backplane": "down"},
    )
