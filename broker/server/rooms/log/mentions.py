"""Finding the `@handles` of a text."""

import re
import unicodedata
from collections.abc import Iterator

from broker.server.rooms.log import markdown
from station_protocol.envelope import UNSPACED
from station_protocol.names import INNER_PUNCTUATION, NAME_CHARS, fold, is_name_char

# A bare link ends at a space, or at the punctuation of a script that has none.
_URL = re.compile(r"://[^\s|\u3000-\u303f\uff01-\uff0f\uff1a-\uff20]+")
# After one of these, an @ is inside an e-mail address.
_AT = re.compile(r"(?<![A-Za-z0-9_@\\+=%])(?<![A-Za-z0-9][.-])[@\uff20]([^\s@\uff20]+)")
_DOMAIN = re.compile(r"\.[A-Za-z]{2,}$")


def handles(text: str) -> list[str]:
    """Each distinct one as a reader sees it, with an `@`, outside code, addresses and links."""
    if "@" not in text and "\uff20" not in text:
        return []
    found: dict[str, None] = {}
    for piece in _prose(text):
        prose = _URL.sub(" ", piece)
        for match in _AT.finditer(prose):
            name = _name_at_start(match[1])
            # Scripts without spaces put a letter right before a mention, as an address does.
            glued = match.start() > 0 and prose[match.start() - 1].isalnum()
            if name and not (glued and _DOMAIN.search(name)):
                found[f"@{name}"] = None
    return list(found)


def readings(handle: str) -> list[str]:
    """The folded names that a handle may stand for, the longest first.

    In a script without spaces the sentence goes on right after the name. A handle that hides an
    invisible character names nobody.
    """
    name = handle[1 : NAME_CHARS + 2]
    if not all(map(is_name_char, name)):
        return []
    ends = {at for char in UNSPACED.finditer(name) for at in char.span() if at}
    return [fold(name[:end]) for end in sorted(ends | {len(name)}, reverse=True)]


def _prose(text: str) -> Iterator[str]:
    """The runs of text that a reader sees outside code."""
    tokens = markdown.tokens(text.replace("\\@", " "))
    if tokens is None:
        yield text
        return
    for token in tokens:
        yield from (each.content for each in token.children or () if each.type == "text")


def _name_at_start(word: str) -> str:
    end = next((at for at, char in enumerate(word) if not _continues(char)), len(word))
    return word[:end].rstrip(INNER_PUNCTUATION.replace("_", ""))


def _continues(char: str) -> bool:
    category = unicodedata.category(char)
    return char in INNER_PUNCTUATION or category[0] in "LMN" or category in ("Cf", "Cc")
