"""The tables of prompts: styles, presets, wildcard folders, and what the user has drawn with."""

VERSION_1: tuple[str, ...] = (
    """CREATE TABLE styles (
        key TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        prompt TEXT NOT NULL,
        negative TEXT NOT NULL
    )""",
    "CREATE TABLE wildcard_folders (path TEXT PRIMARY KEY)",
    """CREATE TABLE prompts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        prompt TEXT NOT NULL,
        negative TEXT NOT NULL,
        styles TEXT NOT NULL,
        folded TEXT NOT NULL,
        uses INTEGER NOT NULL,
        used_at TEXT NOT NULL,
        UNIQUE (prompt, negative, styles)
    )""",
    "CREATE TABLE phrases (key TEXT PRIMARY KEY, text TEXT NOT NULL, uses INTEGER NOT NULL)",
)

# From this version, a stored recipe may also have a hires pass.
VERSION_4: tuple[str, ...] = (
    "CREATE TABLE presets (key TEXT PRIMARY KEY, name TEXT NOT NULL, record TEXT NOT NULL)",
)
