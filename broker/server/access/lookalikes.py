"""Reduces names to how they look, after the skeletons of Unicode TS 39."""

import functools
import unicodedata

from station_protocol.names import fold

# What the full table says of ASCII, so that most stations never load it.
_ASCII = str.maketrans({"0": "O", "1": "l", "I": "l", "m": "rn"})


def shapes(name: str) -> tuple[str, str]:
    """Names look alike if they share either. There are two because I is like both l and i."""
    as_written = _skeleton(unicodedata.normalize("NFKC", name))
    return _caseless(as_written), _caseless(_skeleton(fold(name)))


def _caseless(skeleton: str) -> str:
    return _skeleton(fold(skeleton))


def _skeleton(text: str) -> str:
    if text.isascii():
        return text.translate(_ASCII)
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).translate(_prototypes()))


@functools.cache
def _prototypes() -> dict[int, str]:
    from confusable_homoglyphs.confusables import confusables_data

    # The library lists each pair both ways, so a prototype is the side with more partners.
    def rank(text: str) -> tuple[int, int, bool, str]:
        return -len(confusables_data[text]), -len(bare(text)), not text.isascii(), text

    def bare(text: str) -> str:
        return text.replace("\u200e", "")  # It wraps right-to-left letters in direction marks.

    table = {}
    for text, partners in confusables_data.items():
        prototype = min(text, *(partner["c"] for partner in partners), key=rank)
        if prototype != text and len(bare(text)) == 1:
            table[ord(bare(text))] = bare(prototype)
    return table
