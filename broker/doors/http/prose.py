"""Markdown as a tree of plain values, from which the page builds nodes. It never makes HTML."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec
from linkify_it import LinkifyIt
from markdown_it.token import Token

from broker.server.rooms.log import markdown

_DEEPEST = 32
# A script without spaces sets a link right after a letter, and ends it with its own punctuation.
_UNSPACED_EDGE = re.compile(
    r"(?=[\u3000-\u303f\uff01-\uff0f\uff1a-\uff20])|(?<=[^\x00-\x7f])(?=https?://)"
)
_LEAVES = {"softbreak": "br", "hardbreak": "br", "hr": "hr"}


class Element(msgspec.Struct, omit_defaults=True):
    tag: str
    children: "list[Node]" = []
    href: str | None = None
    marker: str | None = None
    """The number of a list item, as it was typed."""


Node: TypeAlias = Element | str


class _TooDeep(Exception):
    pass


def parse(text: str) -> list[Node]:
    """What cannot be shown as markdown without a loss is shown as it was typed."""
    if (tokens := markdown.tokens(text)) is not None:
        with suppress(_TooDeep):
            return _tree(tokens, 0)
    return [Element("pre", [text])]


def _tree(tokens: Sequence[Token], depth: int) -> list[Node]:
    path = [Element("")]
    for token in tokens:
        if depth + len(path) > _DEEPEST:
            raise _TooDeep
        if token.hidden:
            continue
        if token.nesting > 0:
            href = token.attrGet("href")
            numbered = token.tag == "li" and token.info
            element = Element(
                token.tag,
                href=None if href is None else str(href),
                marker=token.info + token.markup if numbered else None,
            )
            path[-1].children.append(element)
            path.append(element)
        elif token.nesting < 0:
            path.pop()
        else:
            linked = any(element.tag == "a" for element in path)
            path[-1].children += _leaf(token, depth + len(path), linked)
    return path[0].children


def _leaf(token: Token, depth: int, linked: bool) -> Iterator[Node]:
    match token.type:
        case "inline":
            yield from _tree(token.children or [], depth)
        case "image":  # Fetching it would tell its host who reads, and when.
            label = f"[image: {token.content}]" if token.content else "[image]"
            source = str(token.attrGet("src"))
            yield label if linked or not source else Element("a", [label], href=source)
        case "code_inline":
            yield Element("code", [token.content])
        case "fence" | "code_block":
            yield Element("pre", [token.content.removesuffix("\n")])
        case leaf if leaf in _LEAVES:
            yield Element(_LEAVES[leaf])
        case _ if not linked and "://" in token.content:
            yield from _with_links(token.content)
        case _ if token.content:
            yield token.content


def _with_links(text: str) -> Iterator[Node]:
    # It keeps the state of its last search, so threads cannot share one.
    finder = LinkifyIt(options={"fuzzy_link": False, "fuzzy_email": False})
    piece_start = shown = 0
    for piece in _UNSPACED_EDGE.split(text):
        for link in finder.match(piece) or ():
            if link.schema in ("http:", "https:"):
                if before := text[shown : piece_start + link.index]:
                    yield before
                yield Element("a", [link.raw], href=link.raw)
                shown = piece_start + link.last_index
        piece_start += len(piece)
    if shown < len(text):
        yield text[shown:]
