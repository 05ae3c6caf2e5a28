import asyncio

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from broker.doors.http.routes import api
from tests.doors.http.clients import API, bearer

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
LAST = ("stream.delete_group", "stream.delete", "room.leave", "room.close", "room.events")
"""These end the use of what they name, and only a closed room's stream ends."""


async def test_the_document_follows_the_table(stranger):
    document = await stranger("GET", "/openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    listed = {(verb.upper(), path) for path, verbs in document["paths"].items() for verb in verbs}
    named = {(route.method, route.path) for route in api.ROUTES if route.name}
    assert listed == named | {("GET", "/healthz"), ("GET", "/metrics")}
    messages = document["paths"][API + "/rooms/{room}/messages"]
    body = messages["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert (body["required"], body["additionalProperties"]) == (["body"], False)
    assert {"reply_to", "idempotency_key", "after_seq", "require_read"} < set(body["properties"])
    query = {each["name"] for each in messages["get"]["parameters"] if each["in"] == "query"}
    assert {"after_seq", "before_seq", "limit", "wait"} < query


@pytest.mark.parametrize("limits", [{"wait_seconds": 0.01}])
@pytest.mark.long
async def test_schemathesis_finds_no_fault(station, script, bob, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    owner = await script(url=station.owner_url)
    await owner("POST", "/rooms", name="own")
    said = (await owner("POST", "/rooms/own/messages", body="x"))["message"]
    await owner("PUT", "/streams/own")
    await owner("POST", "/streams/own/groups/own/take")
    real = {"room": "own", "stream": "own", "group": "own", "message_id": said["message_id"]}
    schema = schemathesis.openapi.from_dict(await owner("GET", "/openapi.json"))
    operations = {
        each.ok().definition.raw["operationId"]: each.ok() for each in schema.get_all_operations()
    }
    statuses = set()

    def fuzz(name, operation):
        @settings(
            max_examples=8,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(strategies.one_of([operation.as_strategy(mode) for mode in GenerationMode]))
        def run(case):
            # Made-up names and rooms are refused at the door, and would leave the rest untried.
            if name != "me":
                case.headers.pop("Station-Name", None)
            if name not in ("room.describe", "room.leave"):
                case.path_parameters.update({k: real[k] for k in real if k in case.path_parameters})
            answer = case.call(station.http_url, headers=bearer(station.owner_url), timeout=60)
            case.validate_response(answer, checks=CHECKS)
            statuses.add(answer.status_code)

        run()

    for endless in ("stream.events", "topic.events", "presence.watch"):
        del operations[endless]
    for name in [*(name for name in operations if name not in LAST), *LAST]:
        await asyncio.to_thread(fuzz, name, operations[name])
    assert {200, 204, 400} <= statuses
