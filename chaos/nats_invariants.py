"""What must hold for the NATS port's parser, whatever it is given."""

from broker.doors.nats.parser import Parser, Publishes
from broker.doors.nats.wire import (
    Fatal,
    header_block,
    last_line,
    parse_headers,
    refused_publish,
    template,
)
from station_protocol.errors import StationError

_LARGEST = 200

NATS_CORPUS = [
    b'CONNECT {"verbose":false,"auth_token":"k","protocol":1}\r\n' + rest
    for rest in (
        b"PUB a.b 2\r\nhi\r\nPUB a.b 2\r\n\r\n\r\npub c r 0\r\n\r\nPING\r\nPONG\r\n",
        b"HPUB a 24 25\r\nNATS/1.0\r\nK: v\r\nK: w\r\n\r\nx\r\n",
        b"HPUB a r 16 16\r\nNATS/1.0 503\r\n\r\n\r\n",
        b"SUB a.* 1\r\nSUB\t> q 2\r\nUNSUB 1\r\nUNSUB 2 10\r\n",
    )
]


def nats(data: bytes) -> None:
    """How a stream is cut up changes nothing, and no client's text can start a line of its own."""
    whole, refusal = _read([data])
    step = 1 + sum(data[-1:]) % 7
    assert _read([data[at : at + step] for at in range(0, len(data), step)]) == (whole, refusal)
    assert refusal.count(b"\n") == refusal.count(b"\r") == bool(refusal)
    for subject, payload, block, reply in (each for each in whole if type(each) is tuple):
        assert len(block) + len(payload) <= _LARGEST
        try:
            headers = parse_headers(block)
        except StationError as error:
            assert len(refused_publish(subject, error.message).splitlines()) == 1
            continue
        block = header_block(headers)
        assert parse_headers(block) == headers
        # Without its sid, a message is what a client would publish.
        start, rest = template("a", [payload], block, reply and "r")
        sent = _read([b"CONNECT {}\r\n", start.replace(b"MSG", b"PUB") + rest], len(rest))[0]
        assert sent[1:] == [("a", payload, block, reply and "r")]


def _read(pieces: list[bytes], largest: int = _LARGEST) -> tuple[list[object], bytes]:
    parser, found = Parser(largest), list[object]()
    try:
        for op in (op for piece in pieces for op in parser.feed(piece)):
            if isinstance(op, Publishes):
                pairs = zip(op.subjects, op.payloads, strict=True)
                found += [(*pair, op.headers, op.reply) for pair in pairs]
            else:
                found.append(op)
    except Fatal as error:
        return found, last_line(error)
    return found, b""
