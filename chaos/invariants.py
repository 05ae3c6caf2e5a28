"""What must hold for each parser, whatever it is given. Each check raises if it does not."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgpack
import msgspec
from markdown_it.common.utils import unescapeAll

from broker.server.rooms.log.addressing import handles
from broker.server.routing.router import Router
from broker.server.routing.subscription import Subscription
from chaos.nats_invariants import NATS_CORPUS, nats
from chaos.samples import OPERATIONS, sample_frames, sample_operations
from station_protocol.envelope import STATION, Message
from station_protocol.errors import InvalidRequest, ProtocolError, StationError
from station_protocol.frames import Frame
from station_protocol.framing import FrameReader, encode, pack, unpack
from station_protocol.limits import MIB, TOPIC_BYTES, TOPIC_TOKENS, Limits
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.runs import Run, join_payloads, unpack_payloads
from station_protocol.topics import check_pattern, check_topic, covers
from station_protocol.urls import parse_url

_KINDS: list[Any] = [Message, *OPERATIONS.values()]
_NO_SINK: Any = None
_SECRET = "qsk_secret"


def frames(data: bytes) -> None:
    """How a stream is cut up changes nothing, and what was read can be written again."""
    whole = read_frames([data])
    step = 1 + sum(data[-1:]) % 7
    assert read_frames([data[at : at + step] for at in range(0, len(data), step)]) == whole
    again, refused = read_frames(whole[0])
    assert len(again) == len(whole[0]) and not refused


def read_frames(pieces: list[bytes]) -> tuple[list[bytes], bool]:
    reader = FrameReader()
    found: list[Frame] = []
    try:
        for piece in pieces:
            for frame in reader.feed(piece):
                found.append(frame)
    except ProtocolError:
        return list(map(encode, found)), True
    return list(map(encode, found)), False


def runs(data: bytes) -> None:
    """A reader can unpack whatever a station accepts, whole or cut in two."""
    try:
        run = Run.checked("", "a", data, MIB)
    except StationError:
        return
    assert len(unpack_payloads(run.payloads)) == run.count
    halves = [each for each in (range(run.count // 2), range(run.count // 2, run.count)) if each]
    for positions, part in zip(halves, run.parts(halves), strict=True):
        assert Run.checked("", "a", part.payloads, MIB).count == len(positions)
        assert len(unpack_payloads(part.payloads)) == len(positions)


def topics(data: bytes) -> None:
    """The router's trie and the grants' comparison agree on what a pattern matches."""
    pattern, _, topic = _text(data).partition("|")
    try:
        check_pattern(pattern)
        check_topic(topic)
    except StationError:
        return
    assert len(topic.encode()) <= TOPIC_BYTES and topic.count(".") < TOPIC_TOKENS
    assert topic.split() == [topic] and covers(pattern, pattern)
    router, subscription = Router(_NO_SINK), Subscription(1, _NO_SINK, pattern)
    router.add(subscription)
    assert router.matches(topic) == [subscription] * covers(pattern, topic)
    router.remove(subscription)
    assert not router.matches(topic)


def envelopes(data: bytes) -> None:
    """An entry or a call is refused by name, or survives a round trip."""
    kind = _KINDS[sum(data[:1]) % len(_KINDS)]
    try:
        value = unpack(msgspec.Raw(data[1:]), kind)
        if isinstance(value, RoomsOperation):
            value.check(Limits())
    except StationError:
        return
    assert pack(unpack(pack(value), kind)) == pack(value)
    if isinstance(value, Message):
        assert msgspec.json.decode(msgspec.json.encode(value.envelope()))["text"] == value.text


def urls(data: bytes) -> None:
    """A URL means the same once written out again, and nothing shows its key."""
    with suppress(InvalidRequest):
        url = parse_url(_text(data))
        try:
            assert parse_url(url.reveal()) == url
        except InvalidRequest as error:
            raise AssertionError("what was written out is refused") from error
    if _SECRET not in (rest := _text(data)):
        try:
            shown = repr(parse_url(f"quic://{_SECRET}@{rest}"))
        except InvalidRequest as error:
            shown = error.message
        assert _SECRET not in shown


def mentions(data: bytes) -> None:
    """Each handle stands in the text, but for markdown's escapes. A fence of code has none."""
    text = _text(data)
    found = handles(text)
    assert len(set(found)) == len(found)
    assert all(len(handle) > 1 and handle[0] == "@" for handle in found)
    forms = [form.replace("\uff20", "@") for form in (text, unescapeAll(text))]
    assert all(any(handle in form for form in forms) for handle in found)
    fence = "`" * (text.count("`") + 3)
    assert handles(f"{fence}\n{text}\n{fence}\n@ada") == ["@ada"]


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def corpus(name: str) -> list[bytes]:
    """Valid inputs to start from."""
    entry = Message(
        message_id="a" * 32,
        room_topic="agents.lobby",
        sent_at=1,
        sender=STATION.id,
        kind="remark_made",
        text="hello",
        seq=1,
        author=STATION,
        mentions=[],
        type="message",
        data={"commit": "abc"},
    )
    stamp = msgspec.Raw(msgpack.packb(msgpack.Timestamp(1, 2)))
    return {
        "frames": [encode(frame) * 2 for frame in sample_frames()],
        "runs": [join_payloads([b"a", "b", {1: [2.0, None]}, {(1, 2): 3}, stamp])],
        "topics": [b"a.*.>|a.b.c", "é.b|é.b".encode()],
        "envelopes": [
            bytes([_KINDS.index(type(each))]) + bytes(pack(each))
            for each in (entry, *sample_operations())
        ],
        "urls": [b"quic://k%41@h:1,[::1]:2/?pin=" + b"ab" * 32 + b"&ca=/a%20b", b"h:1?ca=x"],
        "mentions": ["@ada, `@b` a@b.co\n\n~~~\n@c\n~~~\nhttp://x/@d 你好@名.".encode()],
        "nats": NATS_CORPUS,
    }[name]


INVARIANTS: dict[str, Callable[[bytes], None]] = {
    check.__name__: check for check in (frames, runs, topics, envelopes, urls, mentions, nats)
}
