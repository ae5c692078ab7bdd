"""The completion popup. It overlays the window and never takes the focus, so that typing,
input methods and Ctrl+Enter keep working."""

from PySide6.QtCore import QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import (
    QListWidget,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from longbrush.core.recipes.prompting.completion import Completion, Completions
from longbrush.state.history import AnyIndex
from longbrush.ui import theme
from longbrush.ui.widgets import named, styled

WIDTH_PX, ROWS = 340, 8


class _CompletionDelegate(QStyledItemDelegate):
    def __init__(self, owner: "CompletionPopup") -> None:
        super().__init__(owner)
        self._owner = owner

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        return QSize(1, theme.CONTROL_PX)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        entry, metrics = self._owner.completions[index.row()].entry, option.fontMetrics
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(theme.RAISED))
        inner, cut = option.rect.adjusted(8, 0, -8, 0), Qt.TextElideMode.ElideRight
        note = entry.note if entry.fits else f"{entry.note}: does not fit"
        if index.row() == max(0, self._owner.currentRow()):
            note += "  ·  Tab"
        note = metrics.elidedText(note, Qt.TextElideMode.ElideMiddle, inner.width() // 2)
        room = inner.width() - metrics.horizontalAdvance(note) - 8
        middle = Qt.AlignmentFlag.AlignVCenter
        painter.setPen(QColor(theme.MUTED))
        painter.drawText(inner, middle | Qt.AlignmentFlag.AlignRight, note)
        painter.setPen(QColor(theme.TEXT if entry.fits else theme.MUTED))
        painter.drawText(inner, middle, metrics.elidedText(entry.label, cut, room))


class CompletionPopup(QListWidget):
    taken = Signal(object)  # a Completion

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        named(styled(self, "offers"), "Completions")
        self.completions: list[Completion] = []
        self.setItemDelegate(_CompletionDelegate(self))
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(self._take)
        self.hide()

    def show_completions(self, offers: Completions, box: QWidget, cursor: QRect) -> None:
        """Show completions. A plain word selects none, so that Enter still starts a new line."""
        self.clear()
        self.completions, window = offers.listed, box.window()
        self.addItems([offer.entry.label for offer in self.completions])
        self.setCurrentRow(0 if offers.invited else -1)
        if self.parentWidget() is not window:
            self.setParent(window)
        self.resize(WIDTH_PX, min(ROWS, self.count()) * theme.CONTROL_PX + 2)
        corner = box.mapTo(window, cursor.bottomLeft() + QPoint(-9, theme.STEP))
        if corner.y() + self.height() > window.height():
            corner -= QPoint(0, self.height() + cursor.height() + 2 * theme.STEP)
        self.move(max(0, min(corner.x(), window.width() - WIDTH_PX)), max(0, corner.y()))
        self.setVisible(bool(self.completions))
        self.raise_()

    def handle_key(self, key: int) -> bool:
        """Handle a key press; return whether the popup consumed it."""
        if self.isHidden():
            return False
        if key in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            row = self.currentRow() + 1 if key == Qt.Key.Key_Down else max(0, self.currentRow()) - 1
            self.setCurrentRow(row % self.count())
        elif key == Qt.Key.Key_Escape:
            self.hide()
        elif key == Qt.Key.Key_Tab or (
            key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentRow() >= 0
        ):
            self._take()
        else:
            return False
        return True

    def _take(self) -> None:
        self.hide()
        self.taken.emit(self.completions[max(0, self.currentRow())])
