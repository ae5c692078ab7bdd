"""The library's SQLite file, which several threads and processes use at once."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from longbrush.core.library.db.backups import Backups, is_corruption
from longbrush.core.library.db.schema import MIGRATIONS
from longbrush_agent.contract.errors import LongbrushError

CACHE_KB = 32_000  # holds the indexes that a search of 100,000 pictures reads


class Database:
    def __init__(self, path: Path) -> None:
        """Open and migrate the database. The caller must keep other processes from doing so."""
        self.path, self.backups = path, Backups(path)
        self._lock = threading.RLock()
        with self._guarded(), ExitStack() as on_failure:
            self._connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(self._connection.close)
            self._connection.row_factory = sqlite3.Row
            version = self.query("PRAGMA user_version")[0][0]
            if version > len(MIGRATIONS):
                message = f"The library {path} was written by a newer Longbrush."
                raise LongbrushError("newer_library", message, "Update Longbrush to open it.")
            # FULL, because a commit is what allows a host to delete its copy of a picture.
            for setting in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                self.query(f"PRAGMA {setting}")
            self.query(f"PRAGMA cache_size = -{CACHE_KB}")
            if 0 < version < len(MIGRATIONS):
                self.backups.before_migration(version)
            for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                with self.transaction():
                    for statement in (*statements, f"PRAGMA user_version = {number}"):
                        self.query(statement)
            self.query("SELECT count(*) FROM settings")
            on_failure.pop_all()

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
                if is_corruption(error):
                    raise self.backups.flag_damaged() from error
                message = f"The library {self.path} cannot be used: {error}."
                if isinstance(error, sqlite3.OperationalError):
                    remedy = "Check that its disk has free space and can be written."
                    raise LongbrushError("library", message, remedy, transient=True) from error
                raise LongbrushError("library", message, "Please report it.") from error
