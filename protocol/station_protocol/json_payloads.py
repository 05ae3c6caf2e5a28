"""A payload within JSON. Its `encoding` says how to get the very value back."""

import base64
import math
from typing import Any, Literal

import msgpack
import msgspec

from station_protocol.errors import InvalidRequest

Encoding = Literal["json", "utf-8", "base64", "msgpack"]


def to_json(payload: object) -> tuple[Any, Encoding]:
    if isinstance(payload, bytes):
        try:
            return payload.decode(), "utf-8"
        except UnicodeDecodeError:
            return base64.b64encode(payload).decode(), "base64"
    if fits_json(payload):
        return payload, "json"
    return base64.b64encode(msgpack.packb(payload)).decode(), "msgpack"


def from_json(value: Any, encoding: Encoding) -> object:
    if encoding == "json":
        return value
    if not isinstance(value, str):
        raise InvalidRequest(f"with the encoding {encoding!r}, a payload must be a string")
    try:
        data = value.encode() if encoding == "utf-8" else base64.b64decode(value, validate=True)
        return msgpack.unpackb(data, strict_map_key=False) if encoding == "msgpack" else data
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise InvalidRequest(f"the payload is not valid {encoding}: {error}") from None


def to_body(payload: object) -> bytes:
    """For a reader that knows no `encoding`: bytes and text as they are, all else as JSON.

    Within JSON, bytes become base64, NaN and infinities null, and a map's keys text.
    """
    if isinstance(payload, bytes | str):
        return payload.encode() if isinstance(payload, str) else payload
    try:
        return _encode(payload)
    except RecursionError:  # Only a client that ignores the limit on nesting can send this.
        return b"null"


def _as_text(value: object) -> object:
    """What is left is msgpack's timestamp, or a key of a type that JSON does not allow."""
    return value.to_unix() if isinstance(value, msgpack.Timestamp) else _encode(value).decode()


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_as_text)


def fits_json(value: Any) -> bool:
    try:
        return _fits(value)
    except RecursionError:
        return False


def _fits(value: Any) -> bool:
    if type(value) is list:
        return all(map(_fits, value))
    if type(value) is dict:
        return all(type(key) is str for key in value) and all(map(_fits, value.values()))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (str, int, bool)
