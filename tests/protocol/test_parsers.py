import tracemalloc
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station_protocol import errors, frames
from station_protocol.errors import InvalidRequest, ProtocolError, TooLarge
from station_protocol.framing import FrameReader, encode
from station_protocol.limits import PAYLOAD_DEPTH
from station_protocol.runs import Run, join_payloads, pack_payload, unpack_payloads
from station_protocol.topics import check_pattern, covers
from station_protocol.urls import Url, parse_url

PIN = "ab" * 32
FRAMES = [frames.Hello([1]), frames.Publish("t", b"\x91\xc4\x40" + bytes(64)), frames.Ping()]
STREAM = b"".join(map(encode, FRAMES))
VALUES = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.integers(0, 9) | st.text(), inner),
    max_leaves=8,
)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.mark.parametrize("step", [1, 2, 3, 7, 50, len(STREAM)])
def test_frames_are_the_same_however_the_stream_is_cut(step):
    reader, data = FrameReader(), STREAM + STREAM[:5]
    found = [f for at in range(0, len(data), step) for f in reader.feed(data[at : at + step])]
    assert (found, reader.offset) == (FRAMES, len(STREAM))


def test_an_oversized_frame_is_refused_by_its_length_alone():
    with pytest.raises(ProtocolError, match="101 bytes is past the limit of 100"):
        list(FrameReader(100).feed((101).to_bytes(4)))


def test_a_login_does_not_show_its_key():
    assert "secret" not in repr(frames.Login("secret")) + repr(parse_url("quic://secret@host"))


def test_a_part_of_a_run_takes_no_more_memory_than_it_weighs():
    run = Run.checked("me", "t", join_payloads([bytes(100_000)] * 4), 10**6)
    tracemalloc.start()
    parts = run.parts([[0], [1, 2]])
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 300_000 < taken < 1.05 * sum(part.weight for part in parts)


@seeded
@given(st.lists(VALUES, min_size=1, max_size=20), st.data())
def test_any_part_of_a_run_holds_those_payloads(values, data):
    payloads = join_payloads([pack_payload(value, 10**6) for value in values])
    run = Run.checked("me", [f"t{n}" for n in range(len(values))], payloads, 10**6)
    positions = sorted(data.draw(st.sets(st.integers(0, len(values) - 1), min_size=1)))
    (part,) = run.parts([positions])
    assert unpack_payloads(part.payloads) == [values[at] for at in positions]
    assert ([part.topics] if isinstance(part.topics, str) else part.topics) == [
        f"t{at}" for at in positions
    ]


@seeded
@given(st.binary(max_size=12))
def test_what_the_station_accepts_a_reader_can_read(tail):
    with suppress(ProtocolError):
        run = Run.checked("me", "t", b"\x92\x01" + tail, 100)
        assert len(unpack_payloads(run.payloads)) == 2


def test_nesting_is_allowed_up_to_its_limit():
    deepest = msgpack.unpackb(b"\x91" * PAYLOAD_DEPTH + b"\x01")
    run = Run.checked("me", "t", join_payloads([pack_payload(deepest, 1000)]), 1000)
    assert unpack_payloads(run.payloads) == [deepest]
    with pytest.raises(TooLarge, match="256 levels"):
        pack_payload([deepest], 1000)


@pytest.mark.parametrize(
    ("pattern", "other", "expected"),
    [
        ("a.*", "a.b", True),
        ("a.*", "a", False),
        ("a.*", "a.b.c", False),
        ("a.>", "a", False),
        ("a.>", "a.*.c", True),
        ("a.*", "a.>", False),
        ("a.b", "a.*", False),
        (">", ">", True),
    ],
)
def test_what_a_pattern_covers(pattern, other, expected):
    assert covers(pattern, other) is expected


@pytest.mark.parametrize(
    "pattern", ["", "a.", "a.>.b", "a*", "a b", "a\0", "\ud83d", "a." * 16 + "a"]
)
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises((InvalidRequest, TooLarge)):
        check_pattern(pattern)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("quic://k@host", Url((("host", 4433),), "k")),
        (f" quic://k@h:1/?pin={PIN.upper()}&pin={PIN}\r\n", Url((("h", 1),), "k", (PIN, PIN))),
        ("quic://k@[::1]:1,b:2?ca=/a+b%20c.pem", Url((("::1", 1), ("b", 2)), "k", ca="/a+b c.pem")),
    ],
)
def test_a_url_is_read_and_written_again(text, url):
    assert parse_url(text) == url == parse_url(url.reveal())


@pytest.mark.parametrize(
    "text",
    [
        "nats://SECRET@host",
        "quic://SECRET@host:99999",
        "quic://host:SECRET",
        "quic://SECRET@",
        "quic://SECRET@host?pin=",
        "quic://SECRET@host?ca=",
        "quic://SECRET@host?insecure=1",
        "quic://host?SECRET",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(text):
    with pytest.raises(InvalidRequest) as refusal:
        parse_url(text)
    assert "SECRET" not in str(refusal.value)


def test_errors_cross_the_wire_with_their_class_and_details():
    error = frames.Failure.of(1, errors.Conflict("no", unseen=3)).error()
    assert (type(error), error.message, error.unseen) == (errors.Conflict, "no", 3)
    assert type(errors.from_wire("from_the_future", "", {})) is errors.StationError


def test_a_map_whose_key_is_an_array_spoils_no_other_payload():
    assert unpack_payloads(b"\x92\x81\x92\x01\x02\x03\x04") == [{(1, 2): 3}, 4]
