"""The specification, its vectors and the code say the same."""

import json
import re
import runpy
import ssl
from pathlib import Path
from typing import get_args

import msgpack
import pytest
from aioquic.asyncio import connect
from aioquic.quic.configuration import QuicConfiguration

from station_protocol.frames import Frame
from station_protocol.framing import FrameReader, encode
from station_protocol.urls import parse_url

PROTOCOL = Path(__file__).parents[2] / "protocol"
TEXT = (PROTOCOL / "README.md").read_text("utf-8")


def load(text):
    return json.loads(text, object_hook=lambda it: bytes.fromhex(it["bin"]) if "bin" in it else it)


VECTORS = load((PROTOCOL / "vectors.json").read_text("utf-8"))


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["frame"])
def test_a_vector_is_plain_msgpack_and_decodes_to_its_frame(vector):
    data, body = bytes.fromhex(vector["hex"]), msgpack.packb(vector["value"])
    assert data == len(body).to_bytes(4) + body
    (frame,) = FrameReader().feed(data)
    assert type(frame).__name__.upper() == vector["frame"]
    # Later releases may add fields at the end, and keys to maps.
    for ours, theirs in zip(msgpack.unpackb(encode(frame)[4:]), vector["value"], strict=False):
        assert theirs.items() <= ours.items() if isinstance(ours, dict) else ours == theirs


def test_each_frame_has_a_vector_and_a_row_with_its_tag_and_fields():
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \| \w+ \| (.*) \|$", TEXT, re.MULTILINE)
    documented = {name: (int(tag), re.findall(r"`(\w+)`", rest)) for tag, name, rest in rows}
    assert documented == {
        kind.__name__.upper(): (kind.__struct_config__.tag, list(kind.__struct_fields__))
        for kind in get_args(Frame)
    }
    assert {vector["frame"] for vector in VECTORS} == documented.keys()


def test_the_vectors_in_the_text_are_among_those_in_the_file():
    rows = re.findall(r"^\| `(\w+)` \| `(\[.*\])` \| `(\w+) (\w+)` \|$", TEXT, re.MULTILINE)
    assert len(rows) == 6
    for name, value, length, body in rows:
        assert {"frame": name, "value": load(value), "hex": length + body} in VECTORS


def test_the_list_of_operations_is_current():
    catalogue = runpy.run_path(str(PROTOCOL / "catalogue.py"))["catalogue"]
    assert (PROTOCOL / "operations.md").read_text("utf-8") == catalogue(), (
        "run protocol/catalogue.py"
    )


async def test_a_client_written_from_the_text_alone_works(station, join):
    def send(writer, *frame):
        body = msgpack.packb(frame)
        writer.write(len(body).to_bytes(4) + body)

    async def receive(reader, tag):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            frame = msgpack.unpackb(await reader.readexactly(size))
            if frame[0] == tag:
                return frame[1:]

    subscription = await (await join(station)).subscribe("a.*")
    configuration = QuicConfiguration(alpn_protocols=["quic-station"], verify_mode=ssl.CERT_NONE)
    async with connect(*station.address, configuration=configuration) as quic:
        reader, control = await quic.create_stream()
        send(control, 1, [2, 99], "a field from the future")
        assert (await receive(reader, 2))[0] == 2
        send(control, 3, parse_url(station.url).key)
        author = (await receive(reader, 4))[0]
        _, publish = await quic.create_stream(is_unidirectional=True)
        send(publish, 22, "a.b", msgpack.packb([b"hi"]))
        event = await subscription.get(10)
        assert (event.topic, event.payload, event.sender) == ("a.b", b"hi", author["id"])
        send(control, 10, 1, "room.say", {"room": "lobby", "text": "hi", "from": "forged"})
        assert (await receive(reader, 11))[1]["message"]["from"] == author["id"]
        control.close()
        publish.close()
