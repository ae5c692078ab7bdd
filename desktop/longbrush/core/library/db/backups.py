"""Copies of the library's database: one a day, and one before each migration."""

import contextlib
import sqlite3
from datetime import date
from pathlib import Path

import filelock

from longbrush.core.disk import writing_to
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import PARTIAL_SUFFIX, rename_durably

DAYS_KEPT = 7


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def passes_integrity_check(path: Path, check: str = "integrity_check") -> bool:
    """Run an integrity check; an empty file fails. Only the full check verifies the indexes."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            return bool(version and connection.execute(f"PRAGMA {check}(1)").fetchone()[0] == "ok")
    except sqlite3.DatabaseError as error:
        if is_corruption(error):
            return False
        raise


class Backups:
    def __init__(self, database: Path) -> None:
        self._database, self.folder = database, database.with_name("backups")
        self.suspect_marker = database.with_suffix(".suspect")  # requests a check at the next start

    def all(self) -> list[Path]:
        """List the backups, newest first."""
        return sorted(self.folder.glob("*.sqlite"), key=lambda it: it.stat().st_mtime, reverse=True)

    def flag_damaged(self) -> LongbrushError:
        """Request an integrity check at the next start, and return the error to raise."""
        with contextlib.suppress(OSError):
            self.suspect_marker.touch()
        message = f"The library {self._database} is damaged. Your pictures are not in it."
        remedy = "Start Longbrush again, and it is rebuilt."
        return LongbrushError("damaged_library", message, remedy)

    def daily(self, again: bool = False) -> Path:
        """Return today's backup, making it if it is missing or `again` is set."""
        path = self.folder / f"library-{date.today()}.sqlite"
        if again or not path.exists():
            self._copy_to(path)
            for old in [it for it in self.all() if it.name.startswith("library-")][DAYS_KEPT:]:
                old.unlink(missing_ok=True)
        return path

    def renew(self) -> None:
        """Redo today's backup after work that a rebuild would lose. `daily` reports failures."""
        with contextlib.suppress(LongbrushError):
            self.daily(again=True)

    def before_migration(self, version: int) -> None:
        self._copy_to(self.folder / f"format-{version}.sqlite")

    def _copy_to(self, path: Path) -> None:
        """Back up on a separate connection, so as not to block others. Discard a damaged copy."""
        partial = self.folder / f"copy{PARTIAL_SUFFIX}"
        try:
            with writing_to(self.folder), contextlib.ExitStack() as tidy:
                self.folder.mkdir(exist_ok=True)
                tidy.enter_context(filelock.FileLock(self.folder / "copy.lock"))
                tidy.callback(partial.unlink, missing_ok=True)
                partial.unlink(missing_ok=True)
                with contextlib.closing(sqlite3.connect(self._database, timeout=30)) as source:
                    source.execute("VACUUM INTO ?", [str(partial)])
                if not passes_integrity_check(partial, "quick_check"):  # its indexes are new
                    raise self.flag_damaged()
                rename_durably(partial, path)
        except sqlite3.DatabaseError as error:
            if is_corruption(error):
                raise self.flag_damaged() from error
            message = f"The library cannot be backed up: {error}."
            remedy = f"Check that {self.folder} has free space."
            raise LongbrushError("backup", message, remedy, transient=True) from error
