"""Access keys. Only the digests of their secrets are stored."""

from dataclasses import replace

import msgspec

from broker.server.access import names
from broker.server.core.caller import Caller
from broker.server.store.base import Transaction
from station_protocol.errors import Forbidden, Unauthorized
from station_protocol.grants import Bounds, Grants
from station_protocol.names import check_name, fold
from station_protocol.operations.admin import CreateKey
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
    tx: Transaction, caller: Caller, name: str | None, identity: bytes | None, now: int, bind: bool
) -> Caller | None:
    """Who a key and a name stand for. A new name gives None, unless it may `bind`."""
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


def add_secret(tx: Transaction, digest: str, key_id: str, home: str | None) -> None:
    sql = "INSERT INTO key_secrets VALUES (?, ?, ?, NULL)"
    tx.change(f"{sql} ON CONFLICT (digest) DO UPDATE SET ends_at = NULL", digest, key_id, home)


def install(
    tx: Transaction, key_id: str, secret_digest: str, home: str, now: int, *, alone: bool
) -> None:
    """Make one of the first two keys, and replace the secret of `home`: if `alone`, every one."""
    in_use = tx.column(
        "SELECT digest FROM key_secrets WHERE key_id = ? AND ends_at IS NULL", key_id
    )
    if secret_digest in in_use and not (alone and len(in_use) > 1):
        return  # Which also leaves the older secrets their grace.
    if tx.one("SELECT 1 FROM access_keys WHERE id = ?", key_id) is None:
        add(tx, key_id, CreateKey(key_id), now)
    for old, its_home in tx.all("SELECT digest, home FROM key_secrets WHERE key_id = ?", key_id):
        if old != secret_digest and (alone or its_home == home):
            tx.change("DELETE FROM key_secrets WHERE digest = ?", old)
            if key_id == OWNER:
                tx.change("DELETE FROM sign_ins WHERE owner = 1")
    add_secret(tx, secret_digest, key_id, home)


def after(now: int, seconds: float) -> int:
    return now + round(seconds * 1000)


def decode_bounds(stored: str | None) -> Bounds:
    return msgspec.json.decode(stored or "{}", type=Bounds)


def encode_bounds(bounds: Bounds) -> str | None:
    return None if bounds == Bounds() else msgspec.json.encode(bounds).decode()


def add(tx: Transaction, key_id: str, op: CreateKey, now: int) -> None:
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
    bounds = encode_bounds(op.bounds)
    tx.change(
        "INSERT INTO access_keys VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?, ?)",
        *(key_id, op.name, author.id, op.human, op.trusted, grants, now, expires_at, bounds),
    )
