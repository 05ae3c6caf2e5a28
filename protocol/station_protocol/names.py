"""The spelling of the names of keys, nodes and people."""

import re
import unicodedata

from station_protocol.errors import InvalidRequest, TooLarge

NAME_CHARS = 64
SYSTEM_NAME = "station"
INNER_PUNCTUATION = "-_."
"""All that a name may hold besides letters, digits and their marks."""

# Letters and marks by category, which nevertheless draw nothing: joiners, fillers and selectors.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_ID = re.compile("[0-9a-f]{64}")


def fold(name: str) -> str:
    """The form in which two spellings of one name are equal."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def is_name_char(char: str) -> bool:
    if char in INNER_PUNCTUATION:
        return True
    return unicodedata.category(char)[0] in "LNM" and not _INVISIBLE.match(char)


def check_name(name: str) -> None:
    """Refuse a name that could not be read, or written after an @."""
    if not isinstance(name, str):
        raise InvalidRequest(f"a name must be a str, not {type(name).__name__}")
    if not name:
        raise InvalidRequest("the name is empty; choose one such as 'ada'")
    if len(name) > NAME_CHARS:
        raise TooLarge(f"the name has {len(name)} characters; the limit is {NAME_CHARS}")
    folded = fold(name)
    for char in name + folded:
        if not is_name_char(char):
            raise InvalidRequest(
                f"name {name!r} holds {_describe(char)}; use letters, digits, '-', '_' and '.'"
            )
    if not (folded[0].isalnum() or folded[0] == "_") or folded[-1] in "-.":
        raise InvalidRequest(f"name {name!r} must start and end with a letter, a digit or '_'")
    if folded == SYSTEM_NAME:
        raise InvalidRequest(f"the name {name!r} signs the station's own notes; choose another")
    if _ID.fullmatch(folded):
        raise InvalidRequest("a name of 64 hex digits would read as an id; choose another")


def _describe(char: str) -> str:
    if char.isspace():
        return f"a space (U+{ord(char):04X})"
    if char.isprintable() and not _INVISIBLE.match(char):
        return repr(char)
    return f"an invisible or control character (U+{ord(char):04X})"
