"""The tables, in SQL that both databases understand, and the steps from version to version.

A released step is never edited: a change is a new step at the end of `MIGRATIONS`, or of
`STREAM_MIGRATIONS` for the tables of streams, which on SQLite are in a file of their own.
"""

import re
import secrets
from collections.abc import Callable

from broker.server.store.base import Transaction
from broker.server.store.migrations import v3_work as version3
from broker.server.store.migrations import v4_access as access_step
from broker.server.store.migrations import v5_search as search_step
from broker.server.store.migrations import v6_deletion as deletion_step
from broker.server.store.migrations import v7_checksums, v8_runs, v9_workers, v10_shares
from broker.server.store.migrations.v1_rooms import TABLES as ROOM_TABLES
from broker.server.store.migrations.v2_streams import TABLES as STREAM_TABLES
from station_protocol.errors import Conflict

_TABLES = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE access_keys (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        participant_id TEXT NOT NULL,
        human BIGINT NOT NULL,
        trusted BIGINT NOT NULL,
        grants TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        revoked_at BIGINT
    )""",
    # The first two keys have one secret for each data directory, which `home` names.
    "CREATE TABLE key_secrets (digest TEXT PRIMARY KEY, key_id TEXT NOT NULL, home TEXT)",
    # A released name keeps its row, and gives up `folded`, `shape` and `folded_shape`.
    """CREATE TABLE participants (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        kind TEXT NOT NULL,
        key_id TEXT NOT NULL,
        proof TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        folded TEXT,
        shape TEXT,
        folded_shape TEXT
    )""",
    "CREATE UNIQUE INDEX participants_by_name ON participants (folded)",
    "CREATE INDEX participants_by_shape ON participants (shape)",
    "CREATE INDEX participants_by_folded_shape ON participants (folded_shape)",
    "CREATE INDEX participants_by_key ON participants (key_id)",
    """CREATE TABLE sign_ins (
        digest TEXT PRIMARY KEY,
        purpose TEXT NOT NULL,
        participant_id TEXT NOT NULL,
        owner BIGINT NOT NULL,
        expires_at BIGINT NOT NULL
    )""",
    "CREATE INDEX sign_ins_by_participant ON sign_ins (participant_id, purpose, expires_at)",
    "CREATE INDEX sign_ins_by_expiry ON sign_ins (expires_at)",
    """CREATE TABLE artifacts (
        id TEXT PRIMARY KEY,
        size BIGINT NOT NULL,
        upload_id TEXT NOT NULL,
        author_id TEXT NOT NULL,
        created_at BIGINT NOT NULL
    )""",
    """CREATE TABLE artifact_uploads (
        id TEXT PRIMARY KEY,
        reserved BIGINT NOT NULL,
        expires_at BIGINT NOT NULL
    )""",
    """CREATE TABLE artifact_parts (
        upload_id TEXT NOT NULL,
        part BIGINT NOT NULL,
        content BLOB NOT NULL,
        PRIMARY KEY (upload_id, part)
    )""",
)

Step = tuple[str | Callable[[Transaction], None], ...]

MIGRATIONS: tuple[Step, ...] = (
    (*_TABLES, *ROOM_TABLES),
    STREAM_TABLES,
    version3.STEP,
    access_step.STEP,
    search_step.STEP,
    deletion_step.STEP,
    v7_checksums.STEP,
    v8_runs.STEP,
    v10_shares.STEP,
)

STREAM_MIGRATIONS: tuple[Step, ...] = (
    (),  # The tables as `LAST_WITH_STREAMS` left them.
    v7_checksums.STREAMS_STEP,
    v9_workers.STREAMS_STEP,
    v10_shares.STREAMS_STEP,
)

VERSION, STREAMS_VERSION = "version", "streams_version"
LAST_WITH_STREAMS = 6
STREAMS_FILE = (_TABLES[0], *access_step.STEP[-2:], *STREAM_TABLES)
"""What the file of streams begins with: a `meta`, an `audit`, and their tables."""


def table_names(*, streams: bool = False) -> list[str]:
    """Those that a copy takes. What a function in a step makes is derived from them."""
    steps = (STREAM_TABLES, *STREAM_MIGRATIONS) if streams else (MIGRATIONS[0], *MIGRATIONS[2:])
    names: list[str] = []
    for sql in (each for step in steps for each in step if isinstance(each, str)):
        if gone := re.match(r"\s*(?:DROP TABLE|ALTER TABLE(?= \w+ RENAME TO)) (\w+)", sql):
            names.remove(gone[1])
        names += re.findall(r"(?:CREATE TABLE|RENAME TO) (\w+)", sql)
    return names


def get_meta(tx: Transaction, name: str) -> str | None:
    value = tx.value("SELECT value FROM meta WHERE name = ?", name)
    return None if value is None else str(value)


def set_meta(tx: Transaction, name: str, value: str) -> None:
    tx.put("meta", "name", name=name, value=value)


def check_version(tx: Transaction, key: str = VERSION) -> int:
    """The version of a store that has tables, unless it is too new to touch."""
    version = int(get_meta(tx, key) or 0)
    if version > (known := len(MIGRATIONS if key == VERSION else STREAM_MIGRATIONS)):
        raise Conflict(
            f"the store has {key} {version}, from a newer release, and this one knows up to "
            f"{known}; upgrade quic-station. The store was not changed"
        )
    return version


def upgrade(
    tx: Transaction, version: int, dialect: Callable[[str], str] = str, until: int | None = None
) -> None:
    _run_steps(tx, VERSION, MIGRATIONS[:until], version, dialect)


def upgrade_streams(tx: Transaction, dialect: Callable[[str], str] = str) -> None:
    _run_steps(tx, STREAMS_VERSION, STREAM_MIGRATIONS, check_version(tx, STREAMS_VERSION), dialect)


def _run_steps(
    tx: Transaction, key: str, steps: tuple[Step, ...], version: int, dialect: Callable[[str], str]
) -> None:
    for number, step in enumerate(steps[version:], start=version + 1):
        for part in step:
            if isinstance(part, str):
                tx.change(dialect(part))
            else:
                part(tx)
        set_meta(tx, key, str(number))


def ensure_epoch(tx: Transaction) -> str:
    epoch = get_meta(tx, "epoch")
    if epoch is None:
        epoch = secrets.token_hex(16)
        set_meta(tx, "epoch", epoch)
    return epoch


def forget_epoch(tx: Transaction) -> None:
    """Make this a backup: each copy of it starts a history of its own when first opened."""
    tx.change("DELETE FROM meta WHERE name IN ('epoch', 'home')")
