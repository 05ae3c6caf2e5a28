"""Random scripts, to which a station and nats-server give the same answers.

A server has three choices of its own, which `_plain` takes out: the order in which a message
reaches a connection's subscriptions, which member of a queue group gets it, and which matching
subscription gets a 503. A station has one more, since an inbox is private: the subject to which
a responder sends its replies.
"""

import os
import random
from collections import Counter

import pytest

from tests.doors.nats.clients import Wire

SEEDS = int(os.environ.get("SEEDS", 12))
SUBJECTS = ["a", "a.b", "a.c", "b.é.c", "a.b*", "a.>c", "a.*", "r.1", "_INBOX.x", "_INBOX.y.1"]
PATTERNS = [*SUBJECTS, ">", "*", "a.>", "*.b", "r.*", "_INBOX.>", "_INBOX.y.*", "a..b", ">.a", "a."]
REPLIES = [None, None, None, "r.1", "a.b*", "_INBOX.x", "_INBOX.y.1"]
QUEUES = ["q", "billing.", "*"]
HEADERS = [
    *[b""] * 6,
    b"NATS/1.0\r\nK: v\r\n\r\n",
    b"NATS/1.0\r\nK: v\r\nL: x\r\nK: w\r\n\r\n",
    b"NATS/1.0 404 No Messages\r\n\r\n",
    b"NATS/1.0\r\nan odd name: \xff\r\nno colon\r\n\r\n",
    b"NATS/1.0\r\n%b\r\n" % b"".join(b"K%d: v\r\n" % number for number in range(40)),
]
CONNECTIONS = 3


def _script(seed):
    """Steps of (connection, what it does, arguments)."""
    rng = random.Random(seed)

    def options():
        headers = rng.random() < 0.8
        wants = {"verbose": rng.random() < 0.3, "echo": rng.random() < 0.7, "headers": headers}
        return wants | {"pedantic": False, "no_responders": headers and rng.random() < 0.8}

    yield from ((who, "connect", options()) for who in range(CONNECTIONS))
    for number in range(60):
        who, sid = rng.randrange(CONNECTIONS), rng.choice("12345")
        message = (rng.choice(REPLIES), rng.choice(HEADERS), b"%d" % number * rng.randrange(1, 3))
        yield rng.choices(
            [
                (who, "say", f"SUB {rng.choice(PATTERNS)} {sid}"),
                (who, "say", f"UNSUB {sid} {rng.choice(['', 0, 1, 2, 5])}"),
                (who, "say", f"SUB {rng.choice(PATTERNS)} {(q := rng.choice(QUEUES))} q{q}{sid}"),
                (who, "say", f"UNSUB q{q}{sid}"),
                (who, "publish", [(rng.choice(SUBJECTS), *message)] * rng.choice([1, 1, 3])),
                (who, "answer", (rng.random(), *message)),
                (who, "connect", options()),
                (who, "connect again", options()),
            ],
            [8, 2, 2, 1, 10, 4, 0.5, 0.2],
        )[0]


def _pub(subject, reply, headers, payload):
    line = f"{'HPUB' if headers else 'PUB'} {subject} {reply or ''} {len(headers) or ''}"
    return b"%b %d\r\n%b%b\r\n" % (line.encode(), len(headers + payload), headers, payload)


def _messages(heard):
    while heard:
        line, _, heard = heard.partition(b"\r\n")
        verb, *fields = line.decode().split()
        if verb not in ("MSG", "HMSG"):
            yield line.decode(), None, None, b""
            continue
        size, (subject, sid, *reply) = int(fields[-1]), fields[: -1 - (verb == "HMSG")]
        yield subject, sid, "".join(reply), heard[:size]
        heard = heard[size + 2 :]


def _plain(who, subject, sid, reply, content):
    reply = "an inbox" if reply and reply.startswith("_INBOX.") else reply
    if content.startswith(b"NATS/1.0 503"):
        return who, subject, "some sid", reply, content
    if sid and sid.startswith("q"):  # Members differ in whether they take headers.
        return "a member", subject, sid[:-1], reply, content.rpartition(b"\r\n")[2]
    return who, subject, sid, reply, content


async def _play(url, script):
    """What all connections heard after each step."""
    wires, options, asked, record = {}, {}, [], []
    try:
        for who, deed, given in script:
            if deed == "connect" and who in wires:
                await wires[who].hang_up()
            if deed == "connect":
                wires[who] = await Wire.open(url)
            if deed.startswith("connect"):
                options[who], said = given, wires[who].connect(**given)
            elif deed == "say":
                said = given.encode() + b"\r\n"
            else:
                if deed == "answer":
                    given = [(asked[int(given[0] * len(asked))], *given[1:])] if asked else []
                takes = options[who]["headers"]
                said = b"".join(_pub(s, r, h * takes, p) for s, r, h, p in given)
            heard = {who: await wires[who].say(said)}
            heard |= {other: await wires[other].say() for other in wires if other != who}
            found = [(other, *each) for other in heard for each in _messages(heard[other])]
            asked += sorted({reply for *_, reply, _ in found if reply})[:1]
            record.append(Counter(_plain(*each) for each in found))
    finally:
        for wire in wires.values():
            await wire.hang_up()
    return record


@pytest.mark.parametrize("server", ["nats-server"], indirect=True)
async def test_random_scripts_get_the_same_answers(server, station):
    delivered = 0
    for seed in range(SEEDS):
        script = list(_script(seed))
        ours, theirs = await _play(station.nats_url, script), await _play(server.url, script)
        for number, step in enumerate(script):
            assert ours[number] == theirs[number], f"seed {seed}, step {number}: {step!r}"
        delivered += sum(each.total() for each in ours)
    assert delivered > 30 * SEEDS
