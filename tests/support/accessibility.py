"""What a screen reader and a keyboard can make of a window."""

import itertools

from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible, QAction
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QHeaderView,
    QLabel,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QScrollBar,
    QTabBar,
    QTextEdit,
    QWidget,
)
from shiboken6 import isValid

FIELDS = QAbstractSpinBox | QComboBox | QLineEdit
VIEWS = QAbstractItemView | QPlainTextEdit | QTextEdit
MAX_LINKS = 40
MOUSE_EXTRAS = {"OfferPlot"}  # a click there chooses a row of the table above it
KEYS_IN_PANEL = {"BatchGrid", "Filmstrip", "PictureView", "ZoomView"}  # Tab stops at their panel
MOUSE_HANDLERS = {"mousePressEvent", "mouseReleaseEvent", "mouseDoubleClickEvent"}


def faults_of(window):
    """Name each visible control that has no accessible name, or that no key leads to."""
    controls = [it for it in window.findChildren(QWidget) if _is_control(it, window)]
    faults = [f"{_place(it)} has no name" for it in controls if not _has_name(it)]
    usable = [it for it in controls if it.isEnabled() and type(it).__name__ not in MOUSE_EXTRAS]
    stops = _tab_stops(window)
    if usable[1:] and stops[-1] is stops[-2]:
        return [*faults, f"Tab cannot leave {_place(stops[-1])}"]
    lost = (it for it in usable if it.isVisible() and not _is_reached(it, stops, window))
    return [*faults, *(f"no key reaches {_place(it)}" for it in lost)]


def _is_control(widget, window):
    is_part = isinstance(widget.parent(), FIELDS) or isinstance(widget, QScrollBar | QHeaderView)
    if is_part or not widget.isVisible() or widget.window() is not window:
        return False
    own_classes = (it for it in type(widget).__mro__ if it.__module__.startswith("longbrush"))
    return (
        isinstance(widget, FIELDS | VIEWS | QAbstractButton | QAbstractSlider | QTabBar)
        or bool(widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not widget.focusProxy())
        or any(MOUSE_HANDLERS & vars(it).keys() for it in own_classes)
    )


def _name(widget):
    return QAccessible.queryAccessibleInterface(widget).text(QAccessible.Text.Name)


def _has_name(widget):
    if isinstance(widget, QComboBox) and not widget.accessibleName():  # Linux gives its value
        return any(it.buddy() is widget for it in widget.window().findChildren(QLabel))
    return any(char.isalnum() for char in _name(widget))


def _tab_stops(window):
    """Press Tab until the focus comes round, and return where it went."""
    stops, before = [], window.focusWidget()
    scrolled = {bar: bar.value() for bar in window.findChildren(QScrollBar)}
    while not _has_come_round(stops):
        QTest.keyClick(window.focusWidget() or window, Qt.Key.Key_Tab)
        stops.append(window.focusWidget())
    window.setAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange, False)
    if before:
        before.setFocus()
    for bar in filter(isValid, scrolled):
        bar.setValue(scrolled[bar])
    QApplication.processEvents()
    return stops


def _has_come_round(stops):
    """Tab stays in a text for each of its links, so only a return after leaving counts."""
    visits = [stop for stop, _ in itertools.groupby(stops)]
    return (
        len(visits) > len(set(visits)) or stops[-MAX_LINKS:].count(stops and stops[-1]) == MAX_LINKS
    )


def _arrow_stops(button):
    stops = [button]
    while len(stops) == len(set(stops)):
        QTest.keyClick(stops[-1], Qt.Key.Key_Right)
        stops.append(button.window().focusWidget())
    return stops


def _is_reached(widget, stops, window):
    if widget in stops or widget.focusProxy() in stops:
        return True
    if type(widget).__name__ in KEYS_IN_PANEL:
        return any(stop.isAncestorOf(widget) for stop in stops)
    if isinstance(widget, QTextEdit) and widget.isReadOnly():  # a label, unless it must be scrolled
        return not widget.verticalScrollBar().maximum()
    if not isinstance(widget, QAbstractButton):
        return False
    group = widget.group().buttons() if widget.group() else []
    if widget.autoExclusive():
        group += [it for it in widget.parent().findChildren(QAbstractButton) if it.autoExclusive()]
    if widget.focusPolicy() != Qt.FocusPolicy.NoFocus and set(group) & set(stops):  # by arrows
        return True
    for sibling in (it for it in stops if it and it.parent() is widget.parent()):
        if widget.isCheckable() and type(sibling) is type(widget) and sibling.isCheckable():
            sibling.setFocus()
            if widget in _arrow_stops(sibling):
                return True
    in_menus = {action for menu in window.findChildren(QMenu) for action in menu.actions()}
    actions = (it for it in window.findChildren(QAction) if it.shortcuts() or it in in_menus)
    return _name(widget) in (it.iconText() for it in actions)


def _place(widget):
    owner = widget.parent()
    while owner.parent() and not type(owner).__module__.startswith("longbrush"):
        owner = owner.parent()
    return f"{type(widget).__name__} {_name(widget)[:40]!r} in {type(owner).__name__}"
