"""Remembering exported copies, so that an import does not take them for new pictures."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from longbrush.core.library.db.database import Database
from longbrush.core.library.gallery.walk import WalkedFile
from longbrush.core.library.pictures.paths import PicturePaths, fingerprint_at

EXPORT_FOLDER = "Longbrush exports"  # the window's default, in the user's Pictures


class ExportLog:
    """A copy is known by its size, time and content: it may be moved, and is new once edited."""

    def __init__(self, database: Database, places: PicturePaths) -> None:
        self._db, self._places = database, places

    def note(self, copy: Path) -> None:
        with contextlib.suppress(OSError):  # another program has taken it already
            status = copy.stat()
            values = [status.st_size, status.st_mtime_ns, fingerprint_at(copy)]
            self._db.query("INSERT OR IGNORE INTO exported_files VALUES (?, ?, ?)", values)

    def among(self, files: Sequence[WalkedFile], folder: Path) -> set[WalkedFile]:
        """Return the exported copies among files that were found in `folder`.

        Earlier versions kept no record, so all that is in the default folder counts too."""
        logged = {*map(tuple, self._db.query("SELECT * FROM exported_files") if files else ())}
        suspects = {row[:2] for row in logged}

        def is_copy(file: WalkedFile) -> bool:
            if folder.name != EXPORT_FOLDER and file.key.split("/")[-2] == EXPORT_FOLDER:
                return True
            if (stamp := (file.size, file.modified_ns)) in suspects:
                with contextlib.suppress(OSError):
                    return (*stamp, fingerprint_at(self._places.path(file.key))) in logged
            return False

        return set(filter(is_copy, files))
