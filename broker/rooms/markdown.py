"""The one parser of members' markdown, for the page and for mentions."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

_BRACKETS = 1000
_CELLS = 10_000
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_UNDERSCORED_HANDLE = re.compile(r"@_\w*")


def _handle(state: StateInline, silent: bool) -> bool:
    """The underscores of `@_spider_` are a name's, and no emphasis."""
    found = _UNDERSCORED_HANDLE.match(state.src, state.pos, state.posMax)
    if found is None:
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_parser.disable("reference")  # A definition would show as nothing: words that only agents see.
_parser.validateLink = lambda url: _SAFE_LINK.match(url) is not None  # type: ignore[method-assign]
_parser.inline.ruler.before("emphasis", "handle", _handle)


def tokens(text: str) -> list[Token] | None:
    """None for a text that cannot be parsed quickly and whole, which is then taken as typed."""
    if _is_costly(text):
        return None
    found = _parser.parse(text)
    # At its own limit of nesting the parser skips text.
    every = (each for token in found for each in (token, *(token.children or ())))
    return None if any(each.level >= _parser.options.maxNesting - 1 for each in every) else found


def _is_costly(text: str) -> bool:
    """The parser looks far ahead from each bracket, and pads every row of a table to its width."""
    lines = text.splitlines()
    widest = max((line.count("|") for line in lines), default=0)
    return text.count("[") > _BRACKETS or widest * len(lines) > _CELLS
