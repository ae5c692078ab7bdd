"""Giving a restored or empty library the pictures that were drawn since. Each says what it is."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from longbrush.core.library.database import Database
from longbrush.core.library.gallery.places import INSIDE, Places, State
from longbrush.core.library.images import Images, record_in
from longbrush.core.library.jobs import Jobs

REBUILT = "rebuilt"  # a setting: hosts may hold pictures of jobs that this library has forgotten


def rebuild(database: Database, jobs: Jobs, images: Images, backed_up: str) -> str:
    """It can be done again after an interruption. Return what to tell the user."""
    found, is_named = 0, bool(backed_up)
    database.set_setting(REBUILT, "yes")
    for path in _unlisted(database, Places(images.folder)):
        with contextlib.suppress(OSError):
            if not (record := record_in(data := path.read_bytes())):
                continue
            if not is_named:  # hosts and rented machines know the library by this
                database.set_setting("library_id", record.library)
                is_named = True
            job = jobs.get(record.job) or jobs.recall(record, path.stat().st_mtime)
            found += images.adopt(job, record, _out_of_trash(path, images.folder), data)
    source = f"its backup of {backed_up}" if backed_up else "nothing but its pictures"
    lost = "since then" if backed_up else "and your list of models"
    return (
        f"The library was lost or damaged, and has been rebuilt from {source}. Pictures read "
        f"again: {found:,}. Stars, boards and other changes {lost} are lost."
    )


def _unlisted(database: Database, places: Places) -> Iterator[Path]:
    """The newest first."""
    rows = database.query("SELECT id, path, state FROM images WHERE path LIKE ?", [f"{INSIDE}%"])
    listed = {
        places.in_trash(number, key) if state == State.TRASHED else places.path(key)
        for number, key, state in rows
    }
    return (
        path for path in sorted(places.pictures.rglob("*.png"), reverse=True) if path not in listed
    )


def _out_of_trash(path: Path, pictures: Path) -> Path:
    """The library no longer knows that it was deleted, so the user gets to decide again."""
    if not path.is_relative_to(Places(pictures).trash):
        return path
    (folder := pictures / "recovered").mkdir(exist_ok=True)
    return path.replace(folder / path.name)
