"""The tables of streams. Times are unix milliseconds."""

TABLES = (
    # A stream that is being deleted has no name. `first_at` is when its oldest record was stored.
    """CREATE TABLE streams (
        id BIGINT PRIMARY KEY,
        name TEXT,
        maker TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        patterns TEXT NOT NULL,
        former_patterns TEXT NOT NULL,
        max_age_ms BIGINT,
        max_bytes BIGINT,
        keep_last BIGINT NOT NULL,
        first_seq BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        first_at BIGINT NOT NULL,
        last_at BIGINT NOT NULL,
        records BIGINT NOT NULL,
        bytes BIGINT NOT NULL
    )""",
    "CREATE UNIQUE INDEX streams_by_name ON streams (name)",
    # `topics` is one topic, or one for each record with spaces between.
    """CREATE TABLE stream_runs (
        stream BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        records BIGINT NOT NULL,
        size BIGINT NOT NULL,
        stored_at BIGINT NOT NULL,
        due_at BIGINT NOT NULL,
        sender TEXT NOT NULL,
        topics TEXT NOT NULL,
        headers TEXT,
        payloads BLOB NOT NULL,
        PRIMARY KEY (stream, last_seq)
    )""",
    """CREATE TABLE stream_topics (
        stream BIGINT NOT NULL,
        topic TEXT NOT NULL,
        seq BIGINT NOT NULL,
        PRIMARY KEY (stream, topic)
    ) WITHOUT ROWID""",
    "CREATE INDEX stream_topics_by_seq ON stream_topics (stream, seq)",
    # `name` is a topic, a space and an idempotency key. `seq` is the last of its records.
    """CREATE TABLE stream_keys (
        stream BIGINT NOT NULL,
        name TEXT NOT NULL,
        seq BIGINT NOT NULL,
        records BIGINT NOT NULL,
        PRIMARY KEY (stream, name)
    ) WITHOUT ROWID""",
    "CREATE INDEX stream_keys_by_seq ON stream_keys (stream, seq)",
    """CREATE TABLE stream_receipts (
        writer TEXT NOT NULL,
        target BIGINT NOT NULL,
        number BIGINT NOT NULL,
        stored_at BIGINT NOT NULL,
        answer BLOB NOT NULL,
        PRIMARY KEY (writer, target)
    ) WITHOUT ROWID""",
    # Each record up to `taken_seq` is done, unless it is among the jobs or the dead letters.
    """CREATE TABLE stream_groups (
        id BIGINT PRIMARY KEY,
        stream BIGINT NOT NULL,
        name TEXT NOT NULL,
        maker TEXT NOT NULL,
        pattern TEXT,
        max_deliveries BIGINT NOT NULL,
        taken_seq BIGINT NOT NULL,
        missed BIGINT NOT NULL,
        missed_told BIGINT NOT NULL
    )""",
    "CREATE UNIQUE INDEX stream_groups_by_name ON stream_groups (stream, name)",
    """CREATE TABLE stream_jobs (
        group_id BIGINT NOT NULL,
        first_seq BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        deliveries BIGINT NOT NULL,
        due_at BIGINT NOT NULL,
        lease TEXT,
        session TEXT,
        reason TEXT NOT NULL,
        PRIMARY KEY (group_id, first_seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX stream_jobs_by_due ON stream_jobs (group_id, due_at, first_seq)",
    "CREATE INDEX stream_jobs_by_lease ON stream_jobs (group_id, lease) WHERE lease IS NOT NULL",
    """CREATE TABLE stream_dead_letters (
        group_id BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        deliveries BIGINT NOT NULL,
        reason TEXT NOT NULL,
        PRIMARY KEY (group_id, seq)
    )""",
)
