"""The tables of models."""

VERSION_1: tuple[str, ...] = (
    """CREATE TABLE models (
        source TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        name TEXT NOT NULL COLLATE NOCASE,
        record TEXT NOT NULL,
        UNIQUE (name, kind)
    )""",
    """CREATE TABLE file_hashes (
        path TEXT PRIMARY KEY,
        size INTEGER NOT NULL,
        modified_ns INTEGER NOT NULL,
        sha256 TEXT NOT NULL
    )""",
)
