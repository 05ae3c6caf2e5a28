"""Makes a plain payload of a value, if it can be read back unchanged."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from station_protocol.errors import InvalidPayload, InvalidRequest
from station_protocol.values import arrays
from station_protocol.values.reading import (
    BINARY,
    CLASSES,
    Convert,
    base_model,
    converter,
    field_names,
    loaded,
)

_SCALARS = (str, int, float, bool, bytes, type(None))
_UNSET = object()


def to_plain(value: object) -> object:
    """For a value that msgpack does not know.

    Raises `TypeError` if it has no plain form, and `InvalidRequest` if that would alter it.
    """
    if isinstance(value, int):
        raise OverflowError("an integer must fit into 64 bits")
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, (loaded("numpy", "ndarray"), loaded("numpy", "generic"), base_model())):
        return _take_apart(value)
    plain = msgspec.to_builtins(value, builtin_types=BINARY, enc_hook=_take_apart)
    if change := _change(value, plain):
        raise _altered(value, change)
    return plain


def _take_apart(value: Any) -> object:
    if isinstance(value, loaded("numpy", "ndarray")):
        return arrays.plain_array(value)
    if isinstance(value, loaded("numpy", "generic")):
        return arrays.plain_scalar(value)
    if not isinstance(value, base_model()):
        raise TypeError(f"cannot send a value of the type {type(value).__name__}")
    changes = []
    # Python's form keeps bytes and arrays as they are. Some serializers run only for JSON.
    for mode in ("python", "json"):
        try:
            fields = value.model_dump(mode=mode, by_alias=True, round_trip=True, warnings=False)
            plain = msgspec.to_builtins(fields, builtin_types=BINARY, enc_hook=_take_field_apart)
        except (TypeError, ValueError) as error:
            changes.append(f": {error}")
            continue
        if not (change := _change(value, plain)):
            return plain
        changes.append(change)
    raise _altered(value, changes[0])


def _take_field_apart(value: object) -> object:
    """A model may also hold what only pydantic knows how to write, such as a URL."""
    with suppress(TypeError):
        return _take_apart(value)
    return sys.modules["pydantic_core"].to_jsonable_python(value)


def _altered(value: object, change: str) -> InvalidRequest:
    return InvalidRequest(
        f"not sent, as it would not be read the same: {type(value).__name__}{change}"
    )


def _change(value: object, plain: object) -> str | None:
    """Where and how a reader of the value's own class would get something else. It shows no value,
    since the one at fault is often a secret."""
    kind: Any = type(value)
    convert = _converter_of(kind)
    try:
        if convert is None:
            return None
        read = convert(msgspec.msgpack.decode(msgspec.msgpack.encode(plain)))
    except InvalidPayload as error:
        return f": {error}"
    return _difference(value, read)


@lru_cache(CLASSES)
def _converter_of(kind: type) -> Convert | None:
    """None for a class that is refused as a `type`, so that nobody can read it wrongly."""
    with suppress(InvalidRequest):
        return converter(kind)
    return None


def _difference(sent: Any, read: Any, generic: bool = False) -> str | None:
    """Not `==`, which a class may loosen, and which fails for NaN, arrays and ambiguous times.

    Within a `generic` class the reader's type parameters say what to make of a plain value.
    """
    kind = type(sent)
    if kind in _SCALARS and sent == read:
        return None
    if kind is type(read) and (fields := _fields(sent)) is not None:
        generic = bool(getattr(kind, "__parameters__", ()))
        theirs = _fields(read) or {}
        for name in fields | theirs:
            if change := _difference(fields.get(name, _UNSET), theirs.get(name, _UNSET), generic):
                return f".{name}{change}"
        return None
    if isinstance(sent, Mapping) and isinstance(read, Mapping) and sent.keys() == read.keys():
        pairs = [(each, read[key]) for key, each in sent.items()]
    elif _are_like_sequences(sent, read, generic):
        pairs = list(zip(sent, read, strict=True))
    elif _equal(sent, read):
        return None
    elif generic and not isinstance(sent, (*_SCALARS, list, tuple, dict)) and sent is not _UNSET:
        return _difference(to_plain(sent), read, generic)
    else:
        return _describe(sent, read)
    changes = (_difference(ours, theirs, generic) for ours, theirs in pairs)
    return next((f"[…]{change}" for change in changes if change), None)


def _are_like_sequences(sent: Any, read: Any, generic: bool) -> bool:
    if not (isinstance(sent, list | tuple) and isinstance(read, list | tuple)):
        return False
    return len(sent) == len(read) and (generic or isinstance(sent, list) == isinstance(read, list))


def _equal(sent: Any, read: Any) -> bool:
    array = loaded("numpy", "ndarray")
    if isinstance(sent, array) or isinstance(read, array):
        alike = isinstance(sent, array) and isinstance(read, array)
        return alike and arrays.plain_array(sent) == arrays.plain_array(read)
    if hasattr(sent, "fold") and hasattr(read, "fold"):  # Times: only the offset travels.
        return bool(sent.isoformat() == read.isoformat())
    return bool(sent == read or (sent != sent and read != read))


def _fields(value: Any) -> dict[str, Any] | None:
    """All that a record holds, whether or not it is written or compared."""
    if isinstance(value, base_model()):
        declared = {name: vars(value).get(name, _UNSET) for name in type(value).model_fields}
        return declared | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    kind: Any = type(value)
    if (names := field_names(kind)) is None:
        return None
    return {name: getattr(value, name, _UNSET) for name in names}


def _describe(sent: object, read: object) -> str:
    if hasattr(sent, "get_secret_value"):
        return (
            " is a secret, which would arrive as stars. To send it, give the field a serializer "
            "that returns get_secret_value()"
        )
    if type(sent) is type(read) or sent is _UNSET or read is _UNSET or read is None:
        return " is left out or changed on the way. Send a class or a dict without it"
    return (
        f" is a {type(sent).__name__} and would be read as a {type(read).__name__}. "
        "Annotate the field with the type that it holds"
    )
