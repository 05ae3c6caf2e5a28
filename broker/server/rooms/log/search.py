"""The full-text index: FTS5 on SQLite, and a `tsvector` on PostgreSQL.

Text is cut into words here, so that both find the same. Words that start with `_`, which no text
has, stand for a message's author, kind and room. The index follows the log in batches, up to each
room's `indexed_seq`. It is not copied with the store, but built again.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import chain

import msgspec

from broker.server.store.base import Transaction, marks
from station_protocol.envelope import UNSPACED, File
from station_protocol.limits import KIB, MIB

_BATCH_BYTES = {"sqlite": MIB, "postgres": 256 * KIB}
"""Of entries. A larger batch costs less for each, and holds up its room's sends for longer."""
_READ_AT_ONCE = 128
_MERGE_PAGES = 500
_SEQ_BITS = 40
"""On SQLite a row's id is its room's number and then its `seq`, so a room is one range."""
_PIECE = re.compile(r'["“”„][^"“”„]*["“”„]|[^\s"“”„]+')
_WORD_CHARS = 200
"""PostgreSQL refuses a word of 2 KiB."""
_POSITIONS, _POSITIONS_OF_WORD, _LONG = 16_383, 255, "_long"
"""PostgreSQL keeps no more positions than these, so a vector that has more gets that word."""


class _Said(msgspec.Struct, gc=False):
    sender: str = msgspec.field(name="from")
    kind: str
    text: str
    lane: str = ""
    files: tuple[File, ...] = ()
    redacted_by: object = None


_decode = msgspec.json.Decoder(_Said).decode


class _Spacing(dict[int, str]):
    """For `str.translate`. In a script without spaces, each character is a word."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if unicodedata.category(char)[0] not in "LMN":
            char = " "
        elif UNSPACED.match(char):
            char = f" {char} "
        if code <= 0xFFFF:
            self[code] = char
        return char


_SPACING = _Spacing()


def phrases(text: str) -> list[list[str]]:
    """What must be found: of each piece, such as `auth.py` or a phrase, its words in a row."""
    return [words for piece in _PIECE.findall(text) if (words := _spaced(piece).split())]


def behind(tx: Transaction, rooms: list[int] | None = None) -> list[tuple[str, int]]:
    """The topic and id of those rooms, or of all, whose newest entries are not in the index."""
    among = "" if rooms is None else f" AND id IN {marks(rooms)}"
    return tx.all(
        "SELECT topic, id FROM rooms LEFT JOIN search_rooms ON room = id"
        f" WHERE last_seq > COALESCE(indexed_seq, 0){among}",
        *(rooms or ()),
    )


def index_more(tx: Transaction, room: int) -> bool:
    """Add one batch. True if there may be more."""
    row = tx.one(
        "SELECT COALESCE(indexed_seq, 0), last_seq FROM rooms"
        " LEFT JOIN search_rooms ON room = id WHERE id = ?",
        room,
    )
    indexed, last_seq = row or (0, 0)
    if indexed >= last_seq:
        return False
    documents: dict[int, str] = {}
    left = _BATCH_BYTES[tx.dialect]
    while indexed < last_seq and left > 0:
        found = tx.all(
            "SELECT seq, body FROM entries WHERE room = ? AND seq > ? AND seq <= ?"
            " AND type = 'message' ORDER BY seq LIMIT ?",
            *(room, indexed, last_seq, _READ_AT_ONCE),
        )
        indexed = found[-1][0] if len(found) == _READ_AT_ONCE else last_seq
        left -= sum(len(body) for _, body in found)
        documents |= {seq: _document(body) for seq, body in found}
    tx.put("search_rooms", "room", room=room, indexed_seq=indexed)
    _add(tx, room, documents)
    return bool(indexed < last_seq)


def find(
    tx: Transaction,
    room: int,
    wanted: list[list[str]],
    sender: str | None,
    kind: str | None,
    limit: int,
) -> list[int]:
    """The `seq` of the newest messages that hold every phrase."""
    wanted = wanted + [[tag] for tag in _tags(sender, kind).split()]
    if tx.dialect == "postgres":
        return _find_in_vectors(tx, room, wanted, limit)
    if (start := _first_id(tx, room)) is None:
        return []
    rows = tx.all(
        "SELECT rowid FROM search_words WHERE search_words MATCH ? AND rowid > ? AND rowid < ?"
        " ORDER BY rowid DESC LIMIT ?",
        " ".join(f'"{" ".join(words)}"' for words in wanted),
        *(start, start + 2**_SEQ_BITS, limit),
    )
    return [rowid - start for (rowid,) in rows]


def drop(tx: Transaction, room: int, first: int, last: int) -> None:
    if tx.dialect == "postgres":
        sql = "DELETE FROM search_words WHERE room = ? AND seq >= ? AND seq <= ?"
        tx.change(sql, room, first, last)
    elif (start := _first_id(tx, room)) is not None:
        sql = "DELETE FROM search_words WHERE rowid >= ? AND rowid <= ?"
        tx.change(sql, start + first, start + last)


def merge_more(tx: Transaction, *, first: bool) -> bool:
    """FTS5 keeps deleted words until it has merged all its parts. True if it did some."""
    if tx.dialect == "postgres":
        return False
    before = tx.value("SELECT total_changes()")
    pages = -_MERGE_PAGES if first else _MERGE_PAGES  # Below 0, it starts a merge of them all.
    tx.change("INSERT INTO search_words (search_words, rank) VALUES ('merge', ?)", pages)
    return bool(tx.value("SELECT total_changes()") - before > 1)


def _find_in_vectors(tx: Transaction, room: int, wanted: list[list[str]], limit: int) -> list[int]:
    """A vector that lacks some positions says so, and phrases are then looked for in its text."""
    in_order = " & ".join(" <-> ".join(map(_lexeme, words)) for words in wanted or [[f"_r{room}"]])
    anywhere = " & ".join(map(_lexeme, [_LONG, *chain(*wanted)]))
    found: list[int] = []
    before = 2**62
    while len(found) < limit:
        # Without the `+ 0`, it may walk the whole log backwards in the hope of an early match.
        rows = tx.all(
            "SELECT seq, CASE WHEN words @@ CAST(? AS TSQUERY) THEN"
            " (SELECT body FROM entries e WHERE e.room = w.room AND e.seq = w.seq) END"
            " FROM search_words w WHERE words @@ CAST(? AS TSQUERY) AND seq + 0 < ?"
            " ORDER BY seq + 0 DESC LIMIT ?",
            *(_lexeme(_LONG), f"'_r{room}' & ({in_order} | {anywhere})", before, limit),
        )
        for seq, body in rows:
            text = body and f" {' '.join(_document(body).split())} "
            if not text or all(f" {' '.join(words)} " in text for words in wanted):
                found.append(seq)
        if len(rows) < limit:
            break
        before = rows[-1][0]
    return found[:limit]


def _spaced(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_SPACING)


def _document(body: str) -> str:
    try:
        said = _decode(body)
    except (msgspec.DecodeError, TypeError):
        return ""  # Whoever reads the entry is told of its damage.
    if said.redacted_by:
        return ""
    text = f"{said.text} {said.lane}"
    for file in said.files:
        text += f" {file.name or ''}"
    return f"{_spaced(text)} {_tags(said.sender, said.kind)}"


@lru_cache(maxsize=1024)
def _tags(sender: str | None, kind: str | None) -> str:
    tags = (("a", sender), ("k", kind))
    return " ".join(f"_{letter}{value[:24]}" for letter, value in tags if value)


def _add(tx: Transaction, room: int, documents: dict[int, str]) -> None:
    """In one statement, after which FTS5 writes a part, and the same one for any number of rows."""
    if tx.dialect == "postgres":
        vectors = {seq: _vector(f"{words} _r{room}") for seq, words in documents.items()}
        tx.change(
            "INSERT INTO search_words (room, seq, words) SELECT CAST(? AS BIGINT),"
            " CAST(key AS BIGINT), CAST(value AS TSVECTOR) FROM json_each_text(CAST(? AS JSON))",
            *(room, msgspec.json.encode(vectors).decode()),
        )
    else:
        tx.change(
            "INSERT INTO search_words (rowid, words) SELECT ? + key, value FROM json_each(?)",
            *(_first_id(tx, room), msgspec.json.encode(documents).decode()),
        )


def _first_id(tx: Transaction, room: int) -> int | None:
    row = tx.one("SELECT number FROM search_rooms WHERE room = ?", room)
    return None if row is None else int(row[0]) << _SEQ_BITS


def _vector(document: str) -> str:
    words = document.split()
    if len(words) >= _POSITIONS_OF_WORD and (
        len(words) >= _POSITIONS or max(Counter(words).values()) >= _POSITIONS_OF_WORD
    ):
        words.append(_LONG)
    return " ".join([f"{_lexeme(word)}:{at}" for at, word in enumerate(words, 1)])


def _lexeme(word: str) -> str:
    return f"'{word[:_WORD_CHARS]}'"
