"""The library's SQLite file, which several threads and processes use at once."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from longbrush_agent.contract.errors import LongbrushError

# The format's version is the number of entries applied. Add to the end; never edit a released one.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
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
            warnings TEXT NOT NULL
        )""",
        "CREATE INDEX jobs_by_state ON jobs (state, host)",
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
    ),
)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._guarded(), filelock.FileLock(path.with_suffix(".lock")):
            self._connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
            version = self.query("PRAGMA user_version")[0][0]
            if version > len(MIGRATIONS):
                message = f"The library {path} was written by a newer Longbrush."
                raise LongbrushError("newer_library", message, "Update Longbrush to open it.")
            # FULL, because a commit is what allows a host to delete its copy of a picture.
            for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                self.query(f"PRAGMA {setting}")
            for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                with self.transaction():
                    for statement in (*statements, f"PRAGMA user_version = {number}"):
                        self.query(statement)

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock, against other processes too."""
        with self._guarded():
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    def setting(self, key: str) -> str | None:
        rows = self.query("SELECT value FROM settings WHERE key = ?", [key])
        return rows[0][0] if rows else None

    def set_setting(self, key: str, value: str) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", [key, value])

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                message = f"The library {self.path} cannot be used: {error}."
                if isinstance(error, sqlite3.OperationalError):
                    remedy = "Check that its disk has free space and can be written."
                    raise LongbrushError("library", message, remedy, transient=True) from error
                remedy = "If the file is damaged, move it away; your pictures are not in it."
                raise LongbrushError("library", message, remedy) from error
