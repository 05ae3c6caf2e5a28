import pytest

from broker.doors.nats.parser import Connect, Parser, Ping, Pong, Publishes, Sub, Unsub
from broker.doors.nats.wire import Fatal, header_block, parse_headers
from station_protocol.errors import StationError
from station_protocol.limits import RUN_EVENTS

CONNECT = b'CONNECT {"auth_token": "secret", "echo": false, "lang": "sh"}\r\n'
HEADERS = b"NATS/1.0\r\nK: v\r\n\r\n"

SAMPLES = {
    b"PUB a 4\r\n\r\n\r\n\r\n": Publishes(["a"], [b"\r\n\r\n"], b"", None),
    b"pub \xc3\xa9\tr  0\r\n\r\n": Publishes(["é"], [b""], b"", "r"),
    b"HPUB a 18 19\r\n%bx\r\n" % HEADERS: Publishes(["a"], [b"x"], HEADERS, None),
    b"HPUB a r 18 18\r\n%b\r\n" % HEADERS: Publishes(["a"], [b""], HEADERS, "r"),
    b"SUB a.* 1\r\n": Sub("a.*", None, b"1"),
    b"SUB a q x\n": Sub("a", "q", b"x"),
    b"UNSUB 1\r\n": Unsub(b"1", 0),
    b"UNSUB 1 5\r\n": Unsub(b"1", 5),
    b"PING\r\n": Ping(),
    b"pong\r\n": Pong(),
}


def parse(*pieces):
    parser = Parser(max_payload=100)
    assert list(parser.feed(CONNECT)) == [Connect(echo=False, auth_token="secret")]
    return [op for piece in pieces for op in parser.feed(piece)]


@pytest.mark.parametrize(("data", "op"), SAMPLES.items())
def test_whole_byte_by_byte_and_with_more_behind(data, op):
    assert parse(data) == [op]
    assert parse(*(bytes([byte]) for byte in data)) == [op]
    assert parse(data + b"PING\r\nPU", b"B b 0\r\n")[:2] == [op, Ping()]


def test_neighbours_become_a_run_until_something_sets_them_apart():
    plain, headed = b"PUB a 1\r\nx\r\n", b"HPUB b 18 18\r\n%b\r\n" % HEADERS
    data = plain + b"PUB b 0\r\n\r\n" + headed * 2 + b"PUB a r 0\r\n\r\n" * 2
    runs = parse(data + plain * (RUN_EVENTS + 1))
    assert [len(run.subjects) for run in runs] == [2, 2, 1, 1, RUN_EVENTS, 1]
    assert runs[0] == Publishes(["a", "b"], [b"x", b""], b"", None)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\r\n", "Unknown Protocol Operation"),
        (b"PUB a\r\n", "number of fields"),
        (b"PUB a -1\r\n", "whole number"),
        (b"PUB a 1_0\r\n", "whole number"),
        (b"UNSUB 1 " + b"9" * 3000 + b"\r\n", "whole number"),
        (b"PUB a 101\r\n", "Maximum Payload"),
        (b"PUB a 1\r\nxy\r\n", "not of the size"),
        (b"HPUB a 2 1\r\n", "larger than the whole"),
        (b"a" * 4096, "Maximum Control Line"),
    ],
    ids=lambda each: each[:20],
)
def test_a_fault_is_named_and_loses_nothing_before_it(data, words):
    operations = Parser(100).feed(CONNECT + b"PUB a 1\r\nx\r\n" + data)
    assert [type(next(operations)), next(operations).payloads] == [Connect, [b"x"]]
    with pytest.raises(Fatal, match=words):
        next(operations)


@pytest.mark.parametrize("options", [b'{"protocol": "secret"}', b'["secret"', b"[" * 4000, b""])
def test_a_bad_connect_is_not_quoted(options):
    with pytest.raises(Fatal, match="JSON object") as refusal:
        list(Parser(100).feed(b"CONNECT %b\r\n" % options))
    assert "secret" not in refusal.value.message + repr(Connect(auth_token="secret"))


def test_headers_follow_the_rules_of_http_for_nodes_and_stay_whole_for_nats_clients():
    block = b"NATS/1.0 404 No Messages\r\nA:1\r\nb:  x: y \r\nA: 2\r\n\r\n"
    headers = {"Status": "404", "Description": "No Messages", "A": "1, 2", "b": "x: y"}
    assert parse_headers(block).items() > headers.items()
    assert header_block(parse_headers(block)) == block
    assert b"A: 3" in header_block(parse_headers(block) | {"A": "3"})
    for lines in (b"K\r\n", b"K: \xff\r\n", b"K: a\nb\r\n", b"a b: c\r\n"):
        block = b"NATS/1.0\r\n%b\r\n" % lines
        assert len(parse_headers(block)) == 1 and header_block(parse_headers(block)) == block
    for lines in (b"K: v", b"K: v\r\n" * 3000):
        with pytest.raises(StationError):
            parse_headers(b"NATS/1.0\r\n%b\r\n" % lines)
