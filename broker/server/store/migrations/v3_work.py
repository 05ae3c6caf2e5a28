"""The step that brought tasks, heads of lanes, verdicts, and mentions that a read jumped over."""

STEP: tuple[str, ...] = (
    "ALTER TABLE entries RENAME COLUMN voice TO sender_key",
    "ALTER TABLE tallies RENAME COLUMN voice TO sender_key",
    "CREATE INDEX entries_by_parent ON entries (in_reply_to, room, seq)"
    " WHERE in_reply_to IS NOT NULL",
    """CREATE TABLE tasks (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        state TEXT NOT NULL,
        exclusive BIGINT NOT NULL,
        last_assignees TEXT NOT NULL,
        result_seq BIGINT,
        PRIMARY KEY (room, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX tasks_by_state ON tasks (room, state, seq)",
    """INSERT INTO tasks SELECT room, seq, CASE
        WHEN EXISTS (SELECT 1 FROM asks WHERE asks.room = e.room AND asks.seq = e.seq) THEN 'open'
        ELSE 'done' END, 0, '', NULL FROM entries e WHERE kind = 'task_handed_over'""",
    """CREATE TABLE mention_states (
        room BIGINT NOT NULL,
        participant TEXT NOT NULL,
        seq BIGINT NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (room, participant, seq)
    ) WITHOUT ROWID""",
    """CREATE TABLE lane_heads (
        room BIGINT NOT NULL,
        lane TEXT NOT NULL,
        commit_id TEXT NOT NULL,
        short_id TEXT NOT NULL,
        current_since BIGINT,
        PRIMARY KEY (room, lane, commit_id)
    ) WITHOUT ROWID""",
    "CREATE INDEX lane_heads_by_commit ON lane_heads (room, short_id)",
    "CREATE INDEX lane_heads_now ON lane_heads (room, current_since)"
    " WHERE current_since IS NOT NULL",
    """CREATE TABLE reviews (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        PRIMARY KEY (room, seq)
    ) WITHOUT ROWID""",
    "INSERT INTO reviews SELECT room, seq FROM entries WHERE kind = 'review_submitted'",
    # Open rings that would let someone back into a room that they were removed from.
    """DELETE FROM rings WHERE state IN ('ringing', 'deferred') AND EXISTS (
        SELECT 1 FROM members JOIN rooms ON rooms.id = members.room
        WHERE participant = rings.callee AND standing = 'removed'
        AND REPLACE(rings.body, '"topic":"' || topic || '"', '') <> rings.body)""",
)
