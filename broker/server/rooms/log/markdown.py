"""The one parser of members' markdown, for the page, mentions and transcripts."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

_BRACKETS = 1000
_CELLS = 10_000
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_MARKS = re.compile(r"_+|\*+")
_WORD_CHARS = 200
_WORD_REST = re.compile(r"\S*")
_NAME_OR_PATH = re.compile(r"@_|/|_\.\w|__\w+__")
_GLOB_OR_PRODUCT = re.compile(r"/\*|\*/|[A-Za-z0-9=]\*+[A-Za-z0-9]")


def _literal_marks(state: StateInline, silent: bool) -> bool:
    """The marks in `@_spider_`, `src/__init__.py`, `src/**/*.py` and `2*3*4` are no emphasis."""
    src = state.src
    marks = _MARKS.match(src, state.pos, state.posMax)
    if marks is None:
        return False
    start, end = marks.span()
    if src[start] == "*":
        literal = _GLOB_OR_PRODUCT.search(src, max(start - 1, 0), end + 1)
    else:
        before = src[max(start - _WORD_CHARS, 0) : end].rsplit(maxsplit=1)[-1]
        literal = _NAME_OR_PATH.search(before + _WORD_REST.findall(src, end, end + _WORD_CHARS)[0])
    if not literal:
        return False
    if not silent:
        state.pending += marks[0]
    state.pos = end
    return True


_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_parser.disable("reference")  # A definition would show as nothing: words that only agents see.
_parser.validateLink = lambda url: _SAFE_LINK.match(url) is not None  # type: ignore[method-assign]
_parser.inline.ruler.before("emphasis", "literal_marks", _literal_marks)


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
