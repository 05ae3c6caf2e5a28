"""A NATS client can do nothing that its key cannot do over QUIC."""

import asyncio
import re
from itertools import product

import pytest

from broker import Forbidden, Limits, NoResponders, TooMany
from tests.doors.nats.clients import nats_url, settle, take
from tests.processes import PATIENCE

REFUSED = b"-ERR 'Permissions Violation"


async def is_forbidden(attempt):
    try:
        await attempt
    except NoResponders:
        pass
    except Forbidden:
        return True
    return False


async def test_both_doors_refuse_the_same(station, join, wire):
    rights = {"publish": ["p.>"], "subscribe": ["s.*"], "serve": ["v.>"]}
    url = await station.create_key("some", **rights)
    node, other = await join(url), await wire(nats_url(station, url))
    verdicts = []
    for topic in ("p.a", "s.a", "x", "_INBOX.a", "agents.lobby"):
        ours = [node.publish(topic, b""), node.request(topic, b"", timeout=PATIENCE)]
        for attempt, reply in zip(ours, ("", " r"), strict=True):
            heard = await other.say(f"PUB {topic}{reply} 0\r\n\r\n".encode())
            verdicts.append((topic, await is_forbidden(attempt), heard.startswith(REFUSED)))
    for pattern, group in product(("p.a", "s.*", "s.>", "v.a", ">", "agents.lobby"), ("", "q")):
        heard = await other.say(f"SUB {pattern} {group} {len(verdicts)}\r\n".encode())
        attempt = node.subscribe(pattern, group=group or None)
        verdicts.append((pattern, await is_forbidden(attempt), heard.startswith(REFUSED)))
    assert [each for each in verdicts if each[1] != each[2]] == []
    assert sum(not forbidden for _, forbidden, _ in verdicts) == 5


async def test_a_refused_message_takes_no_neighbour_with_it(station, join, client):
    events = await (await join(station)).subscribe(">")
    sensor = await client(nats_url(station, await station.create_key("s", publish=["ok.*"])))
    for subject in ("ok.1", "no", "ok.2", "ok..", "ok." + "x" * 300, "_INBOX._R.!", "ok.3"):
        await sensor.publish(subject)
    await sensor.publish("ok.4", headers={"k": "v" * 9000})
    await sensor.publish("ok.5")
    await settle(sensor)
    assert [(await events.get()).topic for _ in range(4)] == ["ok.1", "ok.2", "ok.3", "ok.5"]
    assert len(sensor.errors) == 5 and "it needs --publish" in sensor.errors[0]


async def test_narrow_keys_ask_and_answer_and_nobody_else_sees_the_reply(station, join, client):
    asker = await client(nats_url(station, await station.create_key("asks", publish=["svc"])))
    service = await client(nats_url(station, await station.create_key("serves", serve=["svc"])))
    snoop = await client(nats_url(station, await station.create_key("snoop", publish=["x"])))
    spy, node = await client(station.nats_url), await join(station)
    requests, native = await service.subscribe("svc"), await node.subscribe(">")
    overheard = [await spy.subscribe(">"), await snoop.subscribe("_INBOX.>")]
    await settle(service, spy, snoop)

    asked = asyncio.create_task(asker.request("svc", b"question", PATIENCE))
    (request,) = await take(requests, 1)
    await snoop.publish(request.reply, b"forged")
    await settle(snoop)
    await request.respond(b"secret")
    assert (await asked).data == b"secret"
    assert "it needs --serve" in snoop.errors[0]

    await node.publish("svc", b"an event")
    await node.publish("_INBOX.a", b"the end")
    await node.flush()
    await settle(service, spy, snoop)
    seen = [b"question", b"an event", b"the end"]
    assert [m.data for m in await take(overheard[0], 3)] == seen
    assert [(await native.get()).payload for _ in seen] == seen
    assert requests.pending_msgs == overheard[1].pending_msgs == 0
    assert asker.errors == service.errors == []


async def test_a_reply_subject_is_no_way_to_publish(station, join, wire):
    node = await join(station)
    await node.serve("svc", lambda event: asyncio.sleep(0, event.payload))
    guarded = await node.subscribe("admin")
    asker = await wire(nats_url(station, await station.create_key("asks", publish=["svc"])))
    await asker.say(b"PUB svc admin 4\r\nboom\r\n")
    await node.request("svc", b"", timeout=PATIENCE)
    await node.publish("admin", b"first")
    assert (await guarded.get()).payload == b"first"


async def test_a_responder_is_shown_no_reply_subject_that_lends_a_right(station, join, wire):
    guarded = await (await join(station)).subscribe("admin")
    service = await wire(station.nats_url)
    asker = await wire(nats_url(station, await station.create_key("asks", publish=["svc"])))
    await service.say(b"SUB svc 1\r\n")
    await asker.say(b"PUB svc admin 0\r\n\r\n")
    reply = (await service.say()).split()[3]
    await service.say(b"PUB %b 4\r\nboom\r\nPUB admin 5\r\nfirst\r\n" % reply)
    assert (await guarded.get()).payload == b"first"
    assert (await asker.say(b"PUB svc %b 0\r\n\r\n" % reply)).startswith(REFUSED)


async def test_a_reader_gets_a_request_that_nobody_may_answer(station, wire):
    reader = await wire(nats_url(station, await station.create_key("reads", subscribe=["a"])))
    await reader.say(b"SUB a 1\r\n")
    heard = await (await wire(station.nats_url)).say(b"SUB r 1\r\nPUB a r 1\r\nx\r\n")
    assert b"503 none of its subscribers may answer" in heard
    assert (await reader.say()).endswith(b" 1\r\nx\r\n")


async def test_only_one_reply_to_a_request_is_free_of_the_keys_rate(station, wire):
    station._backend.meters.now = lambda: 0
    url = await station.create_key("slow", serve=["a"], max_events=2)
    service, asker = await wire(nats_url(station, url)), await wire(station.nats_url)
    await service.say(b"SUB a 1\r\n")
    await asker.say(b"SUB _INBOX.r 1\r\nPUB a _INBOX.r 0\r\n\r\n")
    reply = b"PUB %b 0\r\n\r\n" % (await service.say()).split()[3]
    assert (await service.say(reply * 5)).count(b"--max-events") == 2
    assert (await asker.say()).count(b"MSG") == 3


async def test_a_second_connect_cannot_change_the_key(station, wire):
    client = await wire(nats_url(station, await station.create_key("few", publish=["a"])))
    heard = await client.last_words((await wire(station.nats_url)).connect())
    assert heard.startswith(b"-ERR 'Authorization Violation")


async def test_rooms_stay_hidden_from_their_own_member(station, join, wire):
    reader = await wire(station.nats_url)
    heard = await reader.say(b"SUB > 1\r\nSUB agents.> q 2\r\nSUB agents.room.> 3\r\n")
    assert heard.count(REFUSED) == 1
    room = await (await join(station)).open_room("plans")
    await room.say("secret")
    assert await reader.say() == b""
    assert (await reader.say(b"PUB agents.room.plans 0\r\n\r\n")).startswith(REFUSED)


async def test_revoking_a_key_ends_its_connections_for_good(station, wire):
    url = nats_url(station, await station.create_key("gone"))
    connected = await wire(url)
    await connected.say(b"SUB a 1\r\n")
    await station.revoke_key("gone")
    assert (await connected.last_words()).startswith(b"-ERR 'Authorization Violation")
    again = await wire(url, log_in=False)
    heard = await again.last_words(again.connect())
    assert b"was revoked" in heard and again.token.encode() not in heard
    assert station.stats().connections == station.stats().subscriptions == 0


@pytest.mark.parametrize("whose", ["station", "key"])
async def test_the_doors_share_each_limit_of_connections(start, join, wire, whose):
    station = await start(limits=Limits(connections=2 if whose == "station" else 9))
    url = await station.create_key("few", max_connections=2 if whose == "key" else None)
    await join(url)
    await wire(nats_url(station, url))
    third = await wire(nats_url(station, url), log_in=False)
    assert (await third.last_words(third.connect())).startswith(b"-ERR 'Maximum Connections")
    with pytest.raises(TooMany):
        await join(url)


async def test_a_keys_rate_holds_and_each_refused_event_is_told(station, wire):
    sensor = await wire(nats_url(station, await station.create_key("slow", max_events=10)))
    heard = await sensor.say(b"PUB a 0\r\n\r\n" * 1000)
    refused = sum(map(int, re.findall(rb"Publish of (\d+) events", heard)))
    assert refused > 900 and station.stats().published == 1000 - refused


async def test_a_stranger_gets_little_time_and_a_client_few_subscriptions(start, wire):
    station = await start(limits=Limits(subscriptions=2))
    heard = await (await wire(station.nats_url)).say(b"SUB a 1\r\nSUB b 2\r\nSUB _INBOX.c 3\r\n")
    assert heard.startswith(REFUSED) and b"the limit is 2 subscriptions" in heard
    hasty = await start("hasty", limits=Limits(auth_seconds=0.05))
    stranger = await wire(hasty.nats_url, log_in=False)
    assert await stranger.last_words() == b"-ERR 'Authorization Timeout'\r\n"


@pytest.mark.parametrize(
    "options",
    [{"auth_token": "quic://no url"}, {"auth_token": None, "user": "owner"}],
    ids=["a damaged URL", "a name that is taken"],
)
async def test_a_login_that_can_never_work_is_an_authorization_violation(station, wire, options):
    stranger = await wire(station.nats_url, log_in=False)
    heard = await stranger.last_words(stranger.connect(**options, **{"pass": stranger.token}))
    assert heard.startswith(b"-ERR 'Authorization Violation: ")
