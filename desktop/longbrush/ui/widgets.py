"""Small controls that every view uses. Text is always shown as text, never as markup."""

import html
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QEvent, QObject, QSize, Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QAbstractScrollArea,
    QAbstractSpinBox,
    QBoxLayout,
    QComboBox,
    QDoubleSpinBox,
    QFrame,
    QLabel,
    QLayout,
    QMenu,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QSplitter,
    QToolButton,
    QWidget,
)

from longbrush.ui.theme import CONTROL_PX, STEP, icon

W = TypeVar("W", bound=QWidget)
STRETCH = None
LABEL_PX, TITLE_BAR_PX = 64, 40
LayoutItem = QWidget | QLayout | None
Margin = int | tuple[int, int, int, int]  # in steps: all round, or left, top, right and bottom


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


def _box(
    way: QBoxLayout.Direction,
    items: Iterable[LayoutItem],
    gap: int,
    margin: Margin,
    grow: int | None,
) -> QBoxLayout:
    box = QBoxLayout(way)
    box.setSpacing(gap * STEP)
    sides = (margin,) * 4 if isinstance(margin, int) else margin
    box.setContentsMargins(*(side * STEP for side in sides))
    for item in items:
        if item is STRETCH:
            box.addStretch(1)
        elif isinstance(item, QLayout):
            box.addLayout(item)
        else:
            box.addWidget(item)
    if grow is not None:
        box.setStretch(grow, 1)
    return box


def row(
    *items: LayoutItem, gap: int = 2, margin: Margin = 0, grow: int | None = None
) -> QBoxLayout:
    """Lay items out in a row. The one at index `grow` takes the spare room."""
    return _box(QBoxLayout.Direction.LeftToRight, items, gap, margin, grow)


def column(
    *items: LayoutItem, gap: int = 2, margin: Margin = 0, grow: int | None = None
) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, gap, margin, grow)


def frame(layout: QLayout, kind: str = "") -> QFrame:
    made = styled(QFrame(), kind)
    made.setLayout(layout)
    return made


def scroll_area(layout: QLayout) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(frame(layout))
    return area


def pin_scroll_bar(view: QAbstractScrollArea) -> None:
    """Always show the vertical scroll bar, disabled if not needed, so cells keep their size."""
    view.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
    bar = view.verticalScrollBar()
    bar.setEnabled(False)
    bar.rangeChanged.connect(lambda low, high: bar.setEnabled(high > low))


def splitter(
    orientation: Qt.Orientation, *parts: tuple[QWidget, int], grow: int | None = None
) -> QSplitter:
    made = QSplitter(orientation, childrenCollapsible=False, handleWidth=1)
    for widget, _ in parts:
        made.addWidget(widget)
    made.setSizes([size for _, size in parts])
    if grow is not None:
        made.setStretchFactor(grow, 1)
    return made


def labelled(text: str, *controls: QWidget) -> QBoxLayout:
    name = label(text)
    name.setFixedWidth(LABEL_PX)
    controls[0].setAccessibleName(controls[0].accessibleName() or text)
    return row(name, *controls)


class _WheelGuard(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_wheel = event.type() == QEvent.Type.Wheel
        if is_wheel and isinstance(watched, QWidget) and not watched.hasFocus():
            event.ignore()
            return True
        return False


def ignoring_wheel(widget: W) -> W:
    """Ignore the wheel until the widget has focus, so that scrolling past does not change it."""
    widget.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
    widget.installEventFilter(_WheelGuard(widget))
    return widget


def fill_combo(combo: QComboBox, titles: Mapping[Any, str], chosen: object = None) -> QComboBox:
    """Replace the items with these titles, by their data. Select `chosen`, or else the first."""
    combo.clear()
    for data, title in titles.items():
        combo.addItem(title, data)
    combo.setCurrentIndex(max(0, combo.findData(chosen)))
    return combo


def narrow_combo(titles: Mapping[Any, str] | None = None, chosen: object = None) -> QComboBox:
    """Return a combo box that long items do not widen."""
    combo = ignoring_wheel(QComboBox())
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    combo.setMaxVisibleItems(20)
    return fill_combo(combo, titles or {}, chosen)


def size_window(window: QWidget, width: int, height: int) -> None:
    """Resize a window, limited to what fits on the screen with its title bar."""
    room = window.screen().availableSize() - QSize(0, TITLE_BAR_PX)
    window.resize(QSize(width, height).boundedTo(room))


def lay_out_dialog(
    dialog: QWidget,
    title: str,
    *items: LayoutItem,
    size: tuple[int, int] | None = None,
    width_px: int = 0,
    grow: int | None = None,
) -> None:
    """Give a dialog its window title and a column of items.

    It opens at `size`. With `width_px`, it is at least that wide and stays fitted to its content.
    """
    dialog.setWindowTitle(title)
    dialog.setLayout(layout := column(*items, gap=4, margin=5, grow=grow))
    if width_px:
        layout.addStrut(width_px)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
    elif size:
        size_window(dialog, *size)


def retain_size_when_hidden(widget: W) -> W:
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)
    return widget


def number_box(low: float, high: float, step: float = 1, decimals: int = 0) -> QDoubleSpinBox:
    box = QDoubleSpinBox(decimals=decimals, minimum=low, maximum=high, singleStep=step)
    box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    box.setCorrectionMode(QAbstractSpinBox.CorrectionMode.CorrectToNearestValue)
    box.setAlignment(Qt.AlignmentFlag.AlignRight)
    return ignoring_wheel(box)


class NumberRow(QWidget):
    """A label, a slider from `low` to `usual`, and a spin box from `low` to `high`."""

    changed = Signal()

    def __init__(self, text: str, low: float, usual: float, high: float, step: float = 1) -> None:
        super().__init__()
        self._step = step
        self.box = number_box(low, high, step, decimals=0 if step >= 1 else 2)
        self.box.setFixedWidth(LABEL_PX)
        self.box.setAccessibleName(text)
        self._slider = ignoring_wheel(QSlider(Qt.Orientation.Horizontal))
        self._slider.setRange(round(low / step), round(usual / step))
        self._slider.valueChanged.connect(lambda position: self.box.setValue(position * step))
        self.box.valueChanged.connect(self._follow_box)
        self.setLayout(labelled(text, self._slider, self.box))

    def _follow_box(self, value: float) -> None:
        self._slider.blockSignals(True)
        self._slider.setValue(round(value / self._step))
        self._slider.blockSignals(False)
        self.changed.emit()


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

    def set_fraction(self, share: float) -> None:
        self.setValue(round(share * 1000))


class CollapsibleSection(QWidget):
    """A collapsible section, which shows a one-line summary while collapsed."""

    def __init__(self, title: str, body: QLayout) -> None:
        super().__init__()
        self.summary = ElidedLabel("muted")
        self.heading = styled(QPushButton(icon("right"), title, autoDefault=False), "section")
        self.heading.setCheckable(True)
        self._body = frame(body)
        self.setLayout(column(row(self.heading, gap=0), self.summary, self._body, gap=1))
        self._body.hide()
        self.heading.toggled.connect(self._set_expanded)

    def _set_expanded(self, is_open: bool) -> None:
        self.heading.setIcon(icon("down" if is_open else "right"))
        self._body.setVisible(is_open)
        self.summary.setVisible(not is_open)


def open_folder(folder: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(folder))
