"""A dataset's pictures, a row each, with caption and flags."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QStyle, QStyledItemDelegate

from longbrush.core.library.training.datasets import DatasetItem
from longbrush.ui import theme
from longbrush.ui.theme import icon, use_small_font
from longbrush.ui.train.thumbnails import TrainThumbnails
from longbrush.ui.widgets import PlainTable, named, styled

PICTURE_PX, PAD_PX = 64, 6
Index = QModelIndex | QPersistentModelIndex
_ELIDED = Qt.TextElideMode.ElideRight


class _DatasetModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.items: list[DatasetItem] = []
        self.flagged: dict[str, list[str]] = {}

    def rowCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return len(self.items)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.AccessibleTextRole:
            item = self.items[index.row()]
            return ". ".join([Path(item.path).name, item.caption, *self.flagged.get(item.path, [])])
        return None


class _DatasetDelegate(QStyledItemDelegate):
    def __init__(self, rows: _DatasetModel, thumbnails: TrainThumbnails) -> None:
        super().__init__()
        self._rows, self._thumbnails = rows, thumbnails

    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        item = self._rows.items[index.row()]
        inner = option.rect.adjusted(PAD_PX, PAD_PX, -PAD_PX, -PAD_PX)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(theme.RAISED))
            painter.fillRect(
                option.rect.adjusted(0, 0, 2 - option.rect.width(), 0), QColor(theme.ACCENT)
            )
        square = QRect(inner.x(), inner.y(), PICTURE_PX, PICTURE_PX)
        self._thumbnails.paint(painter, square, item.path)
        text_rect = inner.adjusted(PICTURE_PX + 2 * PAD_PX, 2, 0, -2)
        two_lines = QRect(text_rect)
        two_lines.setHeight(2 * option.fontMetrics.lineSpacing())
        painter.setPen(QColor(theme.TEXT))
        caption = option.fontMetrics.elidedText(item.caption, _ELIDED, int(1.8 * text_rect.width()))
        painter.drawText(two_lines, Qt.TextFlag.TextWordWrap, caption)
        use_small_font(painter)
        footer = Path(item.path).name
        if item.repeats > 1:
            footer += f" · shown {item.repeats} times"
        if flags := self._rows.flagged.get(item.path):
            icon("note").paint(painter, QRect(text_rect.x(), text_rect.bottom() - 14, 14, 14))
            text_rect, footer = text_rect.adjusted(18, 0, 0, 0), " · ".join([*flags, footer])
        painter.setPen(QColor(theme.TEXT if flags else theme.MUTED))
        footer = painter.fontMetrics().elidedText(footer, _ELIDED, text_rect.width())
        painter.drawText(text_rect, Qt.AlignmentFlag.AlignBottom, footer)
        painter.restore()


class DatasetTable(PlainTable):
    def __init__(self, thumbnails: TrainThumbnails) -> None:
        super().__init__()
        styled(named(self, "Pictures"), "tiles")
        self.rows, self._thumbnails = _DatasetModel(), thumbnails
        self._delegate = _DatasetDelegate(self.rows, thumbnails)
        self.setModel(self.rows)
        self.setItemDelegate(self._delegate)
        self.horizontalHeader().setStretchLastSection(True)
        self.verticalHeader().setDefaultSectionSize(PICTURE_PX + 2 * PAD_PX)
        thumbnails.ready.connect(self.viewport().update)

    @property
    def current(self) -> DatasetItem | None:
        index = self.currentIndex()
        return self.rows.items[index.row()] if index.isValid() else None

    def selected(self) -> list[str]:
        return [self.rows.items[index.row()].path for index in self.selectedIndexes()]

    def show_items(self, items: list[DatasetItem], flagged: dict[str, list[str]]) -> None:
        paths, current, row = [it.path for it in items], self.current, self.currentIndex().row()
        self.rows.flagged = flagged
        if paths == [item.path for item in self.rows.items]:
            self.rows.items = items
        else:
            self.rows.beginResetModel()
            self.rows.items = items
            self.rows.endResetModel()
            row = paths.index(current.path) if current and current.path in paths else row
            self.setCurrentIndex(self.rows.index(min(max(row, 0), len(items) - 1)))
        self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        first = max(0, self.rowAt(0))
        seen = self.rows.items[first : first + self.height() // PICTURE_PX + 2]
        self._thumbnails.need(self, (item.path for item in seen), PICTURE_PX)
        super().paintEvent(event)
