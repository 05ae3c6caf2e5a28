import re
from urllib.parse import quote

import pytest

from broker.doors.http.app import App
from broker.doors.http.site import Site
from station_protocol.errors import Forbidden
from tests.doors.http.clients import MESSAGES, bearer, refusal, sign_in_token

OPEN = {
    ("GET", "/"),
    ("GET", "/static/{file:path}"),
    ("GET", "/healthz"),
    ("GET", "/openapi.json"),
    ("GET", "/api/v1/openapi.json"),
    ("POST", "/ui/session"),
}
NOT_ABOUT_ROOMS = {"/metrics", "/mcp", "/ui/session", "/api/v1/me", "/api/v1/station"}
FOR_OUTSIDERS = {"room.describe", "room.join", "room.leave", "room.say"}
"""What anyone may do in a public room."""
NAMES = {
    "file": "main.js",
    "queue": "images",
    "name": "nightly",
    "stream": "jobs",
    "group": "workers",
    "topic": "a.b",
    "pattern": "a.*",
}
SAMPLES = {
    "accept": True,
    "action": "accept",
    "body": "x",
    "commit": "abc1234",
    "emoji": "👍",
    "ids": [],
    "policy": "open",
    "purpose": "x",
    "seq": 1,
    "seqs": [1],
    "text": "x",
    "verdict": "approve",
    "who": "ada",
}


@pytest.fixture
def routes(station):
    """All of them, so that no new one escapes these tests."""
    return App(station._backend, Site("127.0.0.1", None, False, None)).routes


@pytest.fixture
def attempt(station):
    """Sends a well-formed request to a route."""

    def attempt(client, route, headers=None, room="demo", message_id="0" * 32):
        ids = {"findings": "1.1", "artifacts": "0" * 64}
        path = re.sub(
            r"(\w+)/{id}", lambda found: f"{found[1]}/{ids.get(found[1], 32 * '0')}", route.path
        )
        path = path.replace(":path}", "}").format(
            room=room, message_id=message_id, who="ada", connection="0", **NAMES
        )
        fields = route.form.fields if route.form else {}
        given = {name: SAMPLES.get(name, "x") for name in fields if fields[name].required}
        where = {"json": given} if not route.form or route.form.in_body else {"params": given}
        return client.request(route.method, station.http_url + path, headers=headers, **where)

    return attempt


async def signed_in(client, station, token):
    answer = await client.post(station.http_url + "/ui/session", json={"token": token})
    assert answer.status_code == 204
    client.headers["Origin"] = station.http_url
    return answer.headers["set-cookie"]


async def test_every_route_needs_a_valid_key(station, ada, stranger, routes, attempt):
    revoked = await station.create_key("gone")
    await station.revoke_key("gone")
    cookie = "station-session" + station.http_url.rpartition(":")[2]
    link = await sign_in_token(station)
    wrong = [
        {},
        {"Station-Name": "ada"},
        {"Authorization": "Bearer qsk_" + "A" * 43},
        {"Authorization": f"Bearer {link}"},
        bearer(revoked),
        {"Cookie": f"{cookie}={link}", "Origin": station.http_url},
    ]
    assert {(each.method, each.path) for each in routes if each.admits == "anyone"} == OPEN
    for route in routes:
        for headers in wrong if (route.method, route.path) not in OPEN else ():
            answer = await attempt(stranger, route, headers)
            assert refusal(answer)[:2] == (401, "unauthorized"), route
            assert answer.headers["www-authenticate"].startswith("Bearer")
    assert (await ada("GET", "/rooms/demo"))["last_seq"] == 1


async def test_a_key_without_rooms_gets_none_of_them(station, ada, script, routes, attempt):
    sensor = await script(url=await station.create_key("sensor", publish=["sensors.>"]))
    for route in routes:
        about_rooms = route.path not in NOT_ABOUT_ROOMS and not re.search(
            "/streams|/topics|/uplinks|/queues", route.path
        )
        if about_rooms and (route.method, route.path) not in OPEN:
            assert refusal(await attempt(sensor, route))[:2] == (403, "forbidden"), route


async def test_a_room_is_for_its_members(station, ada, script, routes, attempt):
    await ada("POST", "/rooms", name="secret", private=True)
    hidden = (await ada("POST", "/rooms/secret/messages", body="x"))["message"]["message_id"]
    shown = (await ada.say("x"))["message_id"]
    outsider = await script("eve")
    in_room = [route for route in routes if "{room}" in route.path]
    assert len(in_room) > 20
    for route in in_room:
        private = refusal(await attempt(outsider, route, room="secret", message_id=hidden))
        missing = refusal(await attempt(outsider, route, room="absent", message_id=hidden))
        assert private == (404, "not_found", missing[2].replace("absent", "secret")), route
        if route.name not in FOR_OUTSIDERS:
            assert (await attempt(outsider, route, message_id=shown)).status_code == 403, route
    assert {room["name"] for room in await outsider("GET", "/rooms")} == {"lobby", "demo"}
    assert {room["last_seq"] for room in await ada("GET", "/rooms") if room["joined"]} == {2}


async def test_no_route_serves_another_host_or_origin(station, ada, routes, attempt):
    foreign = [
        {"Host": "rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]
    for route in routes:
        for headers in foreign:
            assert refusal(await attempt(ada, route, headers))[:2] == (403, "forbidden"), route


@pytest.mark.parametrize(
    ("host", "origin", "accepted"),
    [
        ("station.example", "https://station.example", True),
        ("127.0.0.1:4480", "https://station.example", True),
        ("Station.Example.:8443", None, True),
        ("[::1]:4480", "http://[::1]:4480", True),
        ("192.0.2.7:4480", None, True),
        ("station.example", "http://station.example", False),
        ("station.example.other.example", None, False),
        ("station.example@other.example", None, False),
    ],
)
def test_hosts_and_origins_behind_a_proxy(host, origin, accepted):
    site = Site("127.0.0.1", None, True, "station.example")
    try:
        site.check({"host": host, **({"origin": origin} if origin else {})})
    except Forbidden:
        assert not accepted
    else:
        assert accepted


async def test_an_agent_key_never_speaks_as_a_human(station, ada, script, stranger):
    person_url = await station.create_key("grace", human=True)
    await sign_in_token(station, "operator")
    assert (await (await script(url=person_url)).say("hi"))["author"]["kind"] == "human"
    for url in (station.url, station.owner_url):
        agent = await script(url=url)
        assert (await agent.say("hi"))["author"]["kind"] == "agent"
        for name in ("grace", "operator", "0perator", "GRACE"):
            posing = await agent.post(MESSAGES, json={"body": "x"}, headers={"Station-Name": name})
            assert posing.status_code == 409, name
        for field in ("author", "from"):
            posing = await agent.post(MESSAGES, json={"body": "x", field: {"kind": "human"}})
            assert posing.status_code == 400
        signing_in = await stranger.post(station.http_url + "/ui/session", json={"token": url})
        assert (signing_in.status_code, dict(stranger.cookies)) == (403, {})

    await signed_in(stranger, station, person_url)
    stranger.headers.update(bearer(station.url))
    assert (await stranger.say("with a cookie and a key"))["author"]["kind"] == "agent"


async def test_names_in_any_script_are_bound_to_their_key(station, script):
    plain, encoded = await script("李雷".encode()), await script(quote("李雷"))
    me = await plain("GET", "/me")
    assert (me["name"], me) == ("李雷", await encoded("GET", "/me"))
    other = await script(quote("李雷"), await station.create_key("other"))
    assert refusal(await other.get("/me"))[:2] == (409, "conflict")
    for bad in (b"Ren\xe9", "a%E2%80%8Bb", "two words"):
        assert refusal(await (await script(bad)).get("/me"))[0] == 400


async def test_a_session_works_only_from_the_page(station, ada, stranger, script):
    token, session = await sign_in_token(station), station.http_url + "/ui/session"
    cookie = await signed_in(stranger, station, token)
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert (await stranger.post(session, json={"token": token})).status_code == 401
    assert (await stranger.say("hello"))["author"]["kind"] == "human"
    assert (await stranger("GET", "/stats"))["connections"] == 0
    assert refusal(await ada.get("/stats"))[0] == 403

    assert (await stranger.post(station.http_url + "/mcp", json={})).status_code == 401
    assert (await stranger.get("/me", headers={"Station-Name": "ada"})).status_code == 403
    del stranger.headers["Origin"]
    assert (await stranger.post(MESSAGES, json={"body": "forged"})).status_code == 403
    from_another_port = {"Sec-Fetch-Site": "same-site"}
    assert (await stranger.get(MESSAGES, headers=from_another_port)).status_code == 403

    async with stranger.stream("GET", station.http_url + "/ui/changes") as changes:
        await stranger.delete(session, headers={"Origin": station.http_url})
        assert b"this session has ended" in await changes.aread()
    kept = {"Cookie": cookie.partition(";")[0]}
    assert (await stranger.get("/me", headers=kept)).status_code == 401


async def test_a_whole_url_for_a_key_is_explained_and_not_repeated(station, stranger):
    answer = await stranger.get("/me", headers={"Authorization": f"Bearer {station.url}"})
    assert "a whole URL" in refusal(answer)[2]
    assert "qsk_" not in answer.text
