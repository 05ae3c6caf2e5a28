"""Between Python's richer values and the plain ones that msgpack carries.

A value travels with no trace of its class, so that any language can read it, and only the reader's
`type` says what to make of it. NumPy and pydantic are looked up among the modules that the program
has loaded, and never imported here.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_args, get_origin

import msgspec
from msgspec import inspect

from station_protocol.errors import InvalidPayload, InvalidRequest
from station_protocol.json_payloads import fits_json

Convert = Callable[[Any], Any]

_BINARY = (bytes, bytearray, memoryview)
_REASON_CHARS = 500


def to_plain(value: object) -> object:
    """For a value that msgpack does not know. Raises `TypeError` if it has no plain form."""
    if isinstance(value, int):
        raise OverflowError("an integer must fit into 64 bits")
    return msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_take_apart)


def converter(kind: Any) -> Convert:
    """A function that makes a `kind` of a payload, or raises `InvalidPayload`."""
    _check_kind(kind)
    name = kind.__name__ if isinstance(kind, type) else repr(kind)

    def convert(payload: Any) -> Any:
        try:
            try:
                return msgspec.convert(payload, kind, builtin_types=_BINARY, dec_hook=_build)
            except msgspec.ValidationError as error:
                return _from_text(payload, kind, error)
        except Exception as error:  # The checks in a user's class may raise anything.
            reason = str(error)[:_REASON_CHARS] or type(error).__name__
            raise InvalidPayload.of(f"the payload does not fit {name}: {reason}", payload) from None

    return convert


def _check_kind(kind: Any) -> None:
    try:
        if isinstance(kind, str):
            raise TypeError("pass the class itself, not its name")
        described = inspect.type_info(kind)
        if isinstance(described, inspect.CustomType) and _builder(kind) is None:
            raise TypeError("make it a dataclass, a msgspec struct or a pydantic model")
    except (TypeError, NameError) as error:
        raise InvalidRequest(f"type={kind!r:.80} cannot be used: {error}") from None


def _from_text(payload: Any, kind: Any, misfit: Exception) -> Any:
    """Text or JSON in bytes is all that a NATS client, curl or a shell has to send."""
    if type(payload) is bytes and kind is str:
        return payload.decode()
    if type(payload) is bytes or (type(payload) is str and payload.lstrip()[:1] in ("{", "[")):
        try:
            return msgspec.json.decode(payload, type=kind, dec_hook=_build)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            pass
    raise misfit


def _loaded(module: str, name: str) -> Any:
    """For `isinstance`: a class of a library, or no class at all if that is not loaded."""
    return getattr(sys.modules.get(module), name, ())


def _take_apart(value: Any) -> object:
    if isinstance(value, _loaded("numpy", "ndarray")):
        return _array_as_map(value)
    if isinstance(value, _loaded("numpy", "generic")):
        is_plain = value.dtype.kind in "biuSU" or value.dtype.char in "efd"
        return value.item() if is_plain else _array_as_map(value)
    if isinstance(value, _loaded("pydantic.main", "BaseModel")):
        fields = value.model_dump(by_alias=True, round_trip=True)
        return msgspec.to_builtins(fields, builtin_types=_BINARY, enc_hook=_take_field_apart)
    raise TypeError(f"cannot send a value of the type {type(value).__name__}")


def _take_field_apart(value: object) -> object:
    """A model may also hold what only pydantic knows how to write, such as a URL."""
    with suppress(TypeError):
        return _take_apart(value)
    return sys.modules["pydantic_core"].to_jsonable_python(value)


def _array_as_map(array: Any) -> dict[str, object]:
    if array.dtype.hasobject or hasattr(array, "mask"):
        raise TypeError("an array cannot hold objects or have a mask; send its tolist()")
    dtype = sys.modules["numpy"].lib.format.dtype_to_descr(array.dtype)
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def _builder(kind: Any) -> Convert | None:
    origin = get_origin(kind) or kind
    if isinstance(origin, type):
        if issubclass(origin, _loaded("numpy", "ndarray")):
            return partial(_build_array, kind)
        if issubclass(origin, _loaded("numpy", "generic")):
            return partial(_build_scalar, origin)
        if issubclass(origin, _loaded("pydantic.main", "BaseModel")):
            return partial(_build_model, origin)
    return (lambda payload: payload) if kind is object else None


def _build(kind: Any, payload: Any) -> Any:
    """What no builder knows is passed on, for msgspec to refuse."""
    build = _builder(kind)
    return payload if build is None else build(payload)


def _build_model(model: Any, payload: Any) -> Any:
    try:
        return model.model_validate(payload, by_name=True)
    except ValueError as error:
        misfit: Any = error
    if fits_json(payload):  # A strict model takes a time or a UUID as text only from JSON.
        with suppress(ValueError):
            return model.model_validate_json(msgspec.json.encode(payload), by_name=True)
    problems = (f"{each['msg']} - at {list(each['loc'])}" for each in misfit.errors())
    raise ValueError("; ".join(problems))


def _build_array(kind: Any, payload: Any) -> Any:
    """`NDArray[np.float32]` also says which dtype it must have."""
    numpy = sys.modules["numpy"]
    (wanted,) = get_args(get_args(kind)[-1] if get_args(kind) else None) or (None,)
    wanted = wanted if isinstance(wanted, type) and wanted is not Any else numpy.generic
    if type(payload) is list:
        array = numpy.array(payload)
        if array.dtype.kind not in "biuf":
            raise ValueError("Expected an array of numbers")
        if not issubclass(array.dtype.type, wanted):
            array = _cast(array, wanted)
    else:
        array = _map_as_array(payload)
    if not issubclass(array.dtype.type, wanted):
        raise ValueError(f"Expected an array of {wanted.__name__}, got one of {array.dtype}")
    return array


def _build_scalar(kind: Any, payload: Any) -> Any:
    numpy = sys.modules["numpy"]
    is_plain = type(payload) in (bool, int, float, str, bytes)
    scalar = (_cast(numpy.array(payload), kind) if is_plain else _map_as_array(payload))[()]
    if not isinstance(scalar, kind):
        raise ValueError(f"Expected `{kind.__name__}`, got `{type(scalar).__name__}`")
    return scalar


def _cast(array: Any, kind: Any) -> Any:
    """Plain numbers have no dtype. They may be rounded to a float, and not otherwise changed."""
    numpy = sys.modules["numpy"]
    have, want = array.dtype.kind, numpy.dtype(kind).kind
    if have == want or not array.size or (have in "iu" and want in "iufc"):
        cast = array.astype(kind)
        if want in "fc" or (cast == array).all():
            return cast
    raise ValueError(f"Expected values that `{kind.__name__}` can hold")


class _Array(msgspec.Struct):
    dtype: str | list[Any]
    shape: list[int]
    data: bytes


def _map_as_array(payload: Any) -> Any:
    numpy, parts = sys.modules["numpy"], msgspec.convert(payload, _Array)
    dtype = numpy.lib.format.descr_to_dtype(parts.dtype)
    # `frombuffer` refuses objects. The copy is what makes the array writable.
    return numpy.frombuffer(bytearray(parts.data), dtype).reshape(parts.shape)
