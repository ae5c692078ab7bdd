"""The folders that the user has chosen for pictures and models, and any unfinished move."""

import contextlib
import os
from enum import StrEnum
from pathlib import Path

import msgspec

from longbrush.core.json_file import VersionedJsonFile
from longbrush_agent.contract.errors import LongbrushError

FOLDERS_FILE = "folders.json"
# In a chosen folder. An unplugged drive may leave an empty folder in its place, but not this.
MARKER_FILE = ".longbrush-folder"


class FolderKind(StrEnum):
    PICTURES = "pictures"
    MODELS = "models"
    LIBRARY = "library"


class MoveStage(StrEnum):
    COPYING = "copying"
    COPIED = "copied"  # the window switches to a library's copy when it next opens
    SWITCHED = "switched"  # the new folder is in use, and only the deleting is left


class FolderMove(msgspec.Struct, frozen=True):
    id: str
    kind: FolderKind
    source: str
    target: str
    stage: MoveStage = MoveStage.COPYING


class ChosenFolders(msgspec.Struct):
    """`paths` are absolute, or relative to the library's folder if they lie in it."""

    format: int = 1
    paths: dict[FolderKind, str] = {}
    move: FolderMove | None = None


def folders_file(root: Path) -> VersionedJsonFile[ChosenFolders]:
    title = "The record of your pictures and models folders"
    return VersionedJsonFile(root / FOLDERS_FILE, ChosenFolders, "folders", title)


def unfinished_move(root: Path) -> FolderMove | None:
    return folders_file(root).read().move if (root / FOLDERS_FILE).exists() else None


class MovableFolder:
    """The pictures or the models folder, which any process may move while others use it.

    With no library `root`, it stays at `usual`."""

    def __init__(
        self, usual: Path, root: Path | None = None, kind: FolderKind = FolderKind.PICTURES
    ) -> None:
        self.kind, self._usual, self._root = kind, usual, root
        self._record = str(root / FOLDERS_FILE) if root else ""
        self._chosen: Path | None = None
        self._read_at: tuple[int, int, int] | None = None

    @property
    def path(self) -> Path:
        """Where it is now. That costs one `stat`, unless the record has changed."""
        if self._root:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(self._record)  # noqa: PTH116 - this is called for each picture
                if (now := (status.st_mtime_ns, status.st_size, status.st_ino)) != self._read_at:
                    if stored := folders_file(self._root).read().paths.get(self.kind):
                        self._chosen = self._root / stored
                    self._read_at = now
        return self._chosen or self._usual

    @property
    def is_missing(self) -> bool:
        marker = self.path / MARKER_FILE
        return self._chosen is not None and not os.path.exists(marker)  # noqa: PTH110 - never raises

    def require(self) -> Path:
        """Return the path, for writing. If its drive is unplugged, raise a transient error."""
        if self.is_missing:
            message = f"Your {self.kind} folder was not found at {self.path}."
            remedy = (
                "Connect its drive. Nothing is saved elsewhere meanwhile, and results wait on "
                "their machine. If its place has changed, choose it again in Settings."
            )
            raise LongbrushError("missing_folder", message, remedy, transient=True)
        return self.path
