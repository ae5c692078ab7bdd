"""Opening the database, and putting a backup in the place of one that is lost or damaged."""

import contextlib
import secrets
import shutil
import sqlite3
from datetime import datetime
from pathlib import Path

import filelock

from longbrush.core.home import DAY_FOLDERS, Home
from longbrush.core.library.db.backups import Backups, passes_integrity_check
from longbrush.core.library.db.database import Database
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.files import PARTIAL_SUFFIX, rename_durably, write_durably


class DatabaseOpener:
    """Opens the database, restoring it if need be. Each process holds a lock while it has the
    library open, so that the file is never replaced under another."""

    def __init__(self, home: Home) -> None:
        self._home, self._path, self._backups = home, home.database, Backups(home.database)
        self._rebuild_marker = home.database.with_suffix(".rebuilding")
        self.open_lock = filelock.FileLock(home.database.with_suffix(".lock"))
        self._rebuild_lock = filelock.FileLock(home.locks / "rebuild.lock", blocking=False)
        in_use = home.locks / f"open-{secrets.token_hex(8)}.lock"
        self._in_use_lock = filelock.FileLock(in_use, thread_local=False)

    def open(self) -> Database:
        """Open the database. The caller must hold `open_lock`."""
        if moved := self._home.forwarded_to:
            message = f"The library has just been moved to {moved}."
            raise LongbrushError("bad_home", message, "Start Longbrush, or the command, again.")
        self._home.locks.mkdir(exist_ok=True)
        is_shared = self.is_open_elsewhere()
        try:
            if self._is_lost() or (self._backups.suspect_marker.exists() and not self._is_sound()):
                self._restore_backup(is_shared)
            database = Database(self._path)
        except LongbrushError as error:
            if error.code != ErrorCode.DAMAGED_LIBRARY:
                raise
            self._restore_backup(is_shared)
            database = Database(self._path)
        self._backups.suspect_marker.unlink(missing_ok=True)
        self._in_use_lock.acquire()
        return database

    def close(self) -> None:
        self._in_use_lock.release()

    def claim_rebuild(self) -> str | None:
        """Claim a pending rebuild: return its backup's time ("" for no backup), or else None."""
        with contextlib.suppress(filelock.Timeout):
            if self._rebuild_marker.exists() and self._rebuild_lock.acquire():
                return self._rebuild_marker.read_text("utf-8")
        return None

    def end_rebuild(self) -> None:
        with self.open_lock:
            self._rebuild_marker.unlink()
            self._rebuild_lock.release()

    def _is_lost(self) -> bool:
        if self._path.exists() and self._path.stat().st_size:
            return False
        return bool(self._backups.all()) or any(self._home.pictures.glob(DAY_FOLDERS))

    def _is_sound(self) -> bool:
        with contextlib.suppress(sqlite3.OperationalError):  # opening the database reports it
            return passes_integrity_check(self._path)
        return True

    def is_open_elsewhere(self) -> bool:
        """Tell whether the library is open other than through this. Hold `open_lock`."""
        found = False
        for path in {*self._home.locks.glob("open-*.lock")} - {Path(self._in_use_lock.lock_file)}:
            try:
                with filelock.FileLock(path, blocking=False):
                    pass
                path.unlink(missing_ok=True)
            except OSError:  # filelock.Timeout is an OSError
                found = True
        return found

    def _restore_backup(self, is_shared: bool) -> None:
        if is_shared:
            message = f"The library {self._path} is lost or damaged, and Longbrush has it open."
            remedy = "Close Longbrush's window and commands. It is rebuilt at the next start."
            raise LongbrushError("library_in_use", message, remedy)
        backup = next(filter(passes_integrity_check, self._backups.all()), None)
        made = datetime.fromtimestamp(backup.stat().st_mtime) if backup else None
        write_durably(self._rebuild_marker, f"{made:%Y-%m-%d %H:%M}".encode() if made else b"")
        aside = self._path.with_name(f"damaged-{datetime.now():%Y%m%d-%H%M%S}.sqlite")
        for ending in ("-wal", "-shm", ""):
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self._path}{ending}").replace(f"{aside}{ending}")
        if backup:
            partial = shutil.copyfile(backup, self._path.with_suffix(PARTIAL_SUFFIX))
            rename_durably(partial, self._path)
