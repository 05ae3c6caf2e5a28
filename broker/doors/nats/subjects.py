"""Subjects as topics, and reply addresses as reply subjects."""

import re
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256

from station_protocol.errors import InvalidRequest, StationError
from station_protocol.grants import Grants
from station_protocol.topics import check_group, covers

INBOX_PREFIX = "_INBOX."
REPLY_PREFIX = f"{INBOX_PREFIX}_R."
"""Of a reply subject that stands in for the asker's. The rest is the reply address."""

OF_NATS = b" nats"
"""Ends the address of a NATS client's request. Before it stands its subject, if that is public."""

# A topic holds no * or >, so two of Unicode's noncharacters stand for them. A subject that has
# one of those itself gets a surrogate, for which it is refused.
_ESCAPED = str.maketrans("*>\ufdd0\ufdd1", "\ufdd0\ufdd1\udc80\udc80")
_UNESCAPED = str.maketrans("\ufdd0\ufdd1", "*>")
_needs_escape = re.compile("[*>\ufdd0\ufdd1]").search
_malformed = re.compile(r"^\.|\.\.|\.$|(^|\.)>\.").search


def to_topic(subject: str) -> str:
    return subject.translate(_ESCAPED) if _needs_escape(subject) else subject


def to_pattern(subject: str) -> str:
    return ".".join(each if each in "*>" else to_topic(each) for each in subject.split("."))


def to_subject(topic: str) -> str:
    return topic if topic.isascii() else topic.translate(_UNESCAPED)


def to_group(queue: str) -> str:
    """A queue may have any name."""
    try:
        check_group(queue)
    except StationError:
        return sha256(queue.encode(errors="surrogateescape")).hexdigest()
    return queue


def is_malformed(subject: str) -> bool:
    """Whether nats-server, too, would refuse a subscription to it."""
    return bool(_malformed(subject))


def reply_subject(address: bytes, responder: Grants) -> str:
    """The asker's own, if an ordinary publish to that is a way for this responder to answer."""
    public = address.removesuffix(OF_NATS).rpartition(b" ")[2] if address.endswith(OF_NATS) else b""
    topic = public.decode(errors="replace")
    if topic and any(covers(granted, topic) for granted in responder.publish):
        return to_subject(topic)
    return stand_in(address)


def stand_in(address: bytes) -> str:
    return REPLY_PREFIX + urlsafe_b64encode(address).decode()


def address_in(subject: str) -> bytes:
    try:
        return b64decode(subject.removeprefix(REPLY_PREFIX), b"-_", validate=True)
    except ValueError:
        raise InvalidRequest(f"subjects under {REPLY_PREFIX} are for replies alone") from None
