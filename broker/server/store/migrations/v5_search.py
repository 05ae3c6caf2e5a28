"""The step that brought brakes, pins and search."""

from broker.server.rooms.log import search
from broker.server.store.base import Transaction

_INDEX = {
    "sqlite": (
        """CREATE TABLE search_rooms (
            number INTEGER PRIMARY KEY,
            room BIGINT NOT NULL UNIQUE,
            indexed_seq BIGINT NOT NULL
        )""",
        """CREATE VIRTUAL TABLE search_words
            USING fts5(words, tokenize = "ascii tokenchars '_'", columnsize = 0)""",
        # It merges eight parts at a time, not four, and so rewrites each word less often.
        "INSERT INTO search_words (search_words, rank) VALUES ('automerge', 8)",
    ),
    "postgres": (
        "CREATE TABLE search_rooms (room BIGINT PRIMARY KEY, indexed_seq BIGINT NOT NULL)",
        """CREATE TABLE search_words (
            room BIGINT NOT NULL,
            seq BIGINT NOT NULL,
            words TSVECTOR NOT NULL,
            PRIMARY KEY (room, seq)
        )""",
        # Each search reads the whole list of what is yet to be merged, so that is kept short.
        "CREATE INDEX search_by_word ON search_words USING gin (words)"
        " WITH (gin_pending_list_limit = 256)",
    ),
}


def _make_index(tx: Transaction) -> None:
    for sql in _INDEX[tx.dialect]:
        tx.change(sql)
    for (room,) in tx.all("SELECT id FROM rooms"):
        while search.index_more(tx, room):
            pass


STEP = (
    "ALTER TABLE rooms ADD COLUMN turns BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE rooms ADD COLUMN budget BIGINT",
    "ALTER TABLE rooms ADD COLUMN budget_by_person BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE rooms ADD COLUMN paused BIGINT NOT NULL DEFAULT 0",
    """CREATE TABLE pins (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        by_person BIGINT NOT NULL,
        PRIMARY KEY (room, seq)
    ) WITHOUT ROWID""",
    _make_index,
)
