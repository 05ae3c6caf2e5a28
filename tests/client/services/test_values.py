import asyncio
import dataclasses
import enum
import logging
import sys
import uuid
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import msgpack
import msgspec
import numpy as np
import pydantic
import pytest
from numpy.typing import NDArray

from broker import InvalidPayload, InvalidRequest, NoResponders, TooLarge, sync
from station_protocol.runs import join_payloads, pack_payload, unpack_payloads
from station_protocol.values import converter

NOON = datetime(2026, 1, 2, 12, 0, 0, 123456, timezone(timedelta(hours=2)))


class Unit(enum.Enum):
    celsius = "C"


class Level(enum.IntEnum):
    high = 2


@dataclasses.dataclass
class Reading:
    value: float
    at: datetime = NOON
    unit: Unit = Unit.celsius

    def __post_init__(self):
        assert self.value > -273


class Frame(msgspec.Struct, rename="camel"):
    raw_bytes: bytes
    tags: set[str]
    readings: dict[uuid.UUID, Reading]
    gain: Annotated[int, msgspec.Meta(gt=0)] = 1


class Order(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    order_id: int = pydantic.Field(alias="orderId")
    shop: pydantic.HttpUrl
    seal: bytes
    price: Decimal

    @pydantic.computed_field
    def double(self) -> Decimal:
        return 2 * self.price


class Strict(pydantic.BaseModel, strict=True):
    at: datetime
    count: int


@dataclasses.dataclass
class Picture:
    pixels: NDArray[np.uint8]
    exposure: np.float32
    mean: float


def crossed(value):
    return unpack_payloads(join_payloads([pack_payload(value, 2**20)]))[0]


ORDER = Order(orderId=1, shop="https://example.org/a", seal=b"\xff", price="1.10")


@pytest.mark.parametrize(
    "value",
    [
        Reading(21.5),
        Frame(b"\xff", {"a"}, {uuid.UUID(int=7): Reading(1.0)}),
        ORDER,
        Strict(at=NOON.replace(tzinfo=None), count=1),
        *(NOON, NOON.replace(tzinfo=None), date(2026, 1, 2), timedelta(seconds=1.5)),
        *(uuid.UUID(int=1), Unit.celsius, Level.high, Decimal("0.10"), frozenset([1]), (1, 2)),
        *(np.float32(0.1), np.float64(0.1), np.int8(-3), np.uint64(2**64 - 1), np.bool_(True)),
        *(np.datetime64(1, "ns"), np.complex64(1j), np.float16(0.1), np.str_("a")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_its_type(value):
    back = converter(type(value))(crossed(value))
    assert (back, type(back), str(back)) == (value, type(value), str(value))


def test_values_nest_in_containers_of_any_kind():
    assert converter(dict[str, list[Order | None]])(crossed({"a": [ORDER, None]})) == {
        "a": [ORDER, None]
    }
    sent = Picture(np.eye(2, dtype=np.uint8), np.float32(0.5), np.ones(2).mean())
    back = converter(Picture)(crossed(sent))
    assert (back.pixels.tolist(), type(back.exposure), back.mean) == (
        [[1, 0], [0, 1]],
        np.float32,
        1,
    )


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.arange(12, dtype=">i2").reshape(3, 4).T[::2],
        np.zeros((0, 3)),
        np.array(7),
        np.array(["a", "bé"]),
        np.array(["2026-01-02"], "datetime64[s]"),
        np.ones(2, [("id", "u1"), ("xy", "f4", (2,))]),
    ],
    ids=lambda array: str(array.dtype)[:9],
)
def test_an_array_keeps_its_dtype_and_shape(array):
    back = converter(np.ndarray)(crossed(array))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert back.flags.writeable


def test_without_a_type_a_value_is_plain():
    at = "2026-01-02T12:00:00.123456+02:00"
    assert crossed(Reading(1.5)) == {"value": 1.5, "at": at, "unit": "C"}
    assert crossed(np.ones(1, "u1")) == {"dtype": "|u1", "shape": [1], "data": b"\x01"}


@pytest.mark.parametrize(
    "value",
    [
        {(1, 2): [b"x", None, 1.5]},
        namedtuple("Point", "x y")(1, 2),
        OrderedDict(a=Level.high),
        msgpack.ExtType(5, b"x"),
        msgpack.Timestamp(1, 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_msgpack_knows_is_packed_by_msgpack_alone(value):
    assert bytes(pack_payload(value, 1000)) == msgpack.packb(value)


def test_what_has_no_plain_form_is_refused():
    loop = Reading(1)
    loop.unit = loop
    for value in (np.array([object()]), np.ma.array([1], mask=[1]), [Reading], loop, 1j):
        with pytest.raises(InvalidRequest, match="a payload is"):
            pack_payload(value, 1000)


def test_a_payload_that_is_too_large_names_the_cure():
    with pytest.raises(TooLarge, match="--max-payload 3MiB"):
        pack_payload(np.zeros(2_700_000, "u1"), 2**20)
    with pytest.raises(TooLarge, match="bytes; store it as an artifact"):
        pack_payload(bytes(2**24 + 1), 2**20)


@pytest.mark.parametrize(
    ("kind", "payload", "words"),
    [
        (Reading, {"value": "hot"}, r"Expected `float`, got `str` - at `\$.value`"),
        (Reading, {"value": -300}, "fit Reading: assert"),
        (Reading, b'{"value": null}', "got `null`"),
        (Reading, b"\xff", "got `bytes`"),
        (int, "12", "got `str`"),
        (bytes, "aGk=", "got `str`"),
        (str, b"\xff", "can't decode"),
        (Order, {"orderId": "x"}, r"valid integer.* at \['orderId'\]"),
        (Strict, {"at": NOON.isoformat(), "count": "1"}, "valid integer"),
        (np.ndarray, {"dtype": "|O", "shape": [1], "data": bytes(8)}, "OBJECT"),
        (np.ndarray, {"dtype": "<f4", "shape": [10**12], "data": b""}, "reshape"),
        (np.ndarray, [1, None], "array of numbers"),
        (NDArray[np.float32], crossed(np.ones(1)), "of float32, got one of float64"),
        (NDArray[np.uint8], [1, 256], "`uint8` can hold"),
        (np.int32, 1.5, "`int32` can hold"),
    ],
)
def test_a_payload_that_does_not_fit(kind, payload, words):
    with pytest.raises(InvalidPayload, match=words) as raised:
        converter(kind)(payload)
    assert raised.value.payload == payload


def test_json_from_another_language_fits():
    text = '{"value": 2, "at": "2026-01-02T00:00:00Z"}'
    expected = Reading(2.0, datetime(2026, 1, 2, tzinfo=UTC))
    assert converter(Reading)(text) == converter(Reading)(text.encode()) == expected
    assert (converter(float)(b"21.5"), converter(str)("é".encode())) == (21.5, "é")
    assert converter(NDArray[np.float32])(b"[[1, 2.5]]").dtype == np.float32


@pytest.mark.parametrize("kind", ["Reading", logging.Logger, Reading(1), Reading | Frame, 3])
async def test_a_type_that_cannot_be_used_is_refused_at_once(station, join, kind):
    node = await join(station)
    with pytest.raises(InvalidRequest, match="cannot be used"):
        await node.subscribe("t", type=kind)
    assert station.stats().subscriptions == 0


async def test_a_misfit_is_an_error_for_that_event_alone(station, join, caplog):
    node = await join(station)
    readings = await node.subscribe("t", type=Reading)
    await node.publish_many("t", ["bad", Reading(1), "bad", Reading(2), "bad"], {"a": "b"})
    await node.flush()
    with pytest.raises(InvalidPayload, match="on 't', the payload does not fit Reading"):
        await readings.get()
    first = await readings.get()
    assert (first.payload, first.headers) == (Reading(1), {"a": "b"})
    assert (await anext(readings)).payload == Reading(2)
    with pytest.raises(TimeoutError):
        await readings.get_many(timeout=0)
    assert (readings.invalid, readings.dropped) == (3, 0)
    assert "skipped an invalid payload" in caplog.text


async def test_a_request_that_does_not_fit_does_not_wait(station, join):
    node = await join(station)
    requests = await node.subscribe("t", type=Reading)
    reading = asyncio.ensure_future(anext(requests))
    with pytest.raises(NoResponders, match="another type"):
        await node.request("t", "bad", timeout=60)
    assert reading.cancel()


async def test_types_in_the_blocking_client(process):
    with sync.connect(process.url) as node:
        readings = node.subscribe("t", type=Reading)
        node.publish_many("t", [0, Reading(1), 0, Reading(2), 0, Reading(3)])
        with pytest.raises(InvalidPayload):
            readings.get(30)
        events = [readings.get(30), next(readings), *readings.get_many(timeout=30)]
        assert [event.payload.value for event in events] == [1, 2, 3]
        assert readings.invalid == 3


async def test_types_in_streams(station, join):
    node = await join(station)
    stream = await node.open_stream("s")
    await stream.append_many("s.a", [Reading(1), "bad", Reading(3)])
    await stream.append("s.b", "bad")
    reader = stream.records(follow=False, type=Reading)
    for seq in (1, 3):
        assert (await anext(reader)).payload == Reading(seq)
        with pytest.raises(InvalidPayload, match=f"at seq {seq + 1}") as misfit:
            await anext(aiter(reader))
        assert (misfit.value.seq, misfit.value.payload) == (seq + 1, "bad")
    assert [each async for each in reader] == []
    assert reader.invalid == 2
    assert (await stream.last("s.a", type=Reading)).payload == Reading(3)
    with pytest.raises(InvalidPayload, match="at seq 4"):
        await stream.latest(type=Reading)
    async with stream.consume("workers", type=Reading) as jobs:
        for value in (1, 3):
            job = await jobs.get(30)
            assert job.payload == Reading(value)
            await job.ack()
    dead = (await stream.dead_letters("workers"))[0]
    assert (dead.seq, dead.payload, "does not fit Reading" in dead.reason) == (2, "bad", True)


async def test_numpy_and_pydantic_are_not_imported(station, child):
    source = """
import dataclasses, sys
from broker import sync
Point = dataclasses.make_dataclass("Point", [("x", int)])
with sync.connect(sys.argv[1]) as node:
    points = node.subscribe("t", type=Point)
    node.publish("t", Point(1))
    print(points.get(30).payload, "numpy" in sys.modules, "pydantic" in sys.modules)
"""
    assert "numpy" in sys.modules
    assert await (await child(source, station.url)).line() == "Point(x=1) False False"
