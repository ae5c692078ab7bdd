"""A flat table of figures."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from longbrush.ui.theme import STEP
from longbrush.ui.widgets import styled


class FiguresTable(QTreeWidget):
    """A table whose first `text_columns` hold text, the last of them stretching to fill."""

    def __init__(self, text_columns: int) -> None:
        super().__init__()
        self._text_columns, self._least_px = text_columns, 0
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.header().setStretchLastSection(False)
        self.header().setSectionsMovable(False)
        self.header().setResizeContentsPrecision(-1)
        styled(self, "figures")

    def set_text_columns(self, count: int) -> None:
        self._text_columns = count

    def fill(
        self, headings: Sequence[str], rows: Sequence[QTreeWidgetItem], meanings: Sequence[str] = ()
    ) -> None:
        self.clear()
        self.setColumnCount(len(headings))
        self.setHeaderLabels(list(headings))
        for at, meaning in enumerate(meanings):
            self.headerItem().setToolTip(at, meaning)
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        for item in (self.headerItem(), *rows):
            for at in range(self._text_columns, len(headings)):
                item.setTextAlignment(at, right)
        self.addTopLevelItems(list(rows))
        for at, heading in enumerate(headings):  # Qt would leave room for an arrow in each
            words_px = self.fontMetrics().horizontalAdvance(heading) + 4 * STEP
            self.setColumnWidth(at, max(words_px, self.sizeHintForColumn(at)) + 2 * STEP)
        self._least_px = self.columnWidth(self._text_columns - 1)
        self._stretch_text_column()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._stretch_text_column()

    def _stretch_text_column(self) -> None:
        """Stretch the last text column. Qt's stretch mode would collapse it before scrolling."""
        at, slack_px = self._text_columns - 1, self.viewport().width() - self.header().length()
        self.setColumnWidth(at, max(self._least_px, self.columnWidth(at) + slack_px))
