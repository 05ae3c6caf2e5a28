"""Binds each name to one participant and each participant to one key, and refuses look-alikes."""

import functools
import secrets
import unicodedata
from dataclasses import dataclass

from broker.server.core.caller import Caller
from broker.server.store.base import Transaction
from station_protocol.errors import Conflict, TooMany, Unauthorized
from station_protocol.grants import Grants
from station_protocol.names import SYSTEM_NAME, fold
from station_protocol.operations.admin import Proof
from station_protocol.participants import Author

# What the full table says of ASCII, so that most stations never load it.
_ASCII = str.maketrans({"0": "O", "1": "l", "I": "l", "m": "rn"})
NAMES_PER_KEY = 250_000


def shapes(name: str) -> tuple[str, str]:
    """Names look alike if they share either. There are two because I is like both l and i."""
    as_written = _skeleton(unicodedata.normalize("NFKC", name))
    return _caseless(as_written), _caseless(_skeleton(fold(name)))


def _caseless(skeleton: str) -> str:
    return _skeleton(fold(skeleton))


def _skeleton(text: str) -> str:
    """How a text looks, after Unicode TS 39."""
    if text.isascii():
        return text.translate(_ASCII)
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).translate(_prototypes()))


@functools.cache
def _prototypes() -> dict[int, str]:
    from confusable_homoglyphs.confusables import confusables_data

    # The library lists each pair both ways, so a prototype is the side with more partners.
    def rank(text: str) -> tuple[int, int, bool, str]:
        return -len(confusables_data[text]), -len(bare(text)), not text.isascii(), text

    def bare(text: str) -> str:
        return text.replace("\u200e", "")  # It wraps right-to-left letters in direction marks.

    table = {}
    for text, partners in confusables_data.items():
        prototype = min(text, *(partner["c"] for partner in partners), key=rank)
        if prototype != text and len(bare(text)) == 1:
            table[ord(bare(text))] = bare(prototype)
    return table


@dataclass(frozen=True, slots=True)
class Binding:
    author: Author
    key_id: str
    proof: Proof
    key_revoked: bool


def holder(tx: Transaction, name: str) -> Binding | None:
    row = tx.one(
        """SELECT p.id, p.name, p.kind, p.key_id, p.proof, k.revoked_at
        FROM participants p JOIN access_keys k ON k.id = p.key_id WHERE p.folded = ?""",
        fold(name),
    )
    return None if row is None else Binding(Author(*row[:3]), row[3], row[4], row[5] is not None)


def recognise(tx: Transaction, name: str, key: Caller, identity: bytes | None) -> Author | None:
    """The name's participant if it is this caller's, or None if `claim` must bind it first."""
    held, key_id = holder(tx, name), key.key_id
    if held is None:
        return None
    if held.proof == "identity" and identity is not None and held.author.id == identity.hex():
        if held.key_id == key_id:
            return held.author
        if held.key_revoked:
            return None  # So that replacing a key does not cost its nodes their names.
    elif held.proof == "header" and identity is None and held.key_id == key_id:
        return held.author
    raise taken(held, key_id) if held.key_id == key_id or _sees_all(key) else _unavailable(name)


def claim(tx: Transaction, name: str, key: Caller, identity: bytes | None, now: int) -> Author:
    key_id = key.key_id
    if known := recognise(tx, name, key, identity):
        return known
    sql = "SELECT 1 FROM participants WHERE key_id = ? AND folded IS NOT NULL LIMIT 1 OFFSET ?"
    if tx.one(sql, key_id, NAMES_PER_KEY):
        raise TooMany(f"this key has its limit of {NAMES_PER_KEY} names; release some")
    if not _sees_all(key) and _look_alike(tx, name, identity.hex() if identity else ""):
        raise _unavailable(name)
    if identity is None:
        return bind(tx, Author(new_id(), name, "agent"), key_id, "header", now)
    row = tx.one("SELECT name, proof, folded FROM participants WHERE id = ?", identity.hex())
    if not _is_sound(identity) or (row is not None and row[1] != "identity"):
        raise Unauthorized("this identity is not a usable Ed25519 key; make a new one")
    if row is not None and row[2] not in (None, fold(name)):
        raise Conflict(f"this identity is bound to the name {row[0]!r}; use that, or release it")
    if row is not None and key.grants.some_rooms:
        _leave_other_rooms(tx, identity.hex(), key.grants)
    return bind(tx, Author(identity.hex(), name, "agent"), key_id, "identity", now)


def _leave_other_rooms(tx: Transaction, participant: str, grants: Grants) -> None:
    """An identity that moves to a narrower key takes no room along that the key may not read."""
    seat = "participant = ? AND standing = 'member'"
    sql = f"SELECT id, topic FROM members JOIN rooms ON rooms.id = room WHERE {seat}"
    for room, topic in tx.all(sql, participant):
        if not grants.may_read_room(topic):
            sql = f"UPDATE members SET standing = 'left' WHERE room = ? AND {seat}"
            tx.change(sql, room, participant)
            sql = "UPDATE rooms SET member_count = member_count - 1, roster = ? WHERE id = ?"
            tx.change(sql, secrets.randbits(63), room)


def bind(tx: Transaction, author: Author, key_id: str, proof: Proof, now: int) -> Author:
    """Give the participant its name, unless that looks like someone else's."""
    if other := _look_alike(tx, author.name, author.id):
        raise Conflict(
            f"the name {author.name!r} looks like {other!r}, "
            "which is taken; choose one that cannot be mistaken for it"
        )
    looks = shapes(author.name)
    tx.change(
        """INSERT INTO participants VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET name = excluded.name, key_id = excluded.key_id,
            proof = excluded.proof, folded = excluded.folded, shape = excluded.shape,
            folded_shape = excluded.folded_shape""",
        *(author.id, author.name, author.kind, key_id, proof, now, fold(author.name), *looks),
    )
    return author


def _look_alike(tx: Transaction, name: str, but_for: str) -> str | None:
    looks = shapes(name)
    if set(looks) & set(shapes(SYSTEM_NAME)):
        return SYSTEM_NAME
    sql = "SELECT name FROM participants WHERE (shape IN (?, ?) OR folded_shape IN (?, ?))"
    return next(iter(tx.column(f"{sql} AND id <> ?", *looks, *looks, but_for)), None)


def new_id() -> str:
    """An id that nobody has the private key of."""
    return secrets.token_hex(32)


def taken(held: Binding, key_id: str | None = None) -> Conflict:
    name = held.author.name
    if held.proof == "key":
        return Conflict(f"the name {name!r} is taken by a key; choose another")
    if held.proof == "link":
        by = "a person"
    elif key_id is not None and held.key_id != key_id:
        by = "a node of another key"
    else:
        by = "an HTTP client" if held.proof == "header" else "a node with another identity"
    return Conflict(
        f"the name {name!r} is taken by {by}; choose another, "
        f"or have the owner run `station names release {name}`"
    )


def _sees_all(key: Caller) -> bool:
    return key.grants == Grants()


def _unavailable(name: str) -> Conflict:
    """All that a limited key is told, whoever has the name or one that looks like it."""
    return Conflict(f"the name {name!r} is not available; choose another, or ask the owner")


def _is_sound(identity: bytes) -> bool:
    """False for the points of small order, such as all zeros, for which anyone can sign."""
    prime = 2**255 - 19
    y = int.from_bytes(identity, "little") % 2**255 % prime
    order_eight = (121666 * (2 * y**2 - 1) - 121665 * y**4) % prime == 0
    return len(identity) == 32 and y not in (0, 1, prime - 1) and not order_eight
