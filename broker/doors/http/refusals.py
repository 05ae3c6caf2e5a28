"""Errors, as HTTP shows them."""

import logging

import msgspec
from starlette.responses import Response

from station_protocol.cures import reworded
from station_protocol.errors import StationError

log = logging.getLogger(__name__)

_HEADERS = {
    401: {"www-authenticate": 'Bearer realm="station"'},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
ROUTE_OF: dict[str, str] = {}
"""How to call each operation, for the cure of a refusal. A route enters itself as it is made."""


def as_station_error(error: Exception) -> StationError:
    if isinstance(error, StationError):
        return error
    log.error("a request failed", exc_info=error)
    return StationError("the station failed to answer; its log says why")


def error_json(error: StationError) -> bytes:
    message = reworded(error, ROUTE_OF, {}).message.encode(errors="backslashreplace").decode()
    return msgspec.json.encode({"error": {"code": error.code, "message": message, **error.details}})


def refusal(error: StationError) -> Response:
    status = error.http_status
    return Response(error_json(error) + b"\n", status, _HEADERS.get(status), "application/json")
