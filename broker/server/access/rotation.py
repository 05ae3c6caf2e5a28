"""Gives a key a new secret, and says which keys and secrets have come to their end."""

from broker.server.access import keys, sign_ins
from broker.server.store.base import Transaction
from station_protocol.errors import Forbidden, TooMany
from station_protocol.operations.admin import RotateKey

SECRETS_IN_GRACE = 16

_REMEMBERED_MS = sign_ins.LIFE_SECONDS["session"] * 1000
"""An ended secret is kept to explain its refusal, and until no browser session hangs on it."""


def rotate(tx: Transaction, op: RotateKey, digest: str, home: str, now: int) -> str:
    """Returns the key's id. Of the first two keys, only the secret of `home` is replaced."""
    key_id, author = keys.named(tx, op.name)
    first = key_id in keys.FIRST
    if op.expires_in is not None:
        if first:
            raise Forbidden(f"the {key_id} key cannot expire; rotate it without an expiry")
        expires_at = keys.after(now, op.expires_in)
        tx.change("UPDATE access_keys SET expires_at = ? WHERE id = ?", expires_at, key_id)
    tx.change("DELETE FROM key_secrets WHERE ends_at < ?", now - _REMEMBERED_MS)
    end = keys.after(now, op.grace)
    rows = tx.all("SELECT digest, home, ends_at FROM key_secrets WHERE key_id = ?", key_id)
    working = [
        (old, ends_at)
        for old, its_home, ends_at in rows
        if (ends_at is None or ends_at > now) and (not first or its_home == home)
    ]
    if op.grace and len(working) > SECRETS_IN_GRACE:
        raise TooMany(
            f"the key {author.name!r} has {SECRETS_IN_GRACE} old secrets in their grace; "
            "wait, or end them all with a grace of 0"
        )
    for old, ends_at in working:
        tx.change(
            "UPDATE key_secrets SET ends_at = ? WHERE digest = ?", min(end, ends_at or end), old
        )
        if ends_at is None:
            sign_ins.end_with(tx, old, author.id, owner=key_id == keys.OWNER)
    keys.add_secret(tx, digest, key_id, home if first else None)
    return key_id


def ended(tx: Transaction, now: int) -> tuple[set[str], set[str]]:
    """The ids of the keys that have expired, and the digests of the secrets past their grace."""
    expired = tx.all("SELECT id FROM access_keys WHERE expires_at <= ?", now)
    replaced = tx.all("SELECT digest FROM key_secrets WHERE ends_at <= ?", now)
    return {row[0] for row in expired}, {row[0] for row in replaced} | sign_ins.ended(tx, now)


def next_end(tx: Transaction, now: int) -> int | None:
    ends = tx.all(
        """SELECT MIN(expires_at) FROM access_keys WHERE expires_at > ?
        UNION ALL SELECT MIN(ends_at) FROM key_secrets WHERE ends_at > ?""",
        *(now, now),
    )
    return min((end for (end,) in ends if end is not None), default=None)
