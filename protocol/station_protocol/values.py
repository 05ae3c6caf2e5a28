"""Between Python's richer values and the plain ones that msgpack carries.

A value travels with no trace of its class, so that any language can read it, and only the reader's
`type` says what to make of it. A class can hide, rename or rewrite its fields in endless ways, so
the sender reads each value back as its reader would, and refuses one that comes out changed.

NumPy and pydantic are looked up among the modules that the program has loaded, and never imported.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect

from station_protocol import arrays
from station_protocol.errors import InvalidPayload, InvalidRequest
from station_protocol.json_payloads import fits_json

_SCALARS = (str, int, float, bool, bytes, type(None))
_UNSET = object()

Convert = Callable[[Any], Any]

_BINARY = (bytes, bytearray, memoryview)
_CLASSES = 1024
"""How many classes are remembered."""
_REASON_CHARS = 500


# Sending


def to_plain(value: object) -> object:
    """For a value that msgpack does not know.

    Raises `TypeError` if it has no plain form, and `InvalidRequest` if that would alter it.
    """
    if isinstance(value, int):
        raise OverflowError("an integer must fit into 64 bits")
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, (_loaded("numpy", "ndarray"), _loaded("numpy", "generic"), _base_model())):
        return _take_apart(value)
    plain = msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_take_apart)
    if change := _change(value, plain):
        raise _altered(value, change)
    return plain


def _take_apart(value: Any) -> object:
    if isinstance(value, _loaded("numpy", "ndarray")):
        return arrays.plain_array(value)
    if isinstance(value, _loaded("numpy", "generic")):
        return arrays.plain_scalar(value)
    if not isinstance(value, _base_model()):
        raise TypeError(f"cannot send a value of the type {type(value).__name__}")
    changes = []
    # Python's form keeps bytes and arrays as they are. Some serializers run only for JSON.
    for mode in ("python", "json"):
        try:
            fields = value.model_dump(mode=mode, by_alias=True, round_trip=True, warnings=False)
            plain = msgspec.to_builtins(fields, builtin_types=_BINARY, enc_hook=_take_field_apart)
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


@lru_cache(_CLASSES)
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
    array = _loaded("numpy", "ndarray")
    if isinstance(sent, array) or isinstance(read, array):
        alike = isinstance(sent, array) and isinstance(read, array)
        return alike and arrays.plain_array(sent) == arrays.plain_array(read)
    if hasattr(sent, "fold") and hasattr(read, "fold"):  # Times: only the offset travels.
        return bool(sent.isoformat() == read.isoformat())
    return bool(sent == read or (sent != sent and read != read))


def _fields(value: Any) -> dict[str, Any] | None:
    """All that a record holds, whether or not it is written or compared."""
    if isinstance(value, _base_model()):
        declared = {name: vars(value).get(name, _UNSET) for name in type(value).model_fields}
        return declared | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    kind: Any = type(value)
    if (names := _field_names(kind)) is None:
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


# Reading


def converter(kind: Any) -> Convert:
    """A function that makes a `kind` of a payload, or raises `InvalidPayload`."""
    name = kind.__name__ if isinstance(kind, type) else repr(kind)
    try:
        build = _reader(kind)
    except (TypeError, NameError) as error:
        raise InvalidRequest(f"type={kind!r:.80} cannot be used: {error}") from None

    def convert(payload: Any) -> Any:
        try:
            return build(payload)
        except Exception as error:  # The checks in a user's class may raise anything.
            reason = str(error)[:_REASON_CHARS] or type(error).__name__
            raise InvalidPayload.of(f"the payload does not fit {name}: {reason}", payload) from None

    return convert


def _loaded(module: str, name: str) -> Any:
    """For `isinstance`: a class of a library, or no class at all if that is not loaded."""
    return getattr(sys.modules.get(module), name, ())


def _base_model() -> Any:
    return _loaded("pydantic.main", "BaseModel")


@lru_cache(_CLASSES)
def _field_names(kind: Any) -> tuple[str, ...] | None:
    if issubclass(kind, msgspec.Struct):
        return tuple(kind.__struct_fields__)
    if dataclasses.is_dataclass(kind):
        return tuple(each.name for each in dataclasses.fields(kind))
    attributes = getattr(kind, "__attrs_attrs__", None)
    return None if attributes is None else tuple(each.name for each in attributes)


def _reader(kind: Any) -> Convert:
    if isinstance(kind, str):
        raise TypeError("pass the class itself, not its name")
    try:
        described = inspect.type_info(kind)
    except TypeError:
        if not _models_in(kind):
            raise
        _check_unions(kind)
        try:
            return _pydantic_reader(kind)
        except sys.modules["pydantic"].PydanticUserError as error:
            raise TypeError(error.message) from None
    if isinstance(described, inspect.CustomType) and _builder(described.cls) is None:
        raise TypeError("make it a dataclass, a msgspec struct or a pydantic model")
    return partial(_read, kind)


def _read(kind: Any, payload: Any) -> Any:
    try:
        return msgspec.convert(payload, kind, builtin_types=_BINARY, dec_hook=_build)
    except msgspec.ValidationError:
        if type(payload) is bytes and kind is str:
            return payload.decode()
        if _may_be_json(payload):
            try:
                return msgspec.json.decode(payload, type=kind, dec_hook=_build)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                pass
        raise


def _may_be_json(payload: Any) -> bool:
    """Text or JSON in bytes is all that a NATS client, curl or a shell has to send."""
    return type(payload) is bytes or (type(payload) is str and payload.lstrip()[:1] in ("{", "["))


def _builder(kind: Any) -> Convert | None:
    origin = get_origin(kind) or kind
    if isinstance(origin, type):
        if issubclass(origin, _loaded("numpy", "ndarray")):
            return partial(arrays.build_array, kind)
        if issubclass(origin, _loaded("numpy", "generic")):
            return partial(arrays.build_scalar, origin)
        if issubclass(origin, _base_model()):
            return _model_reader(origin)
    return (lambda payload: payload) if kind is object else None


def _build(kind: Any, payload: Any) -> Any:
    """What no builder knows is passed on, for msgspec to refuse."""
    build = _builder(kind)
    return payload if build is None else build(payload)


def _pydantic_reader(kind: Any) -> Convert:
    fields = (each for model in _models_in(kind, deep=True) for each in _sent_fields(model).items())
    renamed = kind if any(sent != read for sent, (read, _) in fields) else None
    return partial(_read_with_pydantic, sys.modules["pydantic"].TypeAdapter(kind), renamed)


_model_reader = lru_cache(_CLASSES)(_pydantic_reader)


def _read_with_pydantic(adapter: Any, renamed: Any, payload: Any) -> Any:
    fields = payload if renamed is None else _under_names(renamed, payload)
    try:
        return adapter.validate_python(fields, by_alias=True, by_name=True)
    except ValueError as error:
        misfit: Any = error
    # A strict model takes a time or a UUID as text only from JSON.
    texts = [msgspec.json.encode(fields)] if fits_json(fields) else []
    for text in texts + [payload] * _may_be_json(payload):
        with suppress(ValueError):
            return adapter.validate_json(text, by_alias=True, by_name=True)
    raise ValueError(
        "; ".join(f"{each['msg']} - at {list(each['loc'])}" for each in misfit.errors())
    )


def _under_names(kind: Any, payload: Any) -> Any:
    """A field is sent under its serialization alias, which pydantic itself does not read."""
    if type(payload) not in (list, dict) or not (models := _models_in(kind)):
        return payload
    if type(payload) is list:
        return [_under_names(kind, each) for each in payload]
    model = max(models, key=lambda each: len(_sent_fields(each).keys() & payload.keys()))
    if (fields := _sent_fields(model)).keys() - payload.keys() == fields.keys():
        root = model.model_fields.get("root")  # A map of models, or a model that is one.
        inner = root.annotation if root and model is kind else kind
        return {key: _under_names(inner, each) for key, each in payload.items()}
    named = {}
    for key, each in payload.items():
        name, annotation = fields.get(key, (key, None))
        named[name] = _under_names(annotation, each)
    return named


@lru_cache(_CLASSES)
def _sent_fields(model: Any) -> dict[str, tuple[str, Any]]:
    """By the key under which each is sent: the key that pydantic reads, and the field's type."""
    fields = {}
    for name, field in model.model_fields.items():
        read = field.validation_alias if isinstance(field.validation_alias, str) else name
        fields[field.serialization_alias or name] = (read, field.annotation)
    return fields


def _parts(kind: Any, seen: list[Any], deep: bool = False) -> Iterator[Any]:
    """A type and those that it is made of: down to pydantic's models, or `deep` through them."""
    if kind in seen:
        return
    seen.append(kind)
    yield kind
    inner = [*get_args(kind), getattr(kind, "__value__", None)]  # As a `type` statement has it.
    if deep and _is_model(kind):
        inner += [field.annotation for field in kind.model_fields.values()]
    elif isinstance(kind, type) and _field_names(kind) is not None:
        inner += get_type_hints(kind, include_extras=True).values()
    for each in inner:
        yield from _parts(each, seen, deep)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and not get_args(kind) and issubclass(kind, _base_model())


def _models_in(kind: Any, deep: bool = False) -> list[Any]:
    return list(filter(_is_model, _parts(kind, [], deep)))


def _check_unions(kind: Any) -> None:
    """Pydantic would pick the first member that fits, which need not be the one that was sent."""
    parts = list(_parts(kind, []))
    told_apart = [
        get_args(each)[0]
        for each in parts
        if any(getattr(note, "discriminator", None) for note in getattr(each, "__metadata__", ()))
    ]
    for union in parts:
        if get_origin(union) in (Union, UnionType) and union not in told_apart:
            models = list(filter(_is_model, get_args(union)))
            if len(models) > 1 and not any(
                _tells_apart(name, models) for name in models[0].model_fields
            ):
                raise TypeError("give its models a Literal field that tells them apart")


def _tells_apart(name: str, models: list[Any]) -> bool:
    kinds = [getattr(model.model_fields.get(name), "annotation", None) for model in models]
    tags = [tag for each in kinds for tag in get_args(each)]
    return all(get_origin(each) is Literal for each in kinds) and len(set(tags)) == len(tags)
