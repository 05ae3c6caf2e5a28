"""Finding the `@handles` of a text."""

import re
import unicodedata

from station_protocol.names import INNER_PUNCTUATION, is_name_char

_FENCE = re.compile(r"^[ \t>]*(`{3,}(?=[^`]*$)|~{3,})")
_TICKS = re.compile(r"`+")
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_URL = re.compile(r"://\S+")
# After one of these, an @ is inside an e-mail address, or escaped.
_AT = re.compile(r"(?<![A-Za-z0-9_@\\+=%])(?<![A-Za-z0-9][.-])@([^\s@]+)")
_DOMAIN = re.compile(r"\.[A-Za-z]{2,}$")


def handles(text: str) -> list[str]:
    """Each distinct one as typed, with its `@`, outside code, addresses and links."""
    found: dict[str, None] = {}
    for paragraph in _BLANK_LINE.split(_without_fences(text)):
        prose = _URL.sub(" ", _without_spans(paragraph))
        for match in _AT.finditer(prose):
            name = _name_at_start(match[1])
            # Scripts without spaces put a letter right before a mention, as an address does.
            glued = match.start() > 0 and prose[match.start() - 1].isalnum()
            if name and not (glued and _DOMAIN.search(name)):
                found[f"@{name}"] = None
    return list(found)


def is_spelt_plainly(handle: str) -> bool:
    """False if it hides an invisible character, and so must name nobody."""
    return all(map(is_name_char, handle[1:]))


def _name_at_start(word: str) -> str:
    end = next((at for at, char in enumerate(word) if not _continues(char)), len(word))
    return word[:end].rstrip(INNER_PUNCTUATION.replace("_", ""))


def _continues(char: str) -> bool:
    category = unicodedata.category(char)
    return char in INNER_PUNCTUATION or category[0] in "LMN" or category in ("Cf", "Cc")


def _without_fences(text: str) -> str:
    lines, fence = [], ""
    for line in text.split("\n"):
        marker = _FENCE.match(line)
        if not fence and marker:
            fence = marker[1]
        elif fence and marker and marker[1].startswith(fence):
            fence, line = "", ""
        lines.append("" if fence else line)
    return "\n".join(lines)


def _without_spans(text: str) -> str:
    """A run of backticks opens a span only if a run of the same length follows."""
    batches = list(_TICKS.finditer(text))
    last_of = {len(run[0]): run.start() for run in batches}
    parts, start, open_length = [], 0, 0
    for run in batches:
        length = len(run[0])
        if length == open_length:
            start, open_length = run.end(), 0
        elif not open_length and run.start() < last_of[length]:
            parts.append(text[start : run.start()])
            open_length = length
    return " ".join([*parts, text[start:]])
