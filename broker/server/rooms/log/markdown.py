"""The one parser of members' markdown, for the page, mentions and transcripts."""

import re
from collections import Counter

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

_PATH = re.compile(r"\\[^*_`~\[\]|]|[A-Za-z]:\\")
_SCHEME = re.compile(r"(?<![A-Za-z0-9])https?$", re.IGNORECASE)
# A script without spaces ends a link with its own punctuation.
_LINK_STOP = re.compile(r'[][(){}\s<>`"|\u3000-\u303f\uff01-\uff0f\uff1a-\uff20]')
_LINK_CHARS = 8003
_PAIRS = {")": "(", "]": "[", "}": "{"}
_SYNTAX = re.compile(r"[\s*_`~#>=|:!.()<\[\]\\+\x00-]")


def _bare_link(state: StateInline, silent: bool) -> bool:
    """Taken in one piece, so that no mark within it changes it. Its closing brackets pair up."""
    src, start = state.src, state.pos
    if silent or not src.startswith("://", start, state.posMax):
        return False
    if not (scheme := _SCHEME.search(state.pending[-6:])):
        return False
    depth, end = Counter[str](), min(state.posMax, start + _LINK_CHARS)
    for stop in _LINK_STOP.finditer(src, start, end):
        depth[char := stop[0]] += 1
        closes = char in _PAIRS and depth[char] <= depth[_PAIRS[char]]
        if not (closes or char in _PAIRS.values()):
            end = stop.start()
            break
    link = src[start:end].rstrip(".,:;!?*_~'”»…")
    if link == "://":
        return False
    state.pending = state.pending.removesuffix(scheme[0])
    state.push("bare_link", "a", 0).content = scheme[0] + link
    state.pos += len(link)
    return True


def _literal_backslash(state: StateInline, silent: bool) -> bool:
    """A backslash goes only where it disarms a mark, and never in a path or a regex."""
    src, at = state.src, state.pos
    if src[at] != "\\":
        return False
    word = _word_around(src, at, at + 1)
    if not (_PATH.search(word) or word.endswith("\\")):
        return False
    end = at + 1 + (src[at + 1 : min(at + 2, state.posMax)] in ("*", "_", "~", "[", "]"))
    if not silent:
        state.pending += src[at:end]
    state.pos = end
    return True


def _word_around(src: str, start: int, end: int) -> str:
    before = src[max(start - _WORD_CHARS, 0) : end].rsplit(maxsplit=1)[-1]
    return before + str(_WORD_REST.findall(src, end, end + _WORD_CHARS)[0])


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
        literal = _NAME_OR_PATH.search(_word_around(src, start, end))
    if not literal:
        return False
    if not silent:
        state.pending += marks[0]
    state.pos = end
    return True


_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_parser.disable(["reference", "entity"])  # Both would show other words than agents read.
_parser.normalizeLink = _parser.normalizeLinkText = lambda url: url  # type: ignore[method-assign,assignment]
_parser.validateLink = lambda url: _SAFE_LINK.match(url) is not None  # type: ignore[method-assign]
_parser.inline.ruler.before("emphasis", "literal_marks", _literal_marks)
_parser.inline.ruler.before("escape", "literal_backslash", _literal_backslash)
_parser.inline.ruler.before("escape", "bare_link", _bare_link)


def tokens(text: str) -> list[Token] | None:
    """None for a text that cannot be parsed quickly and whole, which is then taken as typed."""
    if _is_costly(text):
        return None
    found = _parser.parse(text)
    # The parser drops a row's spare cells, a link's title, and what nests too deeply.
    shown = (
        f"{each.content}{each.info}{each.attrs.get('href', '')}{each.attrs.get('src', '')}"
        for token in found
        for each in token.children or (token,)
    )
    return None if Counter(_SYNTAX.sub("", text)) - Counter("".join(shown)) else found


def _is_costly(text: str) -> bool:
    """The parser looks far ahead from each bracket, and pads every row of a table to its width."""
    lines = text.splitlines()
    widest = max((line.count("|") for line in lines), default=0)
    return text.count("[") > _BRACKETS or widest * len(lines) > _CELLS
