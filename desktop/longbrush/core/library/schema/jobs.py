"""The tables of settings, jobs and training."""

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
        doubted INTEGER NOT NULL DEFAULT 0,
        collected INTEGER NOT NULL DEFAULT 0,
        problem TEXT,
        warnings TEXT NOT NULL,
        is_fleet INTEGER NOT NULL DEFAULT 0,
        paused INTEGER NOT NULL DEFAULT 0,
        report TEXT,
        holdup TEXT,
        course TEXT
    )""",
    "CREATE INDEX jobs_by_state ON jobs (state, host)",
    # A checkpoint's row outlives its file, so that it is not trained again.
    """CREATE TABLE checkpoints (
        job TEXT NOT NULL REFERENCES jobs (id),
        position INTEGER NOT NULL,
        path TEXT NOT NULL,
        PRIMARY KEY (job, position)
    )""",
    "CREATE TABLE datasets (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
)
