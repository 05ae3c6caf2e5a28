"""The tables of rooms. Times are unix milliseconds, and each `body` is JSON."""

TABLES: tuple[str, ...] = (
    """CREATE TABLE rooms (
        topic TEXT NOT NULL PRIMARY KEY,
        id BIGINT NOT NULL,
        purpose TEXT NOT NULL,
        private BIGINT NOT NULL,
        listed BIGINT NOT NULL,
        opener TEXT NOT NULL,
        opened_at BIGINT NOT NULL,
        closed BIGINT NOT NULL,
        head TEXT,
        roster BIGINT NOT NULL,
        member_count BIGINT NOT NULL,
        first_seq BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        last_at BIGINT NOT NULL,
        tally BIGINT NOT NULL
    )""",
    "CREATE UNIQUE INDEX rooms_by_id ON rooms (id)",
    "CREATE INDEX rooms_by_opener ON rooms (opener) WHERE closed = 0",
    """CREATE TABLE members (
        room BIGINT NOT NULL,
        participant TEXT NOT NULL,
        name TEXT NOT NULL,
        kind TEXT NOT NULL,
        handle TEXT NOT NULL,
        standing TEXT NOT NULL,
        since BIGINT NOT NULL,
        read_seq BIGINT NOT NULL,
        PRIMARY KEY (room, participant)
    ) WITHOUT ROWID""",
    "CREATE INDEX members_by_participant ON members (participant, standing)",
    "CREATE INDEX members_by_handle ON members (room, handle, standing, name, kind)",
    """CREATE TABLE entries (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        message_id TEXT NOT NULL,
        type TEXT NOT NULL,
        kind TEXT NOT NULL,
        in_reply_to TEXT,
        stored_at BIGINT NOT NULL,
        voice BIGINT,
        tally BIGINT NOT NULL,
        retry_key TEXT,
        body TEXT NOT NULL,
        PRIMARY KEY (room, seq)
    )""",
    "CREATE UNIQUE INDEX entries_by_id ON entries (message_id, room)",
    "CREATE UNIQUE INDEX entries_by_key ON entries (retry_key, room) WHERE retry_key IS NOT NULL",
    """CREATE TABLE tallies (
        voice BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        room BIGINT NOT NULL,
        spoken BIGINT NOT NULL,
        total BIGINT NOT NULL,
        PRIMARY KEY (voice, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX tallies_by_room ON tallies (room, seq)",
    """CREATE TABLE mentions (
        room BIGINT NOT NULL,
        audience TEXT NOT NULL,
        seq BIGINT NOT NULL,
        sender TEXT NOT NULL,
        PRIMARY KEY (room, audience, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX mentions_by_seq ON mentions (room, seq)",
    """CREATE TABLE asks (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        audience TEXT NOT NULL,
        asker TEXT NOT NULL,
        kind TEXT NOT NULL,
        PRIMARY KEY (room, seq, audience)
    ) WITHOUT ROWID""",
    "CREATE INDEX asks_by_audience ON asks (room, kind, audience, asker, seq)",
    "CREATE INDEX asks_by_asker ON asks (room, asker, seq)",
    """CREATE TABLE lanes (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        holder TEXT NOT NULL,
        expires_at BIGINT,
        body TEXT NOT NULL,
        PRIMARY KEY (room, seq)
    )""",
    "CREATE INDEX lanes_by_expiry ON lanes (expires_at) WHERE expires_at IS NOT NULL",
    """CREATE TABLE claims (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        key_id TEXT NOT NULL,
        PRIMARY KEY (room, seq)
    ) WITHOUT ROWID""",
    """CREATE TABLE stances (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        participant TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (room, seq, participant)
    )""",
    """CREATE TABLE heads (
        room BIGINT NOT NULL,
        short_id TEXT NOT NULL,
        commit_id TEXT NOT NULL,
        PRIMARY KEY (room, short_id, commit_id)
    ) WITHOUT ROWID""",
    """CREATE TABLE findings (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        place BIGINT NOT NULL,
        resolved BIGINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (room, seq, place)
    )""",
    "CREATE INDEX findings_by_state ON findings (room, resolved, seq, place)",
    """CREATE TABLE reactions (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        emoji TEXT NOT NULL,
        participant TEXT NOT NULL,
        PRIMARY KEY (room, seq, emoji, participant)
    ) WITHOUT ROWID""",
    """CREATE TABLE profiles (
        participant TEXT NOT NULL PRIMARY KEY,
        name TEXT NOT NULL,
        kind TEXT NOT NULL,
        status TEXT NOT NULL,
        last_seen BIGINT NOT NULL,
        policy TEXT NOT NULL,
        allowed TEXT NOT NULL
    )""",
    "CREATE INDEX profiles_by_last_seen ON profiles (last_seen)",
    """CREATE TABLE rings (
        id TEXT NOT NULL PRIMARY KEY,
        caller TEXT NOT NULL,
        callee TEXT NOT NULL,
        state TEXT NOT NULL,
        deferred BIGINT NOT NULL,
        due_at BIGINT NOT NULL,
        body TEXT NOT NULL
    )""",
    "CREATE INDEX rings_by_caller ON rings (caller, deferred)",
    "CREATE INDEX rings_by_callee ON rings (callee, state)",
    "CREATE INDEX rings_by_due ON rings (due_at)",
)
