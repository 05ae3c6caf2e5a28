"""The step that brought rotation, expiry, bounds for keys, and the audit log."""

STEP: tuple[str, ...] = (
    "ALTER TABLE access_keys ADD COLUMN expires_at BIGINT",
    "ALTER TABLE access_keys ADD COLUMN bounds TEXT",
    # A secret has an end once a rotation has replaced it.
    "ALTER TABLE key_secrets ADD COLUMN ends_at BIGINT",
    # The digest of the secret that a browser session ends with, once that has an end.
    "ALTER TABLE sign_ins ADD COLUMN secret TEXT",
    """CREATE TABLE audit (
        at BIGINT NOT NULL,
        id TEXT NOT NULL,
        actor_id TEXT,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        target TEXT NOT NULL,
        detail TEXT NOT NULL,
        PRIMARY KEY (at, id)
    ) WITHOUT ROWID""",
    "CREATE INDEX audit_by_action ON audit (action, at)",
)
