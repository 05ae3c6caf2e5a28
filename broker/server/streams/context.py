"""What each rule of streams is given, and the announcements that rules make."""

import secrets
from dataclasses import dataclass

from broker.server.core.caller import Caller
from broker.server.store.base import Transaction

CHANGED = "streams.changed"
"""The subject is a stream that grew or went. The runs that were appended to it come along."""
FREED = "streams.freed"
"""The subject is a stream, a space, and a group whose jobs are due sooner than they were."""
CLAIMED = "streams.claimed"
"""The subject is a stream whose patterns changed."""


@dataclass(slots=True)
class Context:
    """Who acts, when (unix ms), in which transaction, and in which history of the store."""

    tx: Transaction
    caller: Caller
    now: int
    epoch: str


def fresh_number() -> int:
    """Random, so that no restored store can give an id a second meaning."""
    return secrets.randbits(62)


def scope_of(stream: str) -> str:
    return f"stream {stream}"
