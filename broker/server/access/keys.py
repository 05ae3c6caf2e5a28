"""Access keys. Only the digests of their secrets are stored."""

import secrets
from dataclasses import replace

import msgspec

from broker.server.access import names
from broker.server.core.caller import Caller
from broker.server.store.base import Transaction
from station_protocol.errors import Forbidden, NotFound, Unauthorized
from station_protocol.grants import Bounds, Grants
from station_protocol.names import check_name, fold
from station_protocol.operations.admin import CreateKey, KeyInfo
from station_protocol.participants import Author

LOCAL = "local"
OWNER = "owner"
FIRST = (LOCAL, OWNER)
"""The first two keys, whose names are also their ids."""

BOUNDS = "access.bounds"
"""The channel of changed bounds. Its subject is a key's id, a space, and the bounds as stored."""

_grants = msgspec.json.Decoder(Grants)


def caller_of(tx: Transaction, secret_digest: str, now: int) -> Caller:
    """The key's own participant."""
    row = tx.one("SELECT key_id, ends_at FROM key_secrets WHERE digest = ?", secret_digest)
    if row is None:
        raise Unauthorized(
            "this key is unknown to the station; check the URL, "
            "or have the owner run `station keys create`"
        )
    key_id, ends_at = row
    caller = caller_by_id(tx, key_id, now)
    if ends_at is not None and ends_at <= now:
        raise Unauthorized(
            f"the key {caller.author.name!r} was rotated, and the grace of this secret is over; "
            "use the URL that `station keys rotate` printed"
        )
    return replace(caller, secret_id=secret_digest)


def caller_by_id(tx: Transaction, key_id: str, now: int) -> Caller:
    ((participant_id, name, human, trusted, grants, bounds, revoked_at, expires_at),) = tx.all(
        """SELECT participant_id, name, human, trusted, grants, bounds, revoked_at, expires_at
        FROM access_keys WHERE id = ?""",
        key_id,
    )
    if revoked_at is not None:
        raise Unauthorized(f"the key {name!r} was revoked; ask the station's owner for a new one")
    if expires_at is not None and expires_at <= now:
        raise Unauthorized(
            f"the key {name!r} has expired; the station's owner can renew it with "
            f"`station keys rotate {name} --expires TIME`"
        )
    granted = _grants.decode(grants)
    guest = name if granted.some_rooms else None
    author = Author(participant_id, name, "human" if human else "agent", guest)
    limited = None if bounds is None else decode_bounds(bounds)
    return Caller(author, key_id, granted, bool(trusted), key_id == OWNER, limited)


def speaker(
    tx: Transaction,
    secret_digest: str,
    name: str | None,
    identity: bytes | None,
    now: int,
    *,
    bind: bool,
) -> Caller | None:
    """Who a key and a name stand for. A new name gives None, unless it may `bind`."""
    caller = caller_of(tx, secret_digest, now)
    guest = caller.author.guest
    if name is None or (guest and caller.author.kind == "agent" and fold(name) == fold(guest)):
        return caller
    if caller.author.kind == "human":
        raise Forbidden(
            f"a user key speaks only as {caller.author.name!r}; give no name, or use an agent key"
        )
    check_name(name)
    author = names.recognise(tx, name, caller, identity)
    if author is None and bind:
        author = names.claim(tx, name, caller, identity, now)
    if author is None:
        return None
    return replace(caller, author=msgspec.structs.replace(author, guest=guest))


def create(tx: Transaction, op: CreateKey, secret_digest: str, now: int) -> None:
    key_id = secrets.token_hex(16)
    _insert(tx, key_id, op, now)
    add_secret(tx, secret_digest, key_id, None)


def add_secret(tx: Transaction, secret_digest: str, key_id: str, home: str | None) -> None:
    tx.change(
        "INSERT INTO key_secrets VALUES (?, ?, ?, NULL) "
        "ON CONFLICT (digest) DO UPDATE SET ends_at = NULL",
        *(secret_digest, key_id, home),
    )


def _is_installed(tx: Transaction, key_id: str, secret_digest: str, *, alone: bool) -> bool:
    """Whether it is the secret in use: if `alone`, the only one."""
    rows = tx.all("SELECT digest FROM key_secrets WHERE key_id = ? AND ends_at IS NULL", key_id)
    return (secret_digest,) in rows and not (alone and len(rows) > 1)


def install(
    tx: Transaction, key_id: str, secret_digest: str, home: str, now: int, *, alone: bool
) -> None:
    """Make one of the first two keys, and replace the secret of `home`: if `alone`, every one."""
    if _is_installed(tx, key_id, secret_digest, alone=alone):
        return  # Which also leaves the older secrets their grace.
    if tx.one("SELECT 1 FROM access_keys WHERE id = ?", key_id) is None:
        _insert(tx, key_id, CreateKey(key_id), now)
    for old, its_home in tx.all("SELECT digest, home FROM key_secrets WHERE key_id = ?", key_id):
        if old != secret_digest and (alone or its_home == home):
            tx.change("DELETE FROM key_secrets WHERE digest = ?", old)
            if key_id == OWNER:
                tx.change("DELETE FROM sign_ins WHERE owner = 1")
    add_secret(tx, secret_digest, key_id, home)


def named(tx: Transaction, name: str) -> tuple[str, Author]:
    """The id of a key that is not revoked, and its own participant."""
    held = names.holder(tx, name)
    if held is None or held.proof != "key":
        raise NotFound(f"there is no key named {name!r}, or it is revoked; see `station keys list`")
    return held.key_id, held.author


def after(now: int, seconds: float) -> int:
    return now + round(seconds * 1000)


def revoke(tx: Transaction, name: str, now: int) -> tuple[str, ...]:
    """The ids of the key and of its own participant; none if it was revoked before."""
    try:
        key_id, author = named(tx, name)
    except NotFound:
        if any(fold(key.name) == fold(name) for key in listing(tx, now)):
            return ()
        raise
    if key_id in FIRST:
        raise Forbidden(
            f"the {key_id} key cannot be revoked; to replace its secret, "
            f"run `station keys rotate {key_id}`"
        )
    tx.change("UPDATE access_keys SET revoked_at = ? WHERE id = ?", now, key_id)
    names.unbind(tx, author.id)
    return key_id, author.id


def set_bounds(tx: Transaction, name: str, changes: Bounds) -> Bounds:
    key_id, _ = named(tx, name)
    if key_id in FIRST:
        raise Forbidden(f"the {key_id} key cannot have bounds; make another key that has them")
    ((stored,),) = tx.all("SELECT bounds FROM access_keys WHERE id = ?", key_id)
    given = {field: most or None for field, most in msgspec.to_builtins(changes).items()}
    bounds = msgspec.structs.replace(decode_bounds(stored), **given)
    stored = _encode_bounds(bounds)
    tx.change("UPDATE access_keys SET bounds = ? WHERE id = ?", stored, key_id)
    tx.announce(BOUNDS, f"{key_id} {stored or ''}")
    return bounds


def all_bounds(tx: Transaction) -> dict[str, Bounds]:
    rows = tx.all("SELECT id, bounds FROM access_keys WHERE revoked_at IS NULL")
    return {key_id: decode_bounds(stored) for key_id, stored in rows}


def decode_bounds(stored: str | None) -> Bounds:
    return msgspec.json.decode(stored or "{}", type=Bounds)


def _encode_bounds(bounds: Bounds) -> str | None:
    return None if bounds == Bounds() else msgspec.json.encode(bounds).decode()


def listing(tx: Transaction, now: int) -> list[KeyInfo]:
    graces = dict[str, int](
        tx.all(
            "SELECT key_id, MAX(ends_at) FROM key_secrets WHERE ends_at > ? GROUP BY key_id", now
        )
    )
    rows = tx.all(
        "SELECT id, name, human, trusted, grants, bounds, created_at, revoked_at, expires_at "
        "FROM access_keys ORDER BY created_at, name"
    )
    return [
        KeyInfo(
            name,
            bool(human),
            bool(trusted),
            _grants.decode(grants),
            made,
            revoked,
            expires,
            decode_bounds(bounds),
            graces.get(key_id),
        )
        for key_id, name, human, trusted, grants, bounds, made, revoked, expires in rows
    ]


def names_by_id(tx: Transaction) -> dict[str, str]:
    return {row[0]: row[1] for row in tx.all("SELECT id, name FROM access_keys")}


def revoked_ids(tx: Transaction) -> set[str]:
    return {row[0] for row in tx.all("SELECT id FROM access_keys WHERE revoked_at IS NOT NULL")}


def _insert(tx: Transaction, key_id: str, op: CreateKey, now: int) -> None:
    check_name(op.name)
    grants = msgspec.json.encode(op.grants()).decode()
    held = names.holder(tx, op.name)
    # Someone who has so far signed in by link keeps their rooms when they get a key.
    if held is not None and not (op.human and held.proof == "link"):
        raise names.taken(held)
    participant_id = names.new_id() if held is None else held.author.id
    author = Author(participant_id, op.name, "human" if op.human else "agent")
    names.bind(tx, author, key_id, "key", now)
    expires_at = None if op.expires_in is None else after(now, op.expires_in)
    bounds = _encode_bounds(op.bounds)
    tx.change(
        "INSERT INTO access_keys VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)",
        *(key_id, op.name, author.id, op.human, op.trusted, grants, now, expires_at, bounds),
    )
