"""Markdown as a tree of plain values, from which the page builds nodes. It never makes HTML."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import msgspec
from markdown_it.token import Token

from broker.rooms import markdown

_DEEPEST = 32
_BARE_LINK = re.compile(r"""(https?://[^\s<>"]*[^\s<>".,:;!?')\]}*_])""")
_LEAVES = {"softbreak": "br", "hardbreak": "br", "hr": "hr"}


class Element(msgspec.Struct, omit_defaults=True):
    tag: str
    children: "list[Node]" = []
    href: str | None = None
    start: int | None = None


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
            href, start = token.attrGet("href"), token.attrGet("start")
            element = Element(
                token.tag,
                href=None if href is None else str(href),
                start=None if start is None else int(start),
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
        case _:
            parts = [token.content] if linked else _BARE_LINK.split(token.content)
            for at, part in enumerate(parts):
                if part:
                    yield Element("a", [part], href=part) if at % 2 else part
