"""One-time links, and the browser sessions that they and user keys open."""

from typing import Literal

import msgspec

from broker.rooms.caller import Caller
from broker.station.access import keys, names
from broker.store.base import Transaction
from station_protocol.errors import Forbidden, Unauthorized
from station_protocol.grants import Grants
from station_protocol.names import check_name
from station_protocol.participants import Author

Purpose = Literal["link", "session"]

LIFE_SECONDS: dict[Purpose, int] = {"link": 10 * 60, "session": 30 * 24 * 3600}
PER_PERSON = 32
"""Links, and sessions. One more ends the oldest."""

_REFUSALS: dict[Purpose, str] = {
    "link": "this sign-in link is unknown, used or expired; run `station ui` for a new one",
    "session": "this session has ended; sign in again",
}


def create_link(tx: Transaction, name: str, link_digest: str, now: int) -> None:
    check_name(name)
    held = names.holder(tx, name)
    if held is None:
        author = names.bind(tx, Author(names.new_id(), name, "human"), keys.OWNER, "link", now)
    elif held.author.kind == "human":
        author = held.author
    else:
        raise names.taken(held)
    _add(tx, "link", link_digest, author, owner=True, now=now)


def redeem_link(tx: Transaction, link_digest: str, session_digest: str, now: int) -> None:
    caller = caller_of(tx, "link", link_digest, now)
    remove(tx, link_digest)
    _add(tx, "session", session_digest, caller.author, owner=caller.owner, now=now)


def redeem_key(tx: Transaction, key_digest: str, session_digest: str, now: int) -> None:
    author = keys.caller_of(tx, key_digest).author
    if author.kind != "human":
        raise Forbidden("an agent key cannot sign in; use a key made with --human, or `station ui`")
    _add(tx, "session", session_digest, author, owner=False, now=now)


def caller_of(tx: Transaction, purpose: Purpose, digest: str, now: int) -> Caller:
    row = tx.one(
        """SELECT p.id, p.name, k.id, k.grants, k.trusted, s.owner
        FROM sign_ins s
        JOIN participants p ON p.id = s.participant_id JOIN access_keys k ON k.id = p.key_id
        WHERE s.digest = ? AND s.purpose = ? AND s.expires_at > ?""",
        *(digest, purpose, now),
    )
    if row is None:
        raise Unauthorized(_REFUSALS[purpose])
    participant_id, name, key_id, grants, trusted, owner = row
    author = Author(participant_id, name, "human")
    return Caller(
        author, key_id, msgspec.json.decode(grants, type=Grants), bool(trusted), bool(owner)
    )


def remove(tx: Transaction, digest: str) -> None:
    tx.change("DELETE FROM sign_ins WHERE digest = ?", digest)


def _add(
    tx: Transaction, purpose: Purpose, digest: str, author: Author, *, owner: bool, now: int
) -> None:
    tx.change("DELETE FROM sign_ins WHERE expires_at <= ?", now)
    newest_first = tx.all(
        "SELECT digest FROM sign_ins WHERE participant_id = ? AND purpose = ? "
        "ORDER BY expires_at DESC",
        *(author.id, purpose),
    )
    for (old,) in newest_first[PER_PERSON - 1 :]:
        remove(tx, old)
    tx.change(
        "INSERT INTO sign_ins VALUES (?, ?, ?, ?, ?)",
        *(digest, purpose, author.id, owner, now + LIFE_SECONDS[purpose] * 1000),
    )
