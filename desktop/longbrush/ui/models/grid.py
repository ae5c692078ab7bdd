"""The grid of cards. A table, because a list view lays all its items out again at each change."""

import html
from typing import Generic

from PySide6.QtCore import QEvent, QModelIndex, QPoint, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QHelpEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
)
from PySide6.QtWidgets import QHeaderView, QToolTip

from longbrush.core.library.models.filters import ModelCardData
from longbrush.state.cards import C, CardTable
from longbrush.ui.models.card_painter import CARD_HEIGHT_PX, CARD_PX, BaseCardPainter, info_rect
from longbrush.ui.widgets import PlainTable, named, pin_scroll_bar, styled

SCROLL_STEP_PX = 40


class BaseCardGrid(PlainTable, Generic[C]):
    """A view of cards. It selects by source, so a selection survives searches and resizes."""

    picked = Signal()
    card_clicked = Signal(object)
    card_entered = Signal(object)  # by Enter, or by a double click
    menu_wanted = Signal(QPoint)

    def __init__(self, cards: CardTable[C], faces: BaseCardPainter[C]) -> None:
        super().__init__()
        named(styled(self, "cards"), "Models")
        self._cards, self._card_painter = cards, faces
        self._hovered = QModelIndex()
        self._pressed: C | None = None
        self._top: tuple[str, int] | None = None
        self.source = ""
        self.setModel(cards)
        self.setMouseTracking(True)
        self.setSelectionMode(PlainTable.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalScrollBar().setSingleStep(SCROLL_STEP_PX)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().setDefaultSectionSize(CARD_HEIGHT_PX)
        pin_scroll_bar(self)
        cards.modelAboutToBeReset.connect(self._save_scroll)
        cards.modelReset.connect(self._restore_scroll)

    def select(self, source: str) -> None:
        self.source = source
        if (index := self._cards.index_of(source)).isValid():
            self.setCurrentIndex(index)
        self.viewport().update()
        self.picked.emit()

    def card_at(self, point: QPoint) -> C | None:
        return self._cards.card(self.indexAt(point))

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paint the cards directly, since a delegate costs several Python calls per cell."""
        first, last = self.rowAt(event.rect().top()), self.rowAt(event.rect().bottom())
        rows = range(first, self._cards.rowCount() if last < 0 else last + 1) if first >= 0 else ()
        columns = range(self._cards.columnCount())
        with QPainter(self.viewport()) as painter:
            for index in (self._cards.index(r, c) for r in rows for c in columns):
                if card := self._cards.card(index):
                    states = card.source == self.source, index == self._hovered
                    self._card_painter.paint(painter, self.visualRect(index), card, *states)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._cards.set_columns(max(1, self.viewport().width() // CARD_PX))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        card, on_info = self.card_at(point), self._is_on_info(point)
        is_left = event.button() == Qt.MouseButton.LeftButton
        self._pressed = card if is_left and not on_info else None
        if card:
            self._select_without_scrolling(card.source)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        card, self._pressed = self._pressed, None
        if card and card == self.card_at(event.position().toPoint()):
            self.card_clicked.emit(card)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._hover(self.indexAt(event.position().toPoint()))

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Keyboard or self.card_at(event.pos()):
            self.menu_wanted.emit(event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space)
        if not is_enter:
            super().keyPressEvent(event)
        card = self._cards.card(self.currentIndex())
        if card and card.source != self.source:
            self.select(card.source)
        if card and is_enter:
            self.card_entered.emit(card)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._hover(QModelIndex())
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            card = self.card_at(event.pos())
            text = card and self._tooltip(card)
            text = "Show its details" if card and self._is_on_info(event.pos()) else text
            tip = f"<p>{html.escape(text)}</p>" if text else ""
            QToolTip.showText(event.globalPos(), tip, self)
            return True
        return super().viewportEvent(event)

    def _tooltip(self, card: C) -> str:
        return card.summary

    def _is_on_info(self, point: QPoint) -> bool:
        return False

    def _hover(self, index: QModelIndex) -> None:
        if index != self._hovered:
            for each in (self._hovered, index):
                self.viewport().update(self.visualRect(each))
            self._hovered = index

    def _select_without_scrolling(self, source: str) -> None:
        self.setAutoScroll(False)
        self.select(source)
        self.setAutoScroll(True)

    def _save_scroll(self) -> None:
        row = self.rowAt(0)
        card = self._cards.card(self._cards.index(row, 0))
        self._top = None
        if card and self.verticalScrollBar().value():
            self._top = card.source, self.rowViewportPosition(row)

    def _restore_scroll(self) -> None:
        self._hovered = QModelIndex()
        self.updateGeometries()
        self._select_without_scrolling(self.source)
        if self._top and (index := self._cards.index_of(self._top[0])).isValid():
            self.verticalScrollBar().setValue(index.row() * CARD_HEIGHT_PX - self._top[1])


class CardGrid(BaseCardGrid[ModelCardData]):
    """The view of the user's own models, where a click uses a card, but for its info button."""

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        card = self.card_at(point)
        if card and not card.model.prompt_text and not self._is_on_info(point):
            self.card_entered.emit(card)

    def _tooltip(self, card: ModelCardData) -> str:
        return card.misfit or card.model.prompt_text[:300] or card.model.name

    def _is_on_info(self, point: QPoint) -> bool:
        return info_rect(self.visualRect(self.indexAt(point))).contains(point)
