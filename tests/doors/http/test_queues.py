import json

from tests.doors.http.clients import refusal

QUEUE = "/queues/q"
WORKERS = "/streams/q/groups/workers"


async def test_a_script_submits_works_and_follows_a_job(station, script):
    ada = await script("ada")
    await ada("PUT", QUEUE, rate=1000)
    assert (await ada("PATCH", QUEUE, rate=None))["rate"] is None
    new = await ada("POST", QUEUE + "/jobs", topic="q.a", payloads=[{"n": 1}, 2], key="k")
    first, second = (f"{QUEUE}/jobs/{id}" for id in new["ids"])
    listed = (await ada("GET", QUEUE + "/jobs"))["jobs"]
    assert [(each["payload"], each["key"]) for each in listed] == [({"n": 1}, "k"), (2, "k")]
    taken = await ada("POST", WORKERS + "/take", limit=2)
    assert len(taken["jobs"]) == 1

    async with ada.stream("GET", first + "/events") as response:
        lines = (line async for line in response.aiter_lines() if line.startswith("data: "))
        seen = [json.loads((await anext(lines))[6:])]
        for action, value in {"report": 40, "ack": ["ok"]}.items():
            verdict = {"lease": taken["lease"], "action": action, "seqs": [1], "values": [value]}
            await ada("POST", WORKERS + "/settle", **verdict)
            seen.append(json.loads((await anext(lines))[6:]))
        assert [line async for line in lines] == []
    assert [(each["state"], each["progress"], each["result"]) for each in seen] == [
        ("running", None, None),
        ("running", 40, None),
        ("done", 40, ["ok"]),
    ]
    again = await ada.get(first + "/events", headers={"Last-Event-ID": str(seen[-1]["version"])})
    assert again.status_code == 204
    assert await ada("POST", second + "/cancel") is True
    assert (await ada("GET", second, wait=30))["state"] == "cancelled"
    assert refusal(await ada.get(QUEUE + "/jobs/9-1"))[0] == 404

    await ada("PUT", QUEUE + "/schedules/s", topic="q.a", payload="tick", every=600)
    assert [each["every"] for each in await ada("GET", QUEUE + "/schedules")] == [600]
    metrics = (await ada.get(station.http_url + "/metrics")).text
    assert 'station_queue_finished_total{queue="q",state="cancelled"} 1.0' in metrics
    assert 'station_queue_waiting{queue="q"} 0.0' in metrics
