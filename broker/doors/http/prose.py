"""Markdown as a tree of plain values, from which the page builds nodes. It never makes HTML."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec
from markdown_it.token import Token

from broker.server.rooms.log import markdown

_DEEPEST = 32
_LEAVES = {"softbreak": "br", "hardbreak": "br", "hr": "hr"}


class Element(msgspec.Struct, omit_defaults=True):
    tag: str
    children: "list[Node]" = []
    href: str | None = None
    marker: str | None = None
    """The number of a list item, or the words after an opening fence, as typed."""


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
            closed = path.pop()
            if closed.href and not any(map(_shows, closed.children)):
                closed.children = [closed.href]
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
            yield Element(
                "pre", [token.content.removesuffix("\n")], marker=token.info.strip() or None
            )
        case leaf if leaf in _LEAVES:
            yield Element(_LEAVES[leaf])
        case "bare_link" if not linked:
            yield Element("a", [token.content], href=token.content)
        case _ if token.content:
            yield token.content


def _shows(node: Node) -> bool:
    return bool(node.strip()) if isinstance(node, str) else any(map(_shows, node.children))
