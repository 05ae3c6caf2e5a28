"""Runs: the events that one publisher sent together, packed as one msgpack array.

The station checks a run's framing once and passes the same bytes on. It never decodes a payload.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, Self

import msgpack
import msgspec
from msgspec.structs import replace

from station_protocol.errors import InvalidRequest, ProtocolError, TooLarge
from station_protocol.frames import Buffer, Headers, Topics
from station_protocol.framing import MALFORMED, VIEW_BYTES
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.limits import LARGEST_PAYLOAD, MIB, PAYLOAD_DEPTH, RUN_EVENTS
from station_protocol.participants import Origin
from station_protocol.values import to_plain

Packed = bytes | msgspec.Raw
"""A payload that can no longer change: bytes as they are, anything else already in msgpack."""

OVERHEAD_BYTES = 320
"""What a waiting run or topic costs beside its bytes, so that tiny events meet a limit too."""

_LONGEST_HEADER, _ARRAY_OF_ONE = 5, 0x91
join_payloads: Callable[[Sequence[object]], bytes] = msgspec.msgpack.Encoder().encode
array_head: Callable[[int], bytes] = cache(msgpack.Packer().pack_array_header)
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_idle_packers: list[Any] = []
_UNDECODABLE = (*MALFORMED, msgpack.UnpackException)
# msgpack's reader goes 1,024 levels deep, so under this many more it measures a payload's depth.
_DEPTH_GAUGE = b"\x91" * (1024 - PAYLOAD_DEPTH)


class Hold(msgspec.Struct):
    """Counts the places where a run waits for room. Its publisher's flush waits for them all."""

    count: int = 0
    on_release: Callable[[], None] | None = None

    def release(self) -> None:
        self.count -= 1
        if not self.count and self.on_release is not None:
            self.on_release()


class Run(msgspec.Struct, gc=False):
    sender: str
    topics: Topics
    count: int
    payloads: Buffer
    reply_to: bytes | None = None
    origin: int = 0
    headers: Headers | None = None
    """The same for each of its events."""
    wait: bool = False
    """Whether its publisher would rather wait than have a full inbox discard it."""
    hold: Hold = msgspec.field(default_factory=Hold)
    source: Origin | None = None
    """Where it came from, if it has crossed an uplink."""
    everyone: bool = False
    """Whether it is a request for each member of a service, and not just for one."""

    @classmethod
    def checked(
        cls,
        sender: str,
        topics: Topics,
        payloads: Buffer,
        payload_bytes: int,
        headers: Headers | None = None,
        origin: int = 0,
        grants: Grants | None = None,
    ) -> Self:
        """A run from a publisher that is not trusted to frame it well, or keep to `grants`."""
        payloads = bytes(payloads) if len(payloads) < VIEW_BYTES else compact(payloads)
        count = 1 if payloads and payloads[0] == _ARRAY_OF_ONE else declared_count(payloads)
        if not 0 < count <= RUN_EVENTS:
            raise ProtocolError(f"a run must be an array of 1 to {RUN_EVENTS} payloads")
        if type(topics) is list and len(topics) != count:
            raise ProtocolError(f"a run has {count} payloads but {len(topics)} topics")
        try:
            _skip(payloads)
        except MALFORMED as error:
            raise ProtocolError(f"malformed run: {error}") from None
        if len(payloads) > payload_bytes:
            largest = len(payloads) - 1 if count == 1 else max(map(len, _split(payloads)))
            if largest > payload_bytes + _LONGEST_HEADER:
                raise too_large(largest, payload_bytes)
        if grants is not None and ">" not in grants.publish:  # The router checks the rest.
            for topic in [topics] if isinstance(topics, str) else set(topics):
                grants.check_publish(topic)
        return cls(
            sender,
            topics,
            count,
            payloads,
            None,
            origin,
            check_headers(headers) if headers else None,
        )

    @property
    def weight(self) -> int:
        """About how much memory it takes while it waits."""
        topics = 1 if isinstance(self.topics, str) else self.count
        headers = sum(map(len, chain(*self.headers.items()))) if self.headers else 0
        return len(self.payloads) + headers + OVERHEAD_BYTES * topics

    def parts(self, selections: Iterable[Sequence[int]]) -> list["Run"]:
        """For each rising sequence of positions, a run of just those events."""
        items: list[msgspec.Raw] = []
        parts = []
        for positions in selections:
            if len(positions) == self.count:
                parts.append(self)
                continue
            items = items or _split(self.payloads)
            topics = self.topics
            if not isinstance(topics, str):
                topics = shortest([topics[position] for position in positions])
            # Not msgspec's encoder, whose result keeps up to half as much again, unaccounted.
            payloads = b"".join([array_head(len(positions)), *[items[at] for at in positions]])
            parts.append(replace(self, topics=topics, count=len(positions), payloads=payloads))
        return parts


def addresses_in(reply_to: bytes, count: int) -> list[bytes]:
    """The reply address of each request of a run."""
    if count == 1:
        return [reply_to]
    size = len(reply_to) // count
    return [reply_to[start : start + size] for start in range(0, len(reply_to), size)]


def compact(payloads: Buffer) -> Buffer:
    """A copy, if this is a view that would keep much more than itself in memory."""
    if type(payloads) is memoryview and (
        len(payloads) < VIEW_BYTES or 2 * len(payloads) < memoryview(payloads.obj).nbytes
    ):
        return bytes(payloads)
    return payloads


def shortest(topics: list[str]) -> Topics:
    first = topics[0]
    return first if topics[-1] == first and topics.count(first) == len(topics) else topics


def pack_payload(payload: object, limit: int) -> Packed:
    """Freeze a payload. Bytes and text are measured as they are, other values as msgpack."""
    if isinstance(payload, bytes | bytearray | memoryview):
        packed: Packed = bytes(payload)
        size = len(packed)
    else:
        try:
            body = _pack(payload)
        except UnicodeEncodeError:
            raise InvalidRequest("the payload holds a lone surrogate, not valid Unicode") from None
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidRequest(
                f"a payload is bytes, str, a msgpack value, a dataclass or the like: {error}"
            ) from None
        packed, size = msgspec.Raw(body), len(body)
        if isinstance(payload, str):
            size = len(payload.encode()) if size > limit else size
        elif PAYLOAD_DEPTH < size <= limit:
            _check_depth(body)
    if size > limit:
        raise too_large(size, limit)
    return packed


def too_large(size: int, limit: int) -> TooLarge:
    cure = "store it as an artifact with put(), and send its id"
    if size <= LARGEST_PAYLOAD:
        cure = f"start the station with --max-payload {-(-size // MIB)}MiB, or {cure}"
    return TooLarge(f"the payload is {size} bytes; the limit is {limit} bytes; {cure}")


def _pack(value: object) -> bytes:
    """Making a packer costs more than most values do. Each is used by one call at a time."""
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer(default=to_plain)
    body: bytes = packer.pack(value)
    if len(body) < MIB:  # Its buffer never shrinks.
        _idle_packers.append(packer)
    return body


def join_lone(payload: Packed) -> tuple[bytes, Buffer]:
    """A run of one payload, as a head and a rest, so that the payload need not be copied."""
    if isinstance(payload, bytes):
        return b"\x91\xc6" + len(payload).to_bytes(4), payload
    return b"\x91", memoryview(payload)


def unpack_payloads(payloads: Buffer) -> list[Any]:
    """The values of a well-framed run. No payload can make this fail."""
    try:
        values: list[Any] = msgpack.unpackb(payloads, strict_map_key=False)
    except _UNDECODABLE:
        reader = msgpack.Unpacker(max_buffer_size=len(payloads))
        reader.feed(payloads)
        values = []
        for _ in range(reader.read_array_header()):
            start = reader.tell()
            reader.skip()
            values.append(_unpack_odd(bytes(payloads[start : reader.tell()])))
    return values


def _unpack_odd(packed: bytes) -> Any:
    """Arrays as map keys become tuples. What Python cannot hold at all stays as msgpack bytes."""
    try:
        return msgpack.unpackb(
            packed,
            strict_map_key=False,
            object_pairs_hook=lambda pairs: {_hashable(key): value for key, value in pairs},
        )
    except _UNDECODABLE:
        return packed


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def declared_count(payloads: Buffer) -> int:
    marker = payloads[0] if payloads else 0
    if marker >> 4 == 0x9:
        return marker & 0xF
    width = {0xDC: 2, 0xDD: 4}.get(marker, 0)
    return int.from_bytes(payloads[1 : 1 + width])


def _check_depth(body: bytes) -> None:
    reader = msgpack.Unpacker()
    reader.feed(_DEPTH_GAUGE + body)
    try:
        reader.skip()
    except msgpack.StackError:
        raise TooLarge(f"the payload nests past the limit of {PAYLOAD_DEPTH} levels") from None
