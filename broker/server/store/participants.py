"""Looks up who is who. Names are bound and released in `broker.server.access`."""

from broker.server.store.base import Transaction
from station_protocol.names import fold
from station_protocol.participants import Author

GUEST = """(SELECT k.name FROM participants p JOIN access_keys k ON k.id = p.key_id
    WHERE p.id = {} AND k.grants LIKE '%"write_rooms":%')"""
"""`Author.guest`, of the participant whose id is put in."""

_AUTHOR = f"SELECT id, name, kind, {GUEST.format('own.id')} FROM participants own"


def get(tx: Transaction, participant_id: str) -> Author | None:
    """Anyone who ever had this id, even if their name was released since."""
    row = tx.one(f"{_AUTHOR} WHERE id = ?", participant_id)
    return None if row is None else Author(*row)


def find(tx: Transaction, who: str) -> Author | None:
    """The participant with this id, or the present holder of this name in any case."""
    row = tx.one(f"{_AUTHOR} WHERE folded = ?", fold(who))
    return get(tx, who.lower()) if row is None else Author(*row)
