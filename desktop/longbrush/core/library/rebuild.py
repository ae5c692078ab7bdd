"""Rebuilding a restored or empty library from the records embedded in its pictures."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from longbrush.core.home import DAY_FOLDERS, OPENED_FOLDER
from longbrush.core.library.db.database import Database
from longbrush.core.library.jobs import Jobs
from longbrush.core.library.pictures.images import Images
from longbrush.core.library.pictures.index import PictureIndex
from longbrush.core.library.pictures.media import embedded_record, media_type_at
from longbrush.core.library.pictures.paths import RELATIVE_PREFIX, PicturePaths, PictureState
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.media import MEDIA_TYPES

_REBUILT, _VISITED = "rebuilt", "visited "  # settings, the second with a host's name
_UNREAD = "rebuild_unread.v1"  # the backup's time, while a rebuild waits for an unplugged drive


class RecoveryState:
    """Tracks which hosts may still hold pictures of jobs that a rebuilt library has forgotten."""

    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def is_rebuilt(self) -> bool:
        return bool(self._db.setting(_REBUILT))

    @property
    def waiting_backup(self) -> str | None:
        """The backup's time ("" for none), if a rebuild has yet to read an unplugged folder."""
        return self._db.setting(_UNREAD)

    def wait_for_folders(self, backed_up: str | None) -> None:
        """Record that a rebuild must be repeated, or with None that it need not."""
        if backed_up is None:
            self._db.query("DELETE FROM settings WHERE key = ?", [_UNREAD])
        else:
            self._db.set_setting(_UNREAD, backed_up)

    def needs_collection(self, host: str) -> bool:
        return self._db.setting(_REBUILT) != self._db.setting(_VISITED + host)

    def mark_collected(self, host: str) -> None:
        """Record that this host has no uncollected results."""
        if self.needs_collection(host):
            self._db.set_setting(_VISITED + host, self._db.setting(_REBUILT) or "")


def begin_rebuild(database: Database, jobs: Jobs, pictures: Path, has_backup: bool) -> None:
    """Recover the library's id and mark open jobs unconfirmed, before any host is contacted."""
    if not has_backup:  # hosts and rented machines know the library by its id
        for path in _newest_first(pictures, f"{DAY_FOLDERS}/**"):
            with contextlib.suppress(OSError):
                if record := embedded_record(path.read_bytes(), media_type_at(path)):
                    database.set_setting("library_id", record.library)
                    break
    jobs.mark_open_unconfirmed()
    database.set_setting(_REBUILT, secrets.token_hex(4))


def reindex_pictures(database: Database, jobs: Jobs, images: Images, backed_up: str) -> str:
    """Index the pictures that the database lacks, and return a notice. It is safe to repeat."""
    found = 0
    for path in _unlisted(database, PicturePaths(images.folder)):
        with contextlib.suppress(OSError):
            if record := embedded_record(data := path.read_bytes(), media_type_at(path)):
                job = jobs.get(record.job) or jobs.add_placeholder(record, path.stat().st_mtime)
                found += images.adopt(job, record, _out_of_trash(path, images.folder), data)
    _import_opened(database, images)
    source = f"its backup of {backed_up}" if backed_up else "nothing but its pictures"
    lost = "since then" if backed_up else "and your list of models"
    return (
        f"The library was lost or damaged, and has been rebuilt from {source}. Pictures read "
        f"again: {found:,}. Stars, boards and other changes {lost} are lost."
    )


def _import_opened(database: Database, images: Images) -> None:
    from longbrush.core.library.gallery.importer import Importer  # it imports every file format

    with contextlib.suppress(LongbrushError):  # no picture has been opened
        importer = Importer(database, PictureIndex(database), PicturePaths(images.storage))
        importer.add(images.folder / OPENED_FOLDER)


def _unlisted(database: Database, places: PicturePaths) -> Iterator[Path]:
    """Yield the files that have no row: originals first, then copies in the user's subfolders."""
    sql = "SELECT id, path, state FROM images WHERE path LIKE ?"
    listed = {
        places.in_trash(number, key) if state == PictureState.TRASHED else places.path(key)
        for number, key, state in database.query(sql, [f"{RELATIVE_PREFIX}%"])
    }
    patterns = f"{DAY_FOLDERS}/**", f"{places.trash.name}/**", "**"
    paths = [path for each in patterns for path in _newest_first(places.pictures, each)]
    return (path for path in dict.fromkeys(paths) if path not in listed)


def _newest_first(pictures: Path, folders: str) -> list[Path]:
    """Return the files that may hold a record, in the folders that match a glob pattern."""
    patterns = (f"{folders}/*.{each.suffix}" for each in MEDIA_TYPES.values() if each.has_record)
    return sorted((path for each in patterns for path in pictures.glob(each)), reverse=True)


def _out_of_trash(path: Path, pictures: Path) -> Path:
    """Move a trashed file to `recovered/`: its deletion is forgotten, so the user decides again."""
    if not path.is_relative_to(PicturePaths(pictures).trash):
        return path
    (folder := pictures / "recovered").mkdir(exist_ok=True)
    return path.replace(folder / path.name)
