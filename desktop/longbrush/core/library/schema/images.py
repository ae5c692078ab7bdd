"""The tables of pictures."""

VERSION_1: tuple[str, ...] = (
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        job TEXT REFERENCES jobs (id),
        position INTEGER,
        path TEXT NOT NULL UNIQUE,
        sha256 TEXT NOT NULL,
        media_type TEXT NOT NULL,
        created_at TEXT NOT NULL,
        recipe TEXT,
        loras TEXT NOT NULL DEFAULT '[]',
        parent INTEGER REFERENCES images (id) ON DELETE SET NULL,
        UNIQUE (job, position)
    )""",
    "CREATE INDEX images_by_hash ON images (sha256)",
)
