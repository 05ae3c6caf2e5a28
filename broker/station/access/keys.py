"""Access keys. Only the digests of their secrets are stored."""

import secrets
from dataclasses import replace

import msgspec

from broker.rooms.caller import Caller
from broker.station.access import names
from broker.store.base import Transaction
from station_protocol.errors import Forbidden, InvalidRequest, NotFound, TooMany, Unauthorized
from station_protocol.grants import Grants
from station_protocol.names import check_name, fold
from station_protocol.operations.admin import CreateKey, KeyInfo
from station_protocol.participants import Author
from station_protocol.topics import check_pattern

LOCAL = "local"
OWNER = "owner"
"""The first two keys, whose names are also their ids."""

PATTERNS_PER_KEY = 256

_grants = msgspec.json.Decoder(Grants)


def caller_of(tx: Transaction, secret_digest: str) -> Caller:
    """The key's own participant."""
    row = tx.one(
        """SELECT k.id, k.participant_id, k.name, k.human, k.trusted, k.grants, k.revoked_at
        FROM key_secrets s JOIN access_keys k ON k.id = s.key_id WHERE s.digest = ?""",
        secret_digest,
    )
    if row is None:
        raise Unauthorized(
            "this key is unknown to the station; check the URL, "
            "or have the owner run `station keys create`"
        )
    key_id, participant_id, name, human, trusted, grants, revoked_at = row
    if revoked_at is not None:
        raise Unauthorized(f"the key {name!r} was revoked; ask the station's owner for a new one")
    author = Author(participant_id, name, "human" if human else "agent")
    return Caller(author, key_id, _grants.decode(grants), bool(trusted), key_id == OWNER)


def speaker(
    tx: Transaction, secret_digest: str, name: str | None, identity: bytes | None, now: int | None
) -> Caller | None:
    """Who a key and a name stand for. A new name is bound with `now`, and else gives None."""
    caller = caller_of(tx, secret_digest)
    if name is None:
        return caller
    if caller.author.kind == "human":
        raise Forbidden(
            f"a user key speaks only as {caller.author.name!r}; give no name, or use an agent key"
        )
    check_name(name)
    if now is None:
        author = names.recognise(tx, name, caller.key_id, identity)
    else:
        author = names.claim(tx, name, caller.key_id, identity, now)
    return None if author is None else replace(caller, author=author)


def create(tx: Transaction, op: CreateKey, secret_digest: str, now: int) -> None:
    key_id = secrets.token_hex(16)
    _insert(tx, key_id, op, now)
    tx.change("INSERT INTO key_secrets VALUES (?, ?, NULL)", secret_digest, key_id)


def install(
    tx: Transaction, key_id: str, secret_digest: str, home: str, now: int, *, alone: bool
) -> None:
    """Make one of the first two keys, and replace the secret of `home`: if `alone`, every one."""
    if tx.one("SELECT 1 FROM access_keys WHERE id = ?", key_id) is None:
        _insert(tx, key_id, CreateKey(key_id), now)
    for old, its_home in tx.all("SELECT digest, home FROM key_secrets WHERE key_id = ?", key_id):
        if old != secret_digest and (alone or its_home == home):
            tx.change("DELETE FROM key_secrets WHERE digest = ?", old)
            if key_id == OWNER:
                tx.change("DELETE FROM sign_ins WHERE owner = 1")
    tx.change(
        "INSERT INTO key_secrets VALUES (?, ?, ?) ON CONFLICT (digest) DO NOTHING",
        secret_digest,
        key_id,
        home,
    )


def revoke(tx: Transaction, name: str, now: int) -> tuple[str, ...]:
    """The ids of the key and of its own participant; none if it was revoked before."""
    held = names.holder(tx, name)
    if held is None or held.proof != "key":
        if any(fold(key.name) == fold(name) for key in listing(tx)):
            return ()
        raise NotFound(f"there is no key named {name!r}; see `station keys list`")
    if held.key_id in (LOCAL, OWNER):
        raise Forbidden(
            f"the {held.key_id} key cannot be revoked; to replace its secret, "
            f"delete {held.key_id}.key from the data directory and restart the station"
        )
    tx.change("UPDATE access_keys SET revoked_at = ? WHERE id = ?", now, held.key_id)
    names.unbind(tx, held.author.id)
    return held.key_id, held.author.id


def listing(tx: Transaction) -> list[KeyInfo]:
    rows = tx.all(
        "SELECT name, human, trusted, grants, created_at, revoked_at FROM access_keys "
        "ORDER BY created_at, name"
    )
    return [
        KeyInfo(name, bool(human), bool(trusted), _grants.decode(grants), *times)
        for name, human, trusted, grants, *times in rows
    ]


def revoked_ids(tx: Transaction) -> set[str]:
    return {row[0] for row in tx.all("SELECT id FROM access_keys WHERE revoked_at IS NOT NULL")}


def _insert(tx: Transaction, key_id: str, op: CreateKey, now: int) -> None:
    check_name(op.name)
    grants = msgspec.json.encode(_grants_of(op)).decode()
    held = names.holder(tx, op.name)
    # Someone who has so far signed in by link keeps their rooms when they get a key.
    if held is not None and not (op.human and held.proof == "link"):
        raise names.taken(held)
    participant_id = names.new_id() if held is None else held.author.id
    author = Author(participant_id, op.name, "human" if op.human else "agent")
    names.bind(tx, author, key_id, "key", now)
    tx.change(
        "INSERT INTO access_keys VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
        *(key_id, op.name, author.id, op.human, op.trusted, grants, now),
    )


def _grants_of(op: CreateKey) -> Grants:
    uses = (op.publish, op.subscribe, op.serve)
    if any(isinstance(patterns, str) for patterns in uses):
        raise InvalidRequest("give a key's patterns as a list, such as ['sensors.>']")
    patterns = [pattern for use in uses for pattern in use]
    if len(patterns) > PATTERNS_PER_KEY:
        raise TooMany(f"a key has at most {PATTERNS_PER_KEY} patterns; use wildcards")
    for pattern in patterns:
        check_pattern(pattern)
    if not (patterns or op.rooms):
        return Grants()
    return Grants(publish=op.publish, subscribe=op.subscribe, serve=op.serve, rooms=op.rooms)
