"""A value of each frame and operation, made from its declaration, so that none is left out."""

from random import Random
from typing import Any, get_args

import msgspec
from msgspec import inspect

import broker.server.backend  # noqa: F401  (declares every operation)
from station_protocol.envelope import KINDS
from station_protocol.frames import Frame
from station_protocol.operations.base import OPERATIONS as OPERATIONS
from station_protocol.runs import join_payloads

ROOM = "fuzz"

_NUMBERS = (0, 1, 1, 2, 3, 50, 200, 2**31, 2**63 - 1)
_TEXTS = ("a", "a.b", "a.*", ">", "", " ", "\0", "é\u200b", "@ada", "a" * 300, "%_\\'")
_LIKELY: dict[str, tuple[Any, ...]] = {
    "room": (ROOM, ROOM, ROOM, "lobby"),
    "kind": tuple(KINDS),
    "op": tuple(OPERATIONS),
    "who": ("local", "ada"),
    "verdict": ("approve", "request_changes", "comment"),
    "commit": ("abc1234", "f" * 40),
    "lane": ("src", "src/api", "../x"),
    "emoji": ("👍",),
    "sha256": ("a" * 64,),
    "payloads": (join_payloads([1]), join_payloads([b"a", None])),
    "versions": ([1],),
}


class Sampler:
    """`ids` are the message ids that the station is known to have."""

    def __init__(self, chance: Random) -> None:
        self.ids = ["a" * 32]
        self._chance = chance

    def fields(self, kind: type) -> dict[str, Any]:
        """Plain values of the right types, for the fields that are needed and some others."""
        return self._fields(inspect.type_info(kind), everything=kind in get_args(Frame))

    def _fields(self, info: Any, *, everything: bool = False) -> dict[str, Any]:
        return {
            field.encode_name: self._value(field.type, field.name)
            for field in info.fields
            if everything or field.required or self._chance.random() < 0.2
        }

    def _value(self, info: inspect.Type, name: str) -> Any:
        pick, usual = self._chance.choice, self._chance.random() < 0.85
        if name in _LIKELY and usual and not isinstance(info, inspect.LiteralType):
            return pick(_LIKELY[name])
        match info:
            case inspect.Metadata():
                return self._value(info.type, name)
            case inspect.UnionType():
                return self._value(pick(info.types), name)
            case inspect.LiteralType():
                return pick(info.values)
            case inspect.StructType():
                return self._fields(info)
            case inspect.TupleType():
                return [self._value(each, "") for each in info.item_types]
            case inspect.ListType() | inspect.VarTupleType():
                length = min(pick((1, 1, 2, 20)), info.max_length or 20)
                return [self._value(info.item_type, "") for _ in range(length)]
            case inspect.StrType():
                is_id = name.endswith("id") or name in ("in_reply_to", "ring", "finding")
                return pick(self.ids) if is_id and usual else pick(_TEXTS)[: info.max_length]
            case inspect.BytesType() | inspect.MemoryViewType():
                return self._chance.randbytes(pick((0, 1, 16, 32, 64)))
            case inspect.IntType():
                return pick(_NUMBERS)
            case inspect.FloatType():
                return pick((0.001, 0.01, 0.01, 0, -1, 1e300, float("nan"), float("inf")))
            case inspect.BoolType():
                return pick((False, True))
            case inspect.NoneType():
                return None
        return {}


def sample_frames() -> list[Any]:
    return _samples(list(get_args(Frame)))


def sample_operations() -> list[Any]:
    return _samples(list(OPERATIONS.values()))


def _samples(kinds: list[type]) -> list[Any]:
    sampler = Sampler(Random(0))
    found: list[Any] = []
    for kind in kinds:
        fields = sampler.fields(kind)
        tag = kind.__struct_config__.tag  # type: ignore[attr-defined]
        plain = fields if tag is None else [tag, *fields.values()]
        found.append(msgspec.msgpack.decode(msgspec.msgpack.encode(plain), type=kind))
    return found
