"""Errors, as HTTP shows them."""

import logging

import msgspec
from starlette.responses import Response

from station_protocol.errors import StationError

log = logging.getLogger(__name__)

_HEADERS = {
    401: {"www-authenticate": 'Bearer realm="station"'},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
# The station's messages point to the library's calls.
_ROUTE_OF_CALL = {
    "agents()": "GET /api/v1/agents",
    "findings()": "GET /api/v1/rooms/{room}/findings",
    "lanes()": "GET /api/v1/rooms/{room}/lanes",
    "members()": "GET /api/v1/rooms/{room}/members",
    "put()": "POST /api/v1/artifacts",
    "rings()": "GET /api/v1/rings",
}


def as_station_error(error: Exception) -> StationError:
    if isinstance(error, StationError):
        return error
    log.error("a request failed", exc_info=error)
    return StationError("the station failed to answer; its log says why")


def error_json(error: StationError) -> bytes:
    message = error.message.encode(errors="backslashreplace").decode()
    for call, route in _ROUTE_OF_CALL.items():
        message = message.replace(f" {call} ", f" {route} ")
    return msgspec.json.encode({"error": {"code": error.code, "message": message, **error.details}})


def refusal(error: StationError) -> Response:
    status = error.http_status
    return Response(error_json(error) + b"\n", status, _HEADERS.get(status), "application/json")
