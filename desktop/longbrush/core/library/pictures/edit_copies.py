"""Copies of pictures for other apps to edit, and finding what those apps save."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from longbrush.core.disk import writing_to
from longbrush.core.library.metadata.formats import PICTURE_SUFFIXES
from longbrush.core.library.pictures.export import export_picture
from longbrush_agent.contract.files import write_durably

MAX_WATCHED = 20  # the newest copies. None is ever deleted, since it may hold the user's layers.
# The own formats of Krita, Photoshop, GIMP, Paint.NET, Affinity and Clip Studio.
EDITOR_SUFFIXES = (".kra", ".ora", ".psd", ".psb", ".xcf", ".pdn", ".afphoto", ".clip")
_RECORD = ".longbrush.json"
_Stamp = tuple[int, int]  # a file's size and modification time


class _EditRecord(msgspec.Struct):
    """`parent` is the hash of the original, and `seen` has the files that were dealt with."""

    parent: str
    seen: dict[str, _Stamp]
    format: Literal[1] = 1


class SavedEdit(NamedTuple):
    path: Path
    parent: str
    stamp: _Stamp


class EditCopies:
    """Each copy has a folder of its own, so a file saved under another name is found too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._changing: set[SavedEdit] = set()

    def exist(self) -> bool:
        return any(self._records())

    def create(self, picture: Path, sha256: str) -> Path:
        """Write a PNG copy. It has no recipe, because that would not draw the edited picture."""
        folder = self._folder / str(time.time_ns())
        with writing_to(self._folder):
            copy = export_picture(picture, folder, "png", with_metadata=False)
            record = _EditRecord(sha256, {copy.name: _stamp(copy)})
            write_durably(folder / _RECORD, msgspec.json.encode(record))
        return copy

    def saved(self) -> list[SavedEdit]:
        """Return the new or changed files that have stayed the same since the last call."""
        changed = {edit for folder, record in self._records() for edit in _unseen(folder, record)}
        settled, self._changing = changed & self._changing, changed
        return sorted(settled, key=lambda edit: edit.stamp[1])

    def mark_seen(self, edit: SavedEdit) -> None:
        path = edit.path.with_name(_RECORD)
        with writing_to(self._folder):
            record = msgspec.json.decode(path.read_bytes(), type=_EditRecord)
            record.seen[edit.path.name] = edit.stamp
            write_durably(path, msgspec.json.encode(record))

    def _records(self) -> Iterator[tuple[Path, _EditRecord]]:
        for path in sorted(self._folder.glob(f"*/{_RECORD}"))[-MAX_WATCHED:]:
            with contextlib.suppress(OSError, ValueError):
                yield path.parent, msgspec.json.decode(path.read_bytes(), type=_EditRecord)


def _stamp(path: Path) -> _Stamp:
    return (stat := path.stat()).st_size, stat.st_mtime_ns


def _unseen(folder: Path, record: _EditRecord) -> Iterator[SavedEdit]:
    with contextlib.suppress(OSError):  # an editor's temporary file may vanish meanwhile
        for path in folder.iterdir():
            is_temporary = path.name.startswith((".", "~")) or path.stem.endswith("-autosave")
            is_wanted = path.suffix.lower() in (*PICTURE_SUFFIXES, *EDITOR_SUFFIXES)
            if is_wanted and not is_temporary and record.seen.get(path.name) != _stamp(path):
                yield SavedEdit(path, record.parent, _stamp(path))
