"""Labels, buttons and other small widgets. Text is always shown as text, never as markup."""

import html
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QSize, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QLabel,
    QMenu,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QTableView,
    QToolButton,
    QWidget,
)

from longbrush.ui.theme import CONTROL_PX, icon

W = TypeVar("W", bound=QWidget)


def styled(widget: W, kind: str) -> W:
    """Give a widget one of the looks in the style sheet."""
    if widget.property("kind") != kind:
        widget.setProperty("kind", kind)
        widget.style().unpolish(widget)
        widget.style().polish(widget)
    return widget


def named(widget: W, name: str) -> W:
    """Name a widget for screen readers."""
    widget.setAccessibleName(name)
    return widget


def label(text: str = "", kind: str = "", wrap: bool = False) -> QLabel:
    made = styled(QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap), kind)
    if wrap:
        made.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        made.setMinimumWidth(1)  # or one long path would widen the window
    return made


def show_text(place: QLabel, text: str, kind: str | None = None) -> None:
    """Set a label's text, and its look if given. Without text, the label is hidden."""
    (place if kind is None else styled(place, kind)).setText(text)
    place.setVisible(bool(text))


def icon_label(name: str) -> QLabel:
    made = QLabel()
    made.setFixedSize(16, 16)
    made.setPixmap(icon(name).pixmap(16))
    return made


def button(
    text: str, on_click: Callable[[], object], kind: str = "", default: bool = False
) -> QPushButton:
    made = styled(QPushButton(text, autoDefault=False, default=default), kind)
    made.clicked.connect(lambda: on_click())
    return made


def icon_button(
    name: str, meaning: str, on_click: Callable[[], object] | None = None
) -> QToolButton:
    made = named(QToolButton(), meaning)
    made.setIcon(icon(name))
    made.setToolTip(meaning)
    made.setFixedSize(CONTROL_PX, CONTROL_PX)
    if on_click:
        made.clicked.connect(lambda: on_click())
    return made


def menu_button(name: str, meaning: str, menu: QMenu) -> QToolButton:
    made = icon_button(name, meaning)
    made.setMenu(menu)
    made.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return made


def pin_scroll_bar(view: QAbstractScrollArea) -> None:
    """Always show the vertical scroll bar, disabled if not needed, so cells keep their size."""
    view.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
    bar = view.verticalScrollBar()
    bar.setEnabled(False)
    bar.rangeChanged.connect(lambda low, high: bar.setEnabled(high > low))


def retain_size_when_hidden(widget: W) -> W:
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)
    return widget


class ElidedLabel(QLabel):
    """A label that ends in an ellipsis instead of widening its window."""

    def __init__(self, kind: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        styled(self, kind)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        text = " ".join(text.split())
        super().setText(text)
        self.setToolTip(f"<p>{html.escape(text)}</p>" if text else "")

    def sizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height())

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), text)


class ProgressBar(QProgressBar):
    def __init__(self) -> None:
        super().__init__(maximum=1000, textVisible=False)
        self.setAccessibleName("Progress")

    def set_fraction(self, share: float) -> None:
        self.setValue(round(share * 1000))


class PlainTable(QTableView):
    """A table without headers or grid lines, which scrolls by pixels and lets Tab leave it."""

    def __init__(self) -> None:
        super().__init__(showGrid=False)
        self.setTabKeyNavigation(False)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.horizontalHeader().hide()
        self.verticalHeader().hide()


def open_folder(folder: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(folder))
