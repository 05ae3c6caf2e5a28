"""Checks on the arguments of calls. A client runs them too, to refuse locally."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.topics import LOBBY, ROOM_PREFIX

ROOM_NAME_CHARS = 64
LANE_CHARS = 255
MAX_SEQ = 2**63 - 1

_ID = re.compile(r"[0-9a-f]{32}")
_SEQ = re.compile(r"#?[0-9]{1,19}")
_ROOM_NAME = re.compile(r"[\w-]+(?:\.[\w-]+){0,7}", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def room_topic(room: str, what: str = "room") -> str:
    """The topic of a room given by name or topic. The name `lobby` is the lobby's."""
    if type(room) is not str:
        require_str(room, what)
    return _topic_of(room)


@lru_cache(maxsize=1024)
def _topic_of(room: str) -> str:
    name = room.removeprefix(ROOM_PREFIX)
    if room == LOBBY or name == "lobby":
        return LOBBY
    if len(name) > ROOM_NAME_CHARS:
        raise TooLarge(f"a room's name may have {ROOM_NAME_CHARS} characters, not {len(name)}")
    shape = name
    if not name.isascii():
        name = unicodedata.normalize("NFC", name)
        shape = "".join("a" if unicodedata.category(c)[0] in "LMN" else c for c in name)
        if len(name.encode(errors="replace")) > 3 * ROOM_NAME_CHARS:
            raise TooLarge(f"a room's name may have {3 * ROOM_NAME_CHARS} bytes of UTF-8")
    if not _ROOM_NAME.fullmatch(shape):
        raise InvalidRequest(
            f"{room!r} cannot name a room; use letters, digits, - and _, with single dots between"
        )
    return ROOM_PREFIX + name


def room_name(topic: str) -> str:
    return "lobby" if topic == LOBBY else topic.removeprefix(ROOM_PREFIX)


def lane_path(lane: str) -> str:
    """A lane in its one spelling: `./src//api/` is `src/api`."""
    check_line(lane, "lane", LANE_CHARS)
    segments = [
        part for part in lane.strip().replace("\\", "/").split("/") if part not in ("", ".")
    ]
    if not segments or ".." in segments:
        raise InvalidRequest(f"lane {lane!r} must be a path without '..', such as 'src/api'")
    return unicodedata.normalize("NFC", "/".join(segments))


def entry_ref(given: str | int, what: str) -> str | int:
    """A `message_id` or a `seq`. Where all is text, a `seq` comes as `12` or `#12`."""
    if isinstance(given, str) and _ID.fullmatch(given.lower()):
        return given.lower()
    seq = int(given.lstrip("#")) if isinstance(given, str) and _SEQ.fullmatch(given) else given
    if type(seq) is int and 1 <= seq <= MAX_SEQ:
        return seq
    raise InvalidRequest(
        f"{what} must be a seq, like 12, or a message_id of 32 hex digits, not {given!r:.80}",
        argument=what,
    )


def check_text(text: str, what: str, max_bytes: int, *, blank: bool = False) -> None:
    require_str(text, what)
    try:
        size = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError as error:
        raise InvalidRequest(
            f"{what} holds a lone surrogate at position {error.start}; send valid Unicode",
            argument=what,
        ) from None
    if size > max_bytes:
        raise TooLarge(
            f"{what} is {size} bytes of UTF-8; the limit is {max_bytes} bytes. "
            "Shorten it, or put it in an artifact",
            argument=what,
        )
    if not blank and (not text or text.isspace()):
        raise InvalidRequest(f"{what} is empty; write something", argument=what)


def check_chars(text: str, what: str, max_chars: int, *, blank: bool = False) -> None:
    require_str(text, what)
    if len(text) > max_chars:
        raise TooLarge(
            f"{what} has {len(text)} characters; the limit is {max_chars} characters", argument=what
        )
    check_text(text, what, 4 * max_chars, blank=blank)


def check_line(text: str, what: str, max_chars: int, *, blank: bool = False) -> None:
    check_chars(text, what, max_chars, blank=blank)
    if _CONTROL.search(text):
        raise InvalidRequest(
            f"{what} holds a control character; it must be one line of plain text", argument=what
        )


def check_id(value: str | None, what: str) -> None:
    if value is not None and not (isinstance(value, str) and _ID.fullmatch(value)):
        raise InvalidRequest(
            f"{what} must be 32 lower-case hex digits, not {value!r:.80}", argument=what
        )


def check_whole(value: int | None, what: str, least: int = 0, most: int = MAX_SEQ) -> None:
    if value is not None and not (type(value) is int and least <= value <= most):
        raise InvalidRequest(
            f"{what} must be a whole number from {least} to {most}, not {value!r:.80}",
            argument=what,
        )


def check_seconds(value: float | None, what: str, most: float) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= most):
        raise InvalidRequest(
            f"{what} must be from 0 to {most:.0f} seconds, not {value!r:.80}", argument=what
        )


def check_timeout(value: float | None) -> None:
    """One below 0 has passed already. NaN would disorder all the timers of the event loop."""
    if value is not None and (not isinstance(value, int | float) or math.isnan(value)):
        raise InvalidRequest(f"timeout must be a number of seconds, or None, not {value!r:.80}")


def require_str(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise InvalidRequest(f"{what} must be a str, not {type(value).__name__}", argument=what)


def as_tuple(items: object) -> tuple[Any, ...]:
    """A lone item may stand for a list of one, and a string is never a list of characters."""
    if items is None:
        return ()
    if isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping):
        return tuple(items)
    return (items,)
