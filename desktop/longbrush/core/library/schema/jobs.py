"""The tables of settings and jobs."""

VERSION_1: tuple[str, ...] = (
    "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "INSERT INTO settings VALUES ('library_id', lower(hex(randomblob(8))))",
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        host TEXT NOT NULL,
        created_at TEXT NOT NULL,
        body TEXT NOT NULL,
        total INTEGER NOT NULL,
        state TEXT NOT NULL,
        round INTEGER NOT NULL DEFAULT 0,
        sent INTEGER NOT NULL DEFAULT 0,
        collected INTEGER NOT NULL DEFAULT 0,
        problem TEXT,
        warnings TEXT NOT NULL,
        is_fleet INTEGER NOT NULL DEFAULT 0,
        paused INTEGER NOT NULL DEFAULT 0,
        report TEXT,
        holdup TEXT
    )""",
    "CREATE INDEX jobs_by_state ON jobs (state, host)",
)
