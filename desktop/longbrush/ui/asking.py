"""Asking before something is lost."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget


def confirm(
    parent: QWidget, verb: str, consequence: str, on_yes: Callable[[], object]
) -> QMessageBox:
    """For what cannot be undone. Enter cancels."""
    cancel = QMessageBox.StandardButton.Cancel
    box = QMessageBox(QMessageBox.Icon.NoIcon, f"{verb}?", consequence, cancel, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.addButton(verb, QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: on_yes())
    box.setDefaultButton(cancel)
    box.open()
    return box
