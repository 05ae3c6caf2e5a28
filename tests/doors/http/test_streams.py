import asyncio

from tests.doors.http.clients import events, refusal

JOBS = "/streams/jobs"
WORKERS = JOBS + "/groups/workers"


async def test_records_cross_between_json_and_the_library(station, script, join):
    ada, stream = await script("ada"), (await join(station)).stream("jobs")
    assert (await ada("PUT", JOBS, max_age=60))["patterns"] == ["jobs.>"]
    new = {"topic": "jobs.a", "payloads": [{"n": 1}, None], "idempotency_key": "k"}
    for duplicate in (False, True):
        stored = await ada("POST", JOBS + "/records", **new)
        assert stored == {"seq": 1, "count": 2, "duplicate": duplicate}
    await stream.append("jobs.b", b"\xff", headers={"a": "b"})
    await stream.append("jobs.c", {1: 2})
    page = await ada("GET", JOBS + "/records", after_seq=1)
    assert [(each["payload"], each["encoding"]) for each in page["records"]] == [
        (None, "json"),
        ("/w==", "base64"),
        ("gQEC", "msgpack"),
    ]
    for each in page["records"]:
        copy = {name: each[name] for name in ("topic", "payload", "encoding", "headers")}
        await ada("POST", JOBS + "/records", **copy)
    copies = [(each.seq, each.payload, each.headers) for each in await stream.latest()]
    assert copies == [(5, None, {}), (6, b"\xff", {"a": "b"}), (7, {1: 2}, {})]
    assert len((await ada("GET", JOBS + "/latest", pattern="*.b"))["records"]) == 1
    for wrong, status in [({"expect_seq": 0}, 409), ({"encoding": "base64", "payload": "?"}, 400)]:
        answer = await ada.post(JOBS + "/records", json={"topic": "jobs.a", **wrong})
        assert refusal(answer)[0] == status


async def test_an_event_stream_resumes_and_tells_what_it_missed(script):
    ada = await script("ada")
    await ada("PUT", JOBS)
    await ada("POST", JOBS + "/records", topic="jobs.a", payloads=[1, 2, 3, 4])
    assert (await ada.delete(JOBS + "/records?before_seq=4")).json() == 3
    async with ada.stream("GET", JOBS + "/events", headers={"Last-Event-ID": "1"}) as response:
        sent = events(response)
        assert await anext(sent) == {"event": "missed", "data": {"missed": 2}}
        assert (await anext(sent))["data"]["payload"] == 4
        await ada("POST", JOBS + "/records", topic="jobs.a", payload=5)
        assert (await anext(sent))["id"].startswith("5:")
        await ada("DELETE", JOBS)
        assert (await anext(sent))["event"] == "error"


async def test_a_worker_over_http_and_its_lag(station, script):
    ada = await script("ada")
    await ada("PUT", JOBS)
    taking = asyncio.create_task(ada("POST", WORKERS + "/take", limit=3, wait=60))
    await ada("POST", JOBS + "/records", topic="jobs.a", payloads=list("abcde"))
    taken = await taking
    assert [job["payload"] + str(job["deliveries"]) for job in taken["jobs"]] == ["a1", "b1", "c1"]
    settle = WORKERS + "/settle"
    await ada("POST", settle, lease=taken["lease"], action="ack", seqs=[1])
    await ada("POST", settle, lease=taken["lease"], action="reject", seqs=[2], reason="why")
    late = await ada.post(settle, json={"lease": taken["lease"], "action": "ack", "seqs": [4]})
    assert (late.status_code, late.json()["error"]["seqs"]) == (409, [4])
    assert [each["reason"] for each in await ada("GET", WORKERS + "/dead-letters")] == ["why"]

    metrics = station.http_url + "/metrics"
    assert 'group_lag{group="workers",stream="jobs"} 3.0' in (await ada.get(metrics)).text
    sensor = await script(url=await station.create_key("sensor", publish=["sensors.>"]))
    assert 'jobs"' not in (await sensor.get(metrics)).text
    assert refusal(await sensor.get(JOBS + "/records"))[0] == 403
