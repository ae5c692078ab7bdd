"""The latest pictures, grouped by job, with thumbnails decoded off the GUI thread."""

import sys
from pathlib import Path

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QImage

from longbrush.core.library.pictures.images import Picture
from longbrush.state.background import Background, TaskQueue
from longbrush.state.image_cache import ImageCache, ImageKey, read_image, read_key

HISTORY_PICTURES = 600
THUMBNAIL_PX = 256
CACHE_BYTES = 32 << 20
AnyIndex = QModelIndex | QPersistentModelIndex


def read_picture(path: Path, longest_px: int | None = None) -> QImage:
    """Call `read_image`, by default at full size."""
    return read_image(path, longest_px or sys.maxsize)


class HistoryModel(QAbstractTableModel):
    """Recent pictures, newest job first, without bulk output and training samples.

    A row is a job's heading or some of its pictures."""

    arrived = Signal(Picture)  # the newest of the pictures just added
    replaced = Signal()

    def __init__(self, background: Background) -> None:
        super().__init__()
        self._pictures: list[Picture] = []
        self._rows: list[Picture | list[Picture]] = []
        self._jobs: dict[str, list[Picture]] = {}
        self._by_id: dict[int, Picture] = {}  # in the order shown
        self._columns = 2
        self._thumbnails = ImageCache(background, TaskQueue.THUMBNAILS, read_key, CACHE_BYTES)
        self._thumbnails.ready.connect(self._repaint)

    @property
    def newest(self) -> Picture | None:
        return next(iter(self._pictures), None)

    def ids(self) -> list[int]:
        """Return the pictures' ids, in the order shown."""
        return [*self._by_id]

    def find(self, picture_id: int | None) -> Picture | None:
        return self._by_id.get(picture_id or 0)

    def of_job(self, job_id: str | None) -> list[Picture]:
        return self._jobs.get(job_id or "", [])

    def add(self, newest_first: list[Picture]) -> None:
        known = self.newest.id if self.newest else 0
        if fresh := [picture for picture in newest_first if picture.id > known]:
            self._pictures = [*fresh, *self._pictures][:HISTORY_PICTURES]
            self._lay_out()
            self.arrived.emit(fresh[0])

    def replace(self, newest_first: list[Picture]) -> None:
        """Replace the whole history, after pictures were deleted, restored or moved."""
        if newest_first != self._pictures:
            self._pictures = newest_first[:HISTORY_PICTURES]
            self._thumbnails.retry_failures()
            self._lay_out()
        self.replaced.emit()

    def set_columns(self, columns: int) -> None:
        if columns != self._columns:
            self._columns = columns
            self._lay_out()

    def heading(self, row: int) -> Picture | None:
        """Return the job's first picture if this row is a heading, or else None."""
        content = self._rows[row]
        return content if isinstance(content, Picture) else None

    def picture(self, index: AnyIndex) -> Picture | None:
        content = self._rows[index.row()] if index.isValid() else None
        if isinstance(content, list) and index.column() < len(content):
            return content[index.column()]
        return None

    def index_of(self, picture: Picture) -> QModelIndex:
        for row, content in enumerate(self._rows):
            if isinstance(content, list) and picture.id in (ids := [each.id for each in content]):
                return self.index(row, ids.index(picture.id))
        return QModelIndex()

    def thumbnail(self, picture: Picture) -> QImage | None:
        """Return a thumbnail, or None while it is decoded; `dataChanged` then follows."""
        return self._thumbnails.fetch(ImageKey(picture.path, picture.id, THUMBNAIL_PX))

    def rowCount(self, parent: AnyIndex | None = None) -> int:
        return 0 if parent and parent.isValid() else len(self._rows)

    def columnCount(self, parent: AnyIndex | None = None) -> int:
        return 0 if parent and parent.isValid() else self._columns

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        usable = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
        return usable if self.picture(index) else Qt.ItemFlag.NoItemFlags

    def data(self, index: AnyIndex, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        picture = self.picture(index)
        if picture and role == Qt.ItemDataRole.AccessibleTextRole:
            return f"{picture.recipe.prompt}, seed {picture.recipe.seed}"
        return None

    def _repaint(self) -> None:
        if self._rows:
            last = self.index(len(self._rows) - 1, self._columns - 1)
            self.dataChanged.emit(self.index(0, 0), last)

    def _lay_out(self) -> None:
        groups: dict[str, list[Picture]] = {}
        for picture in reversed(self._pictures):
            groups.setdefault(picture.job, []).append(picture)
        self.beginResetModel()
        self._rows = []
        self._jobs = {job: sorted(groups[job], key=lambda it: it.index) for job in reversed(groups)}
        self._by_id = {each.id: each for group in self._jobs.values() for each in group}
        for group in self._jobs.values():
            starts = range(0, len(group), self._columns)
            self._rows += [group[0], *(group[at : at + self._columns] for at in starts)]
        self.endResetModel()
