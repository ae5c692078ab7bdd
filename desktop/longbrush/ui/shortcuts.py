"""Keyboard shortcuts as named actions, so that Help → Keys can list them."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QWidget


def add_shortcut(
    room: QWidget, text: str, on_trigger: Callable[[], object], *keys: str, anywhere: bool = False
) -> QAction:
    """Add an action whose shortcuts work while the focus is within `room`, unless typed as text.

    With `anywhere`, they work whenever `room` is visible."""
    action = QAction(text, room)
    action.setShortcuts([QKeySequence(each) for each in keys])
    if not anywhere:
        action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    action.setShortcutVisibleInContextMenu(True)
    action.triggered.connect(lambda: on_trigger())
    room.addAction(action)
    return action
