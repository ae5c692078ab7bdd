"""Keys, as named actions, which Help → Keys can list."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QWidget


def keyed(
    room: QWidget, text: str, on_trigger: Callable[[], object], *keys: str, anywhere: bool = False
) -> QAction:
    """Its keys work anywhere in the room, except where they are being typed as text. With
    `anywhere` they work whenever it is showing."""
    action = QAction(text, room)
    action.setShortcuts([QKeySequence(each) for each in keys])
    if not anywhere:
        action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    action.setShortcutVisibleInContextMenu(True)
    action.triggered.connect(lambda: on_trigger())
    room.addAction(action)
    return action
