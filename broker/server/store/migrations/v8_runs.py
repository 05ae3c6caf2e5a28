"""The step that brought the runs of agents, and the default budget."""

STEP = (
    "ALTER TABLE rooms ADD COLUMN automated_turns BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE rooms ADD COLUMN budget_seq BIGINT NOT NULL DEFAULT 0",
    "UPDATE rooms SET budget_seq = last_seq",
    "ALTER TABLE members ADD COLUMN held BIGINT NOT NULL DEFAULT 0",
    """CREATE TABLE runners (
        participant TEXT NOT NULL PRIMARY KEY,
        running BIGINT NOT NULL,
        state TEXT NOT NULL,
        problem TEXT NOT NULL,
        body TEXT NOT NULL
    )""",
    """CREATE TABLE runs (
        participant TEXT NOT NULL,
        id TEXT NOT NULL,
        started_at BIGINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (participant, id)
    )""",
    "CREATE INDEX runs_by_start ON runs (started_at)",
)
