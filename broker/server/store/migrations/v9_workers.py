"""The step that tied jobs to living workers, and brought queues."""


def _add(table: str, *columns: str) -> list[str]:
    """A column with no type is a number that starts at 0."""
    typed = (each if " " in each else f"{each} BIGINT NOT NULL DEFAULT 0" for each in columns)
    return [f"ALTER TABLE {table} ADD COLUMN {each}" for each in typed]


STREAMS_STEP = (
    *_add("streams", "queue_bytes"),
    *_add("stream_groups", "jobs", "dead_letters", "copied_bytes", "moved_at"),
    *_add("stream_groups", "rate DOUBLE PRECISION", "rate_at", "keep_results_ms"),
    *_add("stream_groups", "done", "failed", "cancelled", "skipped"),
    "ALTER TABLE stream_jobs RENAME COLUMN session TO job_key",
    *_add("stream_jobs", "begun_seq", "held_at", "wake_at", "cancelled", "stored_at", "topic TEXT"),
    "UPDATE stream_jobs SET job_key = NULL, begun_seq = last_seq",
    """UPDATE stream_groups SET
        dead_letters = (SELECT COUNT(*) FROM stream_dead_letters WHERE group_id = id),
        jobs = (SELECT COALESCE(SUM(last_seq - first_seq + 1), 0) FROM stream_jobs
            WHERE group_id = id)""",
    """CREATE INDEX stream_jobs_by_key ON stream_jobs (group_id, job_key, due_at, first_seq)
        WHERE job_key IS NOT NULL""",
    """CREATE INDEX stream_jobs_by_topic ON stream_jobs (group_id, topic, due_at, first_seq)
        WHERE topic IS NOT NULL AND due_at < 1000000000000000000""",
    # `beat` rises with each sign of life, the last of which came in `session`.
    """CREATE TABLE stream_workers (
        group_id BIGINT NOT NULL,
        id TEXT NOT NULL,
        beat BIGINT NOT NULL,
        session TEXT NOT NULL,
        name TEXT NOT NULL,
        label TEXT NOT NULL,
        since BIGINT NOT NULL,
        PRIMARY KEY (group_id, id)
    ) WITHOUT ROWID""",
    # The records that a group still needs, and that its stream's log has let go of.
    """CREATE TABLE stream_copies (
        group_id BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        topic TEXT NOT NULL,
        size BIGINT NOT NULL,
        record BLOB NOT NULL,
        checksum BIGINT NOT NULL,
        PRIMARY KEY (group_id, seq)
    )""",
    # A job has a row once it has reported or is finished. Until then its `state` is 'running'.
    """CREATE TABLE queue_tickets (
        group_id BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        state TEXT NOT NULL,
        topic TEXT NOT NULL,
        job_key TEXT,
        stored_at BIGINT NOT NULL,
        finished_at BIGINT NOT NULL,
        deliveries BIGINT NOT NULL,
        error TEXT NOT NULL,
        result BLOB,
        progress BLOB,
        checksum BIGINT NOT NULL,
        PRIMARY KEY (group_id, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX queue_tickets_by_end ON queue_tickets (group_id, state, finished_at, seq)",
    # `plan` is the call that made it, in msgpack, and `author` and `key_id` who made that.
    """CREATE TABLE queue_schedules (
        group_id BIGINT NOT NULL,
        name TEXT NOT NULL,
        next_at BIGINT NOT NULL,
        plan BLOB NOT NULL,
        by_cron BIGINT NOT NULL,
        author BLOB NOT NULL,
        key_id TEXT NOT NULL,
        last_job TEXT,
        error TEXT NOT NULL,
        PRIMARY KEY (group_id, name)
    )""",
    "CREATE INDEX queue_schedules_by_time ON queue_schedules (next_at)",
)
