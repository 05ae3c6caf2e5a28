"""Headers on events, requests and replies: a few short lines of text beside the payload."""

import re
from collections.abc import Mapping

from station_protocol.errors import InvalidRequest, TooLarge, TooMany
from station_protocol.frames import Headers
from station_protocol.limits import HEADER_BYTES, HEADERS

# HTTP's rules, so that a header means the same at every door.
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_UNFIT = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def check_headers(headers: Mapping[str, str] | None) -> Headers | None:
    """A copy that can no longer change, or None if there are none."""
    if headers is None:
        return None
    if not isinstance(headers, Mapping):
        raise InvalidRequest(f"headers are a dict of str to str, not {type(headers).__name__}")
    if len(headers) > HEADERS:
        raise TooMany(f"there are {len(headers)} headers; the limit is {HEADERS}")
    size = 0
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidRequest(f"{name!r:.80} cannot name a header; use letters, digits, - and _")
        if not isinstance(value, str) or _UNFIT.search(value):
            raise InvalidRequest(f"the header {name!r:.80} must be a str, on one line")
        size += len(name) + len(value.encode())
    if size > HEADER_BYTES:
        raise TooLarge(f"the headers are {size} bytes; the limit is {HEADER_BYTES} bytes")
    return dict(headers) or None
