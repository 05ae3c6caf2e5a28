"""Makes a value of the reader's `type` from a plain payload."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect

from station_protocol.errors import InvalidPayload, InvalidRequest
from station_protocol.json_payloads import fits_json
from station_protocol.values import arrays

Convert = Callable[[Any], Any]

BINARY = (bytes, bytearray, memoryview)
CLASSES = 1024
"""How many classes are remembered."""
_REASON_CHARS = 500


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


def loaded(module: str, name: str) -> Any:
    """For `isinstance`: a class of a library, or no class at all if that is not loaded."""
    return getattr(sys.modules.get(module), name, ())


def base_model() -> Any:
    return loaded("pydantic.main", "BaseModel")


@lru_cache(CLASSES)
def field_names(kind: Any) -> tuple[str, ...] | None:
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
        return msgspec.convert(payload, kind, builtin_types=BINARY, dec_hook=_build)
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
        if issubclass(origin, loaded("numpy", "ndarray")):
            return partial(arrays.build_array, kind)
        if issubclass(origin, loaded("numpy", "generic")):
            return partial(arrays.build_scalar, origin)
        if issubclass(origin, base_model()):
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


_model_reader = lru_cache(CLASSES)(_pydantic_reader)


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


@lru_cache(CLASSES)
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
    elif isinstance(kind, type) and field_names(kind) is not None:
        inner += get_type_hints(kind, include_extras=True).values()
    for each in inner:
        yield from _parts(each, seen, deep)


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and not get_args(kind) and issubclass(kind, base_model())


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
