"""The step that noted when each put an artifact, and whose a group's copies and results are."""

STEP = ("ALTER TABLE artifact_puts ADD COLUMN put_at BIGINT",)

STREAMS_STEP = (
    "ALTER TABLE stream_copies ADD COLUMN sender TEXT",
    "ALTER TABLE queue_tickets ADD COLUMN worker TEXT",
)
