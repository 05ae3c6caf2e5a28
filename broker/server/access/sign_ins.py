"""One-time links, and the browser sessions that they and user keys open."""

from dataclasses import replace
from typing import Literal

from broker.server.access import keys, names
from broker.server.core.caller import Caller
from broker.server.store.base import Transaction
from station_protocol.errors import Forbidden, Unauthorized
from station_protocol.names import check_name
from station_protocol.participants import Author

Purpose = Literal["link", "session"]

LIFE_SECONDS: dict[Purpose, int] = {"link": 10 * 60, "session": 30 * 24 * 3600}
PER_PERSON = 32
"""Links, and sessions. One more ends the oldest."""

_REFUSALS: dict[Purpose, str] = {
    "link": "this sign-in link is unknown, used or expired; run `station ui` for a new one",
    "session": "this session has ended, or its key was revoked or rotated; sign in again",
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
    _add(tx, "link", link_digest, author, None, owner=True, now=now)


def redeem_link(tx: Transaction, link_digest: str, session_digest: str, now: int) -> None:
    caller = caller_of(tx, "link", link_digest, now)
    secret = tx.value("SELECT secret FROM sign_ins WHERE digest = ?", link_digest)
    remove(tx, link_digest)
    _add(tx, "session", session_digest, caller.author, secret, owner=caller.owner, now=now)


def redeem_key(tx: Transaction, key_digest: str, session_digest: str, now: int) -> None:
    author = keys.caller_of(tx, key_digest, now).author
    if author.kind != "human":
        raise Forbidden("an agent key cannot sign in; use a key made with --human, or `station ui`")
    _add(tx, "session", session_digest, author, key_digest, owner=False, now=now)


def caller_of(tx: Transaction, purpose: Purpose, digest: str, now: int) -> Caller:
    row = tx.one(
        """SELECT p.id, p.name, p.key_id, s.owner
        FROM sign_ins s JOIN participants p ON p.id = s.participant_id
        LEFT JOIN key_secrets k ON k.digest = s.secret
        WHERE s.digest = ? AND s.purpose = ? AND s.expires_at > ?
        AND (k.ends_at IS NULL OR k.ends_at > ?)""",
        *(digest, purpose, now, now),
    )
    if row is None:
        raise Unauthorized(_REFUSALS[purpose])
    participant_id, name, key_id, owner = row
    author = Author(participant_id, name, "human")
    caller = keys.caller_by_id(tx, key_id, now)
    return replace(caller, author=author, owner=bool(owner), secret_id=digest)


def end_with(tx: Transaction, secret_digest: str, participant_id: str, *, owner: bool) -> None:
    """Tie to a secret that is being replaced the links and sessions that came from it."""
    whose, value = ("owner", 1) if owner else ("owner = 0 AND participant_id", participant_id)
    tx.change(
        f"UPDATE sign_ins SET secret = ? WHERE secret IS NULL AND {whose} = ?", secret_digest, value
    )


def remove(tx: Transaction, digest: str) -> None:
    tx.change("DELETE FROM sign_ins WHERE digest = ?", digest)


def _add(
    tx: Transaction,
    purpose: Purpose,
    digest: str,
    author: Author,
    secret: str | None,
    *,
    owner: bool,
    now: int,
) -> None:
    tx.change("DELETE FROM sign_ins WHERE expires_at <= ?", now)
    sql = "SELECT digest FROM sign_ins WHERE participant_id = ? AND purpose = ?"
    for old in tx.column(f"{sql} ORDER BY expires_at DESC", author.id, purpose)[PER_PERSON - 1 :]:
        remove(tx, old)
    row = (digest, purpose, author.id, owner, now + LIFE_SECONDS[purpose] * 1000, secret)
    tx.change("INSERT INTO sign_ins VALUES (?, ?, ?, ?, ?, ?)", *row)
