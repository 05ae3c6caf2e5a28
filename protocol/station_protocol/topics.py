"""Topics and patterns: dot-separated tokens, where `*` is one token and a final `>` is the rest."""

import re
from itertools import zip_longest

from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.limits import TOPIC_BYTES, TOPIC_TOKENS

LOBBY = "agents.lobby"
ROOM_PREFIX = "agents.room."

_UNFIT = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_topic(topic: str) -> None:
    """Refuse what cannot be published to."""
    _tokens(topic, "topic")
    if "*" in topic or ">" in topic:
        raise InvalidRequest(f"topic {topic!r} holds a wildcard; only subscriptions may use * or >")


def check_pattern(pattern: str) -> None:
    """Refuse what cannot be subscribed to."""
    tokens = _tokens(pattern, "pattern")
    if any(len(token) > 1 and ("*" in token or ">" in token) for token in tokens):
        raise InvalidRequest(f"pattern {pattern!r}: * and > must each be a whole token")
    if ">" in tokens[:-1]:
        raise InvalidRequest(f"pattern {pattern!r}: > may only be the last token")


def check_group(group: str) -> None:
    """Refuse a queue group's name unless it is spelt like a topic."""
    _tokens(group, "group")


def covers(pattern: str, other: str) -> bool:
    """Whether `pattern` matches the topic `other`, or all that the pattern `other` matches."""
    ours, theirs = pattern.split("."), other.split(".")
    for mine, token in zip(ours, theirs, strict=False):
        if mine == ">":
            return True
        if token == ">" or mine not in ("*", token):
            return False
    return len(ours) == len(theirs)


def overlap(one: str, other: str) -> str | None:
    """The pattern of the topics that both match, or None if there are none."""
    ours, theirs = one.split("."), other.split(".")
    shared: list[str] = []
    for place, (mine, token) in enumerate(zip_longest(ours, theirs)):
        if mine is None or token is None:
            return None
        if ">" in (mine, token):
            return ".".join(shared + (theirs if mine == ">" else ours)[place:])
        if mine != token and "*" not in (mine, token):
            return None
        shared.append(token if mine == "*" else mine)
    return ".".join(shared)


def is_room(topic: str) -> bool:
    """Whether the topic belongs to rooms, so that only the station may publish to it."""
    return topic == LOBBY or topic.startswith(ROOM_PREFIX)


def _tokens(text: str, what: str) -> list[str]:
    if not isinstance(text, str):
        raise InvalidRequest(f"a {what} must be a str, not {type(text).__name__}")
    size = len(text.encode(errors="replace"))
    if size > TOPIC_BYTES:
        raise TooLarge(f"the {what} is {size} bytes; the limit is {TOPIC_BYTES} bytes")
    if _UNFIT.search(text):
        raise InvalidRequest(f"{what} {text!r} holds a space or a control character")
    tokens = text.split(".")
    if "" in tokens:
        raise InvalidRequest(f"{what} {text!r} has an empty token; write it like 'sensors.a.temp'")
    if len(tokens) > TOPIC_TOKENS:
        raise TooLarge(f"the {what} has {len(tokens)} tokens; the limit is {TOPIC_TOKENS} tokens")
    return tokens
