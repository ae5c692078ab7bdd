"""Changing the scheme of a running window, and showing where the keyboard's focus is."""

from PySide6.QtCore import QEvent, QObject, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QSyntaxHighlighter, QTextCursor
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QCheckBox,
    QLabel,
    QLineEdit,
    QMenu,
    QMenuBar,
    QPlainTextEdit,
    QRadioButton,
    QSlider,
    QTextEdit,
    QTreeWidget,
    QTreeWidgetItemIterator,
    QWidget,
)
from shiboken6 import isValid

from longbrush.core.home import RESOURCES
from longbrush.state.preferences import Preferences
from longbrush.ui import scheme, theme

# These show their focus through the style sheet.
_SELF_MARKING = (QLineEdit, QAbstractSpinBox, QPlainTextEdit, QCheckBox, QRadioButton, QSlider)


class Appearance(QObject):
    """Keeps the scheme in step with the system's, and rings the control that has the focus."""

    def __init__(self, app: QApplication, preferences: Preferences) -> None:
        super().__init__(app)
        self._preferences = preferences
        self._ring: FocusRing | None = None
        app.focusChanged.connect(self._move_ring)
        # Queued, because choosing a scheme emits this signal too.
        app.styleHints().colorSchemeChanged.connect(self.update, Qt.ConnectionType.QueuedConnection)

    def update(self) -> None:
        switch_scheme(self._preferences.scheme)

    def _move_ring(self, old: QWidget | None, new: QWidget | None) -> None:
        if self._ring and isValid(self._ring):
            self._ring.hide()
            self._ring.deleteLater()
        self._ring = None
        if new is None or new.isWindow() or isinstance(new, (*_SELF_MARKING, QMenu, QMenuBar)):
            return
        is_tabbing = new.window().testAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
        if is_tabbing and QApplication.mouseButtons() == Qt.MouseButton.NoButton:
            self._ring = FocusRing(new)


class FocusRing(QWidget):
    """An outline just inside a control's edge."""

    def __init__(self, control: QWidget) -> None:
        super().__init__(control)
        self._is_on_accent = control.property("kind") in ("primary", "spend", "danger")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.resize(control.size())
        control.installEventFilter(self)
        self.show()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and isinstance(watched, QWidget):
            self.resize(watched.size())
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor(theme.TEXT if self._is_on_accent else theme.ACCENT), 2))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(1, 1, -1, -1), 3, 3)


def switch_scheme(preference: str) -> None:
    """Apply `system`, `dark` or `light` to every open window, with the colours widgets hold."""
    app, was_light = QApplication.instance(), scheme.is_light
    assert isinstance(app, QApplication)
    scheme.choose(preference)
    if scheme.is_light == was_light:
        return
    app.setStyleSheet("")  # replacing one sheet with another directly takes five times as long
    theme.apply_palette(app)
    theme.apply_style_sheet(app)
    for widget in app.allWidgets():
        if isinstance(widget, QLabel):
            _recolour_icon(widget)
        elif isinstance(widget, QTreeWidget):
            _recolour_items(widget)
        elif isinstance(widget, QTextEdit) and widget.isReadOnly():
            _recolour_text(widget)
        elif isinstance(widget, QPlainTextEdit):
            for highlighter in widget.findChildren(QSyntaxHighlighter):
                was_blocked = widget.blockSignals(True)  # or it would count as an edit
                highlighter.rehighlight()
                widget.blockSignals(was_blocked)


def _recolour_icon(label: QLabel) -> None:
    """Replace a label's pixmap, if it is one of the icons in the scheme that was left."""
    shown = label.pixmap()
    side, ratio = round(shown.deviceIndependentSize().width()), shown.devicePixelRatio()
    if 0 < side <= 64:
        image = shown.toImage()
        for name in (path.stem for path in RESOURCES.glob("icons/*.svg")):
            if theme.icon_pixmap(name, not scheme.is_light, side, ratio).toImage() == image:
                label.setPixmap(theme.icon_pixmap(name, scheme.is_light, side, ratio))
                return


def _recolour_items(tree: QTreeWidget) -> None:
    was_blocked, items = tree.blockSignals(True), QTreeWidgetItemIterator(tree)
    while item := items.value():
        for number in range(item.columnCount()):
            if (brush := item.foreground(number)).style() != Qt.BrushStyle.NoBrush:
                item.setForeground(number, theme.current(brush.color()))
        items += 1
    tree.blockSignals(was_blocked)


def _recolour_text(view: QTextEdit) -> None:
    cursor, block = QTextCursor(view.document()), view.document().begin()
    while block.isValid():
        for run in block.textFormats():
            cursor.setPosition(block.position() + run.start)
            cursor.setPosition(cursor.position() + run.length, QTextCursor.MoveMode.KeepAnchor)
            cursor.setCharFormat(theme.recoloured(run.format))
        block = block.next()
